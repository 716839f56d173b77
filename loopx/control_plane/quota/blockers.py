"""The rules that keep a turn from starting. `should_run` puts them in order."""

import shlex
from collections.abc import Iterator

from loopx.control_plane.goals import pull_request
from loopx.control_plane.monitors.wording import describe_monitor
from loopx.control_plane.quota import budget, remedies
from loopx.control_plane.quota.decision import Blocker, Cause
from loopx.control_plane.quota.remedies import Remedy
from loopx.control_plane.quota.should_run_prepare import _QuotaDecisionPreparation as Facts
from loopx.control_plane.scheduler.monitor_todo import is_due, monitor_debt
from loopx.control_plane.turn_driver import queue_state
from loopx.model.action import Action
from loopx.model.change import WORKERS_TOPIC, Wake, folder_topic, goal_topic
from loopx.model.goal import GateCause, Goal, GoalStatus
from loopx.model.monitor import Monitor
from loopx.model.spec import DEFAULT_PRIORITY, MonitorMode
from loopx.model.text import one_line
from loopx.model.turn import Chore, Turn
from loopx.model.units import SECOND, Millis

COMPUTE_IS_ZERO = "compute quota is 0; automatic agent turns are paused"
_UNMERGED = "validated work has yet to reach the branch"
_CHORES = {
    Chore.MERGE: _UNMERGED,
    Chore.BASELINE: "the metric's baseline is yet to be measured",
    Chore.ACCEPT: "nothing is left open, and acceptance is yet to run",
    Chore.LAND: "the work is accepted, and is yet to land on its base",
}


def unknown_goal(goal_id: str) -> Blocker:
    reason = f'no goal has the id "{one_line(goal_id)}"'
    return Blocker(Cause.UNKNOWN_GOAL, reason, Remedy("loopx status"))


def ended(goal: Goal) -> Blocker:
    if goal.state.status is GoalStatus.COMPLETE:
        remedy = Remedy(f'loopx todo add {goal.id} "More work"')
        return Blocker(Cause.ENDED, "the goal is complete", remedy)
    reason = "the goal was cancelled; to start afresh, remove it and add it again"
    return Blocker(Cause.ENDED, reason, remedies.on_goal("remove", goal.id))


def paused(facts: Facts) -> Iterator[Blocker]:
    goal = facts.goal
    if goal.spec.quota.compute == 0:
        yield Blocker(Cause.PAUSE, COMPUTE_IS_ZERO, remedies.set_quota(goal.id, {"compute": 1}))
    if goal.state.status is GoalStatus.PAUSED:
        reason = goal.state.pause_reason or "a person paused the goal"
        yield Blocker(Cause.PAUSE, reason, remedies.on_goal("resume", goal.id))


def workspace_guard(facts: Facts) -> Iterator[Blocker]:
    """Block a goal that has no room beside its running turns, or whose folder is in use."""
    goal = facts.goal
    # A reply runs alone, so no more work starts while a message waits.
    if goal.turns and not facts.chore and (not facts.wanted or reply_is_due(facts) == facts.now):
        remedy = Remedy(f"loopx logs {goal.id} -f")
        for turn in goal.turns:
            reason = f"{_name(turn)} is running on {turn.worker}"
            yield Blocker(
                Cause.RUNNING, reason, remedy, lifts_when="it ends, or its lease runs out"
            )
    elif facts.around is not None and (other := facts.around.folder_holder) not in (None, goal.id):
        folder = goal.state.folder or goal.spec.workspace or ""
        yield Blocker(
            Cause.FOLDER,
            f"a turn of the goal {other} is working in {folder}",
            remedies.on_goal("pause", str(other)),
            lifts_when="that turn ends",
            wake=Wake(topics=(folder_topic(folder),)),
        )


def newer_format(facts: Facts) -> Iterator[Blocker]:
    around = facts.around
    if around and around.workers and all(w.format < around.format for w in around.workers):
        reason = (
            f"the goal is stored in format {around.format}, and every live worker runs an older "
            "release of LoopX, which cannot read it. Upgrade one"
        )
        yield Blocker(
            Cause.FORMAT, reason, remedies.START_A_WORKER, wake=Wake(None, (WORKERS_TOPIC,))
        )


def provider_veto(facts: Facts) -> Iterator[Blocker]:
    if facts.wanted is not None and (veto := facts.goal.state.veto) is not None:
        yield Blocker(
            Cause.PROVIDER,
            veto.reason,
            remedies.on_goal("retry", facts.goal.id),
            lifts_when="the provider says yes",
            wake=Wake(veto.recheck_at),
            own_action=veto.action,
        )


def waiting_for_goals(facts: Facts) -> Iterator[Blocker]:
    for other, status in facts.around.dependencies.items() if facts.around else ():
        if not status.has_ended:
            yield Blocker(
                Cause.DEPENDENCY,
                f"it comes after the goal {other}, which is {status}",
                Remedy(f"loopx why {other}"),
                lifts_when=f"{other} is complete",
                wake=Wake(topics=(goal_topic(other),)),
            )


def chores(facts: Facts) -> Iterator[Blocker]:
    goal, state = facts.goal, facts.goal.state
    error = next((f": {one_line(entry.error, 400)}" for entry in state.queue if entry.error), "")
    if (chore := facts.chore) is not None:
        reason = _CHORES[chore] + error
        if state.requests:
            reason = f"the branch has yet to take in {state.requests[0].what}"
        when = "a worker has a free slot"
        yield Blocker(Cause(chore), reason, remedies.START_A_WORKER, lifts_when=when, chore=chore)
    elif facts.wanted is None:
        for entry in state.queue:
            if entry.retry_at > facts.now and queue_state.waits_for(goal, entry) != "person":
                yield _timer(Cause.MERGE, _UNMERGED + error, goal, entry.retry_at)


def delivered(facts: Facts) -> Iterator[Blocker]:
    return pull_request.blockers(facts.goal, facts.now)


def backing_off(facts: Facts) -> Iterator[Blocker]:
    """Block a goal for its own timers or, if no other todo can go on, for a todo's."""
    state = facts.goal.state
    delays = (
        (state.backoff, state.wait) if facts.wanted else (d.wait for d in state.drafts.values())
    )
    for delay in delays:
        if delay is not None and delay.until > facts.now:
            yield _timer(Cause.BACKOFF, delay.reason, facts.goal, delay.until)


def in_monitor_debt(facts: Facts) -> Iterator[Blocker]:
    if facts.wanted is None or not facts.goal.monitors:
        return
    work = facts.goal.find_work(facts.wanted.todo_id)
    priority = work.priority if work else DEFAULT_PRIORITY
    if (monitor := monitor_debt(facts.goal, priority, facts.now)) is not None:
        yield Blocker(
            Cause.MONITOR_DEBT,
            f"the monitor {monitor.id} is overdue, and is polled before work goes on",
            Remedy("loopx doctor"),
            lifts_when="a worker has polled it",
            # The poll wakes the goal, unless it was still on time as it ended.
            wake=Wake(facts.now + 5 * SECOND),
        )


def open_gates(facts: Facts) -> Iterator[Blocker]:
    """Block a goal for its open gates, if no other todo can go on."""
    for gate in facts.goal.open_gates if facts.wanted is None else ():
        remedy = remedies.approve(
            facts.goal.id, gate.id, needs_answer=gate.cause is GateCause.QUESTION
        )
        yield Blocker(Cause.GATE, f"the gate {gate.id} waits for a person: {gate.headline}", remedy)


def missing_capabilities(facts: Facts) -> Iterator[Blocker]:
    if facts.next_work is not None or facts.wanted is not None:
        return
    ready = (w for w in reversed(facts.goal.work) if not w.waits_for and w.id not in facts.taken)
    for needs, todo_id in {work.needs: work.id for work in ready}.items():
        yield Blocker(
            Cause.CAPABILITY,
            f"the todo {todo_id} needs {', '.join(needs)}, which no live worker offers",
            Remedy(f"LOOPX_CAPABILITIES={shlex.quote(','.join(needs))} celery -A loopx worker"),
            wake=Wake(topics=(WORKERS_TOPIC,)),
        )


def waiting_on_monitors(facts: Facts) -> Iterator[Blocker]:
    if facts.wanted is not None:
        return
    goal = facts.goal
    watching = [m for m in goal.monitors if m.keeps_goal_open and not m.waits_for]
    for monitor in sorted(watching, key=lambda monitor: not is_due(monitor, facts.now)):
        yield Blocker(
            Cause.MONITOR,
            describe_monitor(monitor),
            remedies.complete_todo(goal.id, monitor.id),
            lifts_when=_what_lifts(monitor),
            own_action=Action.MONITOR_DUE if is_due(monitor, facts.now) else "",
        )


def reply_is_due(facts: Facts) -> Millis | None:
    """Say when the waiting messages can be answered: now, later, or not without a person."""
    state = facts.goal.state
    # A reply starts from a clean workspace, which would lose work that is not in a commit yet.
    if not state.unanswered or not all(entry.is_safe for entry in state.queue):
        return None
    short = budget.reply_shortfall(facts.goal, facts.now)
    if short is not None and short.lifts_at is None:
        return None
    room_at = short.lifts_at if short else None
    return max(facts.now, room_at or 0, state.backoff.until if state.backoff else 0)


def _name(turn: Turn) -> str:
    if turn.chore is not None:
        return f"the {turn.chore.name.lower()} step"
    subject = "a reply" if turn.action is Action.REPLY else turn.todo_id or "the objective"
    return f"turn {turn.key}, {'a review of' if turn.reviews else 'on'} {subject},"


def _what_lifts(monitor: Monitor) -> str:
    if not monitor.spec.has_probe:
        return "an observation arrives"
    return "its probe succeeds" if monitor.spec.mode is MonitorMode.WAIT else "its result changes"


def _timer(cause: Cause, reason: str, goal: Goal, until: Millis) -> Blocker:
    return Blocker(cause, reason, remedies.on_goal("retry", goal.id), until, wake=Wake(until))
