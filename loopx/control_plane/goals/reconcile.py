"""The last step of every transition: open what has become reachable, and set the alarm."""

from loopx.control_plane.goals import metric
from loopx.control_plane.monitors import observations
from loopx.control_plane.quota.decision import Cause, Decision, QuotaPlan
from loopx.control_plane.quota.recent_runs import misses_in_a_row
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.todos import board, gates
from loopx.model.action import Standing
from loopx.model.change import Change, NoticeKind, Wake
from loopx.model.fleet import Outside
from loopx.model.goal import FROM_LOOPX, OBJECTIVE, GateCause, Goal, GoalStatus, Phase, TodoStatus
from loopx.model.spec import ACCEPT_GATE
from loopx.model.text import one_line
from loopx.model.turn import Chore, StallStep

_NOTICES = {Standing.THROTTLED: NoticeKind.THROTTLED, Standing.UNHEALTHY: NoticeKind.UNHEALTHY}


def reconcile(change: Change) -> None:
    goal = change.goal
    if goal.state.status.has_ended:
        return
    _withdraw_stale_acceptance(change)
    metric.steer(change)
    _hand_stalls_to_a_person(change)
    # With goals in `after`, only a worker can tell that it is time to ask.
    if not goal.spec.after and _awaits_a_persons_acceptance(change):
        gates.ask_for_acceptance(change)
    observations.start_reachable_monitors(change)
    gates.announce_open_gates(change)


def schedule(change: Change, around: Outside | None = None) -> Decision:
    """Decide on the changed goal, and keep its alarm and its standing in step.

    With no `around`, a goal that only outside facts could block is woken for a worker to find out.
    """
    goal = change.goal
    decision = decide(QuotaPlan(goal.id, goal, change.now, around))
    set_wake(change, decision)
    _update_standing(change, decision.standing)
    _announce(change, decision)
    return decision


def set_wake(change: Change, decision: Decision) -> None:
    goal = change.goal
    too_large = decision.cause is Cause.BUDGET or (
        decision.cause is Cause.HEALTH and not goal.state.health
    )
    if decision.plan.around is None and too_large and goal.spec.quota.pool:
        change.wake = Wake(change.now)  # The pool's cap may make a turn small enough to fit.
    else:
        change.wake = decision.wake


def mark_running(change: Change) -> None:
    """Mark a goal as running after a claim, and wake it again if it has room for more turns."""
    change.wake = None
    _update_standing(change, Standing.RUNNING)
    if (goal := change.goal).state.beside:
        goal.state.health = None
        set_wake(change, decide(QuotaPlan(goal.id, goal, change.now)))


def _update_standing(change: Change, standing: Standing) -> None:
    tally = change.goal.tally
    if standing is not tally.standing:
        tally.time[tally.standing] = tally.time.get(tally.standing, 0) + change.now - tally.since
        tally.standing, tally.since = standing, change.now


def _announce(change: Change, decision: Decision) -> None:
    """Tell a person once, and not again until the goal has got going in between."""
    state, standing = change.goal.state, change.goal.tally.standing
    if standing in _NOTICES and state.announced is not standing:
        state.announced = standing
        change.notify(_NOTICES[standing], decision.reason, decision.blockers[0].remedy.command)
        if standing is Standing.THROTTLED:
            change.record("throttled", summary=decision.reason)


def _awaits_a_persons_acceptance(change: Change) -> bool:
    goal, state = change.goal, change.goal.state
    ready = state.status is GoalStatus.ACTIVE and goal.is_idle and state.phase is Phase.ACCEPT
    return ready and not goal.has_open_todos and _goes_straight_to_a_person(goal)


def _goes_straight_to_a_person(goal: Goal) -> bool:
    """Whether a person accepts the goal with no chore first, such as taking in its base."""
    return goal.needs_a_persons_acceptance and not goal.spec.sync


def _withdraw_stale_acceptance(change: Change) -> None:
    goal = change.goal
    if not goal.gates or goal.find_gate(ACCEPT_GATE) is None:
        return
    waking = any(monitor.keeps_goal_open for monitor in goal.monitors)
    if (
        goal.work
        or len(goal.gates) > 1
        or waking
        or goal.state.requests
        or not goal.needs_a_persons_acceptance
    ):
        board.close(change, ACCEPT_GATE, TodoStatus.DROPPED, FROM_LOOPX, "the goal has changed")


def _hand_stalls_to_a_person(change: Change) -> None:
    goal = change.goal
    for todo_id, ladder in goal.state.ladders.items():
        if ladder.next is not StallStep.PERSON or any(
            gate.blocks == todo_id for gate in goal.gates
        ):
            continue
        if todo_id == OBJECTIVE and (goal.has_open_todos or goal.state.phase is Phase.ACCEPT):
            continue
        misses = misses_in_a_row(ladder.runs)
        how = f"{misses} turns in a row were not validated" if misses else "it is not getting done"
        failure = goal.failure_of(todo_id)
        last = f" Last: {one_line(failure.about, 200)}" if failure and misses else ""
        text = f"Work on {todo_id or 'the objective'} has stalled: {how}. Try again?{last}"
        gates.raise_gate(change, GateCause.STALL, text, blocks=todo_id)


def is_for_a_person(decision: Decision) -> bool:
    goal = decision.plan.goal
    return decision.chore is Chore.ACCEPT and goal is not None and _goes_straight_to_a_person(goal)
