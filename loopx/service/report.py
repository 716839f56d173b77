"""What a goal cost in time, money and people's attention."""

from loopx.control_plane.goals.document import Document
from loopx.control_plane.quota.should_run_packet import spend_document
from loopx.model.action import Standing
from loopx.model.goal import Goal, GoalStatus, TodoStatus
from loopx.model.spec import TodoKind
from loopx.model.text import command_line
from loopx.model.turn import LoopXTurnResultKind
from loopx.model.units import SECOND, Millis
from loopx.service.transitions import require_goal
from loopx.state.ledger import Ledger

_TIME_SPENT = {
    "working": (Standing.RUNNING,),
    "waiting": (Standing.READY, Standing.WAITING),
    "blocked": (
        Standing.GATED,
        Standing.THROTTLED,
        Standing.UNHEALTHY,
        Standing.BLOCKED,
        Standing.PAUSED,
    ),
}


def report(ledger: Ledger, goal_id: str) -> Document:
    snapshot = ledger.read(goal_id, archive=True)
    goal, archive = require_goal(snapshot), snapshot.archive
    assert archive is not None
    tally = goal.tally
    unchecked = [
        todo_id
        for todo_id, closure in archive.closures.items()
        if closure.status is TodoStatus.DONE
        and closure.unchecked
        and archive.definitions[todo_id].spec.kind is TodoKind.WORK
    ]
    return {
        "goal_id": goal.id,
        "status": goal.state.status.value,
        "seconds": _end_to_end(goal, snapshot.now),
        "turn_seconds": _mean_turn(goal),
        "spent": spend_document(goal.state.spent),
        "results": {kind.value: count for kind, count in tally.results.items()},
        "refused_turns": tally.results.get(LoopXTurnResultKind.VALIDATION_FAILED, 0),
        "interventions": tally.interventions,
        "unchecked_todos": sorted(unchecked),
        "acceptance": {
            "check": command_line(goal.spec.accept or "human"),
            "passed": goal.state.status is GoalStatus.COMPLETE,
            "evidence": goal.journal.gap or goal.journal.evidence,
        },
    }


def _end_to_end(goal: Goal, now: Millis) -> dict[str, float]:
    tally = goal.tally
    time = {**tally.time, tally.standing: tally.time.get(tally.standing, 0) + now - tally.since}
    parts = {name: sum(time.get(each, 0) for each in kinds) for name, kinds in _TIME_SPENT.items()}
    return {name: ms / SECOND for name, ms in {"total": sum(parts.values()), **parts}.items()}


def _mean_turn(goal: Goal) -> dict[str, float] | None:
    """From claim to settle. What is neither the host nor a check is LoopX's own."""
    tally = goal.tally
    if not (turns := sum(tally.results.values())):
        return None
    own = max(tally.turn_time - tally.host_time - tally.check_time, 0)
    parts = {"mean": tally.turn_time, "host": tally.host_time, "checks": tally.check_time}
    seconds = {name: ms / turns / SECOND for name, ms in {**parts, "loopx": own}.items()}
    return {**seconds, "loopx_share": own / max(tally.turn_time, 1)}
