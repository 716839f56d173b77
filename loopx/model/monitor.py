"""An open monitor, and how its polls have gone."""

from msgspec import Struct

from loopx.model.spec import DEFAULT_PRIORITY, MonitorSpec
from loopx.model.units import Millis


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
    """For a URL: its last status, and where a redirect led."""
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
