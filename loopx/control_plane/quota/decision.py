"""What goes into the quota pipeline, and what comes out."""

from msgspec import Struct

from loopx.model.action import Action
from loopx.model.budget import Allowance
from loopx.model.change import Wake
from loopx.model.fleet import Outside
from loopx.model.goal import Goal
from loopx.model.turn import Chore, StallStep
from loopx.model.units import Millis


class QuotaPlan(Struct, frozen=True):
    """Every fact that one decision may use."""

    goal_id: str
    goal: Goal | None
    now: Millis
    around: Outside | None = None
    """None: decide on the goal's own facts, as if nothing outside it were in the way."""
    source_hash: str = ""


class WorkLane(Struct, frozen=True):
    """The turn that a goal wants."""

    action: Action
    reason: str
    todo_id: str | None = None
    stall_step: StallStep | None = None
    needs: tuple[str, ...] = ()
    uses_fallback: bool = False


class Blocker(Struct, frozen=True):
    """One reason why no turn starts, and what would change that."""

    cause: str
    action: str
    state: str
    reason: str
    remedy: str
    """The command that lifts it now, or failing that, the one that shows what to do."""
    lifts_at: Millis | None = None
    lifts_when: str = ""
    """What lifts it with no one's help, if that is an event and not a time."""
    wake: Wake = Wake()
    """When to look again, which can be sooner than `lifts_at`, or without it."""
    chore: Chore | None = None

    @property
    def needs_person(self) -> bool:
        return self.lifts_at is None and not self.lifts_when


class Decision(Struct, frozen=True):
    plan: QuotaPlan
    blockers: tuple[Blocker, ...] = ()
    lane: WorkLane | None = None
    """The turn to run. None if the first blocker decides."""
    allowance: Allowance = Allowance()
    wanted: WorkLane | None = None
    """The turn that the goal would take if nothing blocked it."""
    wake: Wake = Wake()

    @property
    def should_run(self) -> bool:
        return self.lane is not None

    @property
    def chore(self) -> Chore | None:
        return None if self.lane else self.blockers[0].chore

    @property
    def cause(self) -> str:
        return "default" if self.lane else self.blockers[0].cause

    @property
    def action(self) -> str:
        return str(self.lane.action if self.lane else self.blockers[0].action)

    @property
    def reason(self) -> str:
        return self.lane.reason if self.lane else self.blockers[0].reason

    @property
    def state(self) -> str:
        return "eligible" if self.lane else self.blockers[0].state
