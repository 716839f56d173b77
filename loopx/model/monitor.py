"""An open monitor, and how its polls have gone."""

from msgspec import Struct

from loopx.model.spec import DEFAULT_PRIORITY, MonitorSpec
from loopx.model.units import Millis


class Observation(Struct, frozen=True):
    """The result of one poll."""

    result_hash: str | None = None
    succeeded: bool = False
    text: str = ""
    error: str = ""
    """The probe could not start, connect or finish. That is never a change."""
    material: bool = False
    """Whoever reports it says that this is a change, whatever the hash."""
    next_todo: str = ""
    """The text of a todo to add on a change, in place of the monitor's own."""
    from_outside: bool = False
    turn_instance_id: str | None = None
    """Goes into the history with a change, so that a repeat can learn what the first one did."""
    answer: str = ""
    """For a URL: its status, and where a redirect led."""
    etag: str = ""
    is_server_error: bool = False
    wait: Millis = 0
    """How long the server asks to be left alone."""


class Monitor(Struct, omit_defaults=True):
    id: str
    spec: MonitorSpec
    priority: int = DEFAULT_PRIORITY
    waits_for: tuple[str, ...] = ()
    started_at: Millis | None = None
    due_at: Millis | None = None
    interval: Millis = 0
    polls: int = 0
    polled_at: Millis | None = None
    result_hash: str | None = None
    errors: int = 0
    """In a row."""
    error: str = ""
    answer: str = ""
    """This and `etag` are those of the last result."""
    etag: str = ""
    server_errors: int = 0
    """In a row."""
    follow_up: str | None = None
    """The todo that its last change added."""

    @property
    def keeps_goal_open(self) -> bool:
        return self.spec.keeps_goal_open

    @property
    def expires_at(self) -> Millis | None:
        if self.started_at is None:
            return None
        if self.spec.expires_after is None:
            return self.spec.expires_at
        return self.started_at + self.spec.expires_after

    @property
    def alarm(self) -> Millis | None:
        return min((at for at in (self.due_at, self.expires_at) if at is not None), default=None)
