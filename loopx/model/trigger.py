"""A stored template, and how far its runs have got."""

from msgspec import Struct

from loopx.model.spec import Template
from loopx.model.units import Millis

STARTED = "started"


class Trigger(Struct, omit_defaults=True):
    template: Template
    paused: bool = False
    due_at: Millis | None = None
    """When the next run starts. None for a label, which is polled."""
    last_run: str | None = None
    last_request: str = ""
    """Names the last `trigger run`, so that sending it again starts nothing."""
    runs: int = 0
    skipped: str | None = None
    """Why the last time, or the last issue, started nothing."""
    problem: str | None = None
    issues: dict[str, str] = {}
    """By number, each issue that has the label: STARTED, or its time of change when declined."""

    @property
    def id(self) -> str:
        return self.template.id
