"""What goes into the quota pipeline, and what comes out."""

from enum import StrEnum

from msgspec import Struct

from loopx.control_plane.quota.remedies import Remedy
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute, route_for
from loopx.model.action import Action, Standing
from loopx.model.budget import Allowance
from loopx.model.change import Wake
from loopx.model.fleet import Outside
from loopx.model.goal import Goal, GoalStatus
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
    reviews: str = ""
    """For a review, the key of the turn whose commit it reads."""
    slot: int = 0
    """0 is for a turn that runs alone."""


class Cause(StrEnum):
    """Why no turn starts. The values are public, as a blocker's `cause`."""

    UNKNOWN_GOAL = "unknown_goal"
    ENDED = "ended"
    PAUSE = "pause"
    RUNNING = "running"
    FOLDER = "folder"
    HEALTH = "health"
    FORMAT = "format"
    BUDGET = "budget"
    BUDGET_RESERVED = "budget_reserved"
    POOL = "pool"
    POOL_RESERVED = "pool_reserved"
    POOL_QUEUE = "pool_queue"
    PROVIDER = "provider"
    DEPENDENCY = "dependency"
    MERGE = "writeback"
    BASELINE = "baseline"
    ACCEPT = "accept"
    LAND = "land"
    PULL_REQUEST = "pull_request"
    BACKOFF = "backoff"
    MONITOR_DEBT = "monitor_debt"
    GATE = "gate"
    CAPABILITY = "capability"
    MONITOR = "monitor"


_WAITING = (Action.QUIET, "blocked", Standing.WAITING)
_MEANINGS: dict[Cause, tuple[Action, str, Standing]] = {
    Cause.UNKNOWN_GOAL: (Action.UNKNOWN_GOAL, "blocked", Standing.BLOCKED),
    Cause.ENDED: (Action.TERMINAL, "terminal", Standing.COMPLETE),
    Cause.PAUSE: (Action.PAUSED, "paused", Standing.PAUSED),
    Cause.RUNNING: (Action.GUARD_WAIT, "blocked", Standing.RUNNING),
    Cause.FOLDER: (Action.GUARD_WAIT, "blocked", Standing.WAITING),
    Cause.HEALTH: (Action.UNHEALTHY, "blocked", Standing.UNHEALTHY),
    Cause.FORMAT: (Action.CAPABILITY_WAIT, "blocked", Standing.BLOCKED),
    Cause.BUDGET: (Action.THROTTLED, "paused", Standing.THROTTLED),
    Cause.BUDGET_RESERVED: (Action.THROTTLED, "paused", Standing.WAITING),
    Cause.POOL: (Action.THROTTLED, "paused", Standing.THROTTLED),
    Cause.POOL_RESERVED: (Action.THROTTLED, "paused", Standing.WAITING),
    Cause.POOL_QUEUE: (Action.THROTTLED, "paused", Standing.WAITING),
    Cause.PROVIDER: (Action.PROVIDER_UNAVAILABLE, "blocked", Standing.BLOCKED),
    Cause.MONITOR_DEBT: (Action.MONITOR_DUE, "eligible", Standing.WAITING),
    Cause.GATE: (Action.GATE, "blocked", Standing.GATED),
    Cause.CAPABILITY: (Action.CAPABILITY_WAIT, "blocked", Standing.BLOCKED),
    Cause.MONITOR: (Action.MONITOR_QUIET, "eligible", Standing.WAITING),
}
"""The action, state and standing that each cause gives. The others give `_WAITING`."""


class Blocker(Struct, frozen=True):
    """One reason why no turn starts, and what would change that."""

    cause: Cause
    reason: str
    remedy: Remedy
    lifts_at: Millis | None = None
    lifts_when: str = ""
    """What lifts it with no one's help, if that is an event and not a time."""
    wake: Wake = Wake()
    """When to look again, which can be sooner than `lifts_at`, or without it."""
    chore: Chore | None = None
    own_action: str = ""
    """In place of its cause's action."""

    @property
    def action(self) -> str:
        return str(self.own_action or _MEANINGS.get(self.cause, _WAITING)[0])

    @property
    def state(self) -> str:
        return _MEANINGS.get(self.cause, _WAITING)[1]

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
    def cause(self) -> Cause | None:
        return None if self.lane else self.blockers[0].cause

    @property
    def route(self) -> LoopXTurnRoute:
        return route_for(self.action, self.should_run, self.cause or "")

    @property
    def standing(self) -> Standing:
        goal = self.plan.goal
        if goal is not None and goal.state.status.has_ended:
            is_complete = goal.state.status is GoalStatus.COMPLETE
            return Standing.COMPLETE if is_complete else Standing.CANCELLED
        if goal is not None and goal.turns:
            return Standing.RUNNING
        if self.cause is None or self.chore is not None:
            return Standing.READY
        return _MEANINGS.get(self.cause, _WAITING)[2]

    @property
    def action(self) -> str:
        return str(self.lane.action if self.lane else self.blockers[0].action)

    @property
    def reason(self) -> str:
        return self.lane.reason if self.lane else self.blockers[0].reason

    @property
    def state(self) -> str:
        return "eligible" if self.lane else self.blockers[0].state
