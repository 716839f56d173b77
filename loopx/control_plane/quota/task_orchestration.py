"""Joins a decision to the scheduler: when to look at the goal again, and where it stands."""

from msgspec.structs import replace

from loopx.control_plane.quota.decision import Blocker, Decision
from loopx.model.action import Standing
from loopx.model.change import Wake
from loopx.model.goal import GoalStatus
from loopx.model.units import Millis

_STANDINGS = {
    "pause": Standing.PAUSED,
    "health": Standing.UNHEALTHY,
    "budget": Standing.THROTTLED,
    "pool": Standing.THROTTLED,
    "gate": Standing.GATED,
    "provider": Standing.BLOCKED,
    "capability": Standing.BLOCKED,
}


def next_look(
    now: Millis, blockers: tuple[Blocker, ...] = (), reply_at: Millis | None = None
) -> Wake:
    """Only the deciding blocker is waited for: until it lifts, the others make no difference."""
    if not blockers or blockers[0].chore is not None:
        return Wake(now)
    wake = blockers[0].wake
    if blockers[0].cause == "gate":  # The exception: it holds only while no other todo can run.
        wake = next((each.wake for each in blockers if each.cause == "capability"), wake)
    return wake if reply_at is None else replace(wake, at=min(reply_at, wake.at or reply_at))


def standing_of(decision: Decision) -> Standing:
    goal = decision.plan.goal
    if goal is None:
        return Standing.BLOCKED
    if goal.state.status.has_ended:
        return Standing.COMPLETE if goal.state.status is GoalStatus.COMPLETE else Standing.CANCELLED
    if goal.state.turn is not None:
        return Standing.RUNNING
    if decision.should_run or decision.chore is not None:
        return Standing.READY
    return _STANDINGS.get(decision.cause, Standing.WAITING)
