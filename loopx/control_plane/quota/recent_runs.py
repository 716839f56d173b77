"""The results that the stall rules count."""

from itertools import takewhile

from loopx.model.goal import OBJECTIVE, Goal
from loopx.model.host import HostStatus
from loopx.model.process import StopReason
from loopx.model.turn import LoopXTurnResultKind, Outcome


def recent_runs(goal: Goal, todo_id: str | None) -> tuple[LoopXTurnResultKind, ...]:
    """The counted results on a todo since its counts last restarted, oldest first."""
    ladder = goal.state.ladders.get(todo_id or OBJECTIVE)
    return ladder.runs if ladder else ()


def is_counted(outcome: Outcome) -> bool:
    """Whether a turn counts towards a stall: only if the host had a fair chance at the work."""
    status = outcome.result.status if outcome.result else None
    if outcome.kind is LoopXTurnResultKind.WAIT and status is HostStatus.LIMITED:
        return False
    return (
        outcome.obstacle is None
        and outcome.kind is not LoopXTurnResultKind.USER_ACTION_REQUIRED
        and outcome.stopped in (None, StopReason.OVER_ALLOWANCE)
    )


def misses_in_a_row(runs: tuple[LoopXTurnResultKind, ...]) -> int:
    since_validated = takewhile(lambda kind: not kind.is_validated, reversed(runs))
    return sum(kind is not LoopXTurnResultKind.WAIT for kind in since_validated)
