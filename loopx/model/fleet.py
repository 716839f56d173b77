"""What lies around a goal: workers, other goals, and what they share."""

from msgspec import Struct

from loopx.model.budget import Pool
from loopx.model.goal import GoalStatus
from loopx.model.host import Obstacle
from loopx.model.units import Millis


class Worker(Struct, frozen=True, omit_defaults=True):
    name: str
    site: str = ""
    """Workers with the same machine, home and capabilities share a site, and its queues."""
    capabilities: tuple[str, ...] = ()
    slots: int = 1
    busy: int = 0
    format: int = 1
    """The newest stored format that it reads."""

    def offers(self, needs: tuple[str, ...]) -> bool:
        return all(need in self.capabilities for need in needs)


class Outside(Struct, frozen=True):
    """The facts outside a goal that its decision depends on."""

    pool: Pool | None = None
    dependencies: dict[str, GoalStatus] = {}
    """The goals in `after` that exist."""
    cycle: tuple[str, ...] = ()
    folder_holder: str | None = None
    workers: tuple[Worker, ...] = ()
    obstacle: Obstacle | None = None
    format: int = 1
    """The stored format that a worker must read to take the goal."""


class Preference(Struct, frozen=True, omit_defaults=True):
    """Advice for hosts. It reaches prompts, and grants nothing."""

    id: str
    text: str
    source: str
    scope: str
    """One of "all", "workspace:<folder or URL>" and "goal:<id>"."""
    at: Millis
    expires_at: Millis | None = None
    rating: str | None = None
    """For feedback on a turn: "good" or "bad"."""
    turn_key: str | None = None

    def is_live(self, now: Millis) -> bool:
        return self.expires_at is None or now < self.expires_at
