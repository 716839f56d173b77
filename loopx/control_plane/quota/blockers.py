"""The rules that keep a turn from starting. `should_run` puts them in order."""

import shlex
from collections.abc import Iterator

from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import Blocker
from loopx.control_plane.quota.should_run_prepare import _QuotaDecisionPreparation
from loopx.control_plane.scheduler.monitor_todo import is_due, monitor_debt
from loopx.model.action import Action
from loopx.model.change import WORKERS_TOPIC, Wake, folder_topic, goal_topic
from loopx.model.goal import GateCause, Goal, GoalStatus
from loopx.model.monitor import Monitor
from loopx.model.spec import DEFAULT_PRIORITY, MonitorMode
from loopx.model.text import one_line
from loopx.model.turn import Chore
from loopx.model.units import SECOND, Millis

COMPUTE_IS_ZERO = "compute quota is 0; automatic agent turns are paused"


def unknown_goal(goal_id: str) -> Blocker:
    reason = f'no goal has the id "{one_line(goal_id)}"'
    return Blocker("unknown_goal", Action.UNKNOWN_GOAL, "blocked", reason, "loopx status")


def ended(goal: Goal) -> Blocker:
    if goal.state.status is GoalStatus.COMPLETE:
        reason, remedy = "the goal is complete", f'loopx todo add {goal.id} "More work"'
    else:
        reason = "the goal was cancelled; to start afresh, remove it and add it again"
        remedy = f"loopx goal remove {goal.id}"
    return Blocker("ended", Action.TERMINAL, "terminal", reason, remedy)


def paused(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    goal = facts.goal
    if goal.spec.quota.compute == 0:
        remedy = f"loopx quota set {goal.id} --compute 1"
        yield Blocker("pause", Action.PAUSED, "paused", COMPUTE_IS_ZERO, remedy)
    if goal.state.status is GoalStatus.PAUSED:
        remedy = f"loopx goal resume {goal.id}"
        yield Blocker("pause", Action.PAUSED, "paused", "a person paused the goal", remedy)


def workspace_guard(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    goal = facts.goal
    if (turn := goal.state.turn) is not None:
        doing = "a reply" if turn.action is Action.REPLY else turn.todo_id or "the objective"
        subject = f"the {turn.chore} step" if turn.chore else f"turn {turn.key}, on {doing},"
        yield Blocker(
            "running",
            Action.GUARD_WAIT,
            "blocked",
            f"{subject} is running on {turn.worker}",
            f"loopx logs {goal.id} -f",
            lifts_when="it ends, or its lease runs out",
        )
    elif facts.around is not None and facts.around.folder_holder not in (None, goal.id):
        folder = goal.state.folder or goal.spec.workspace or ""
        yield Blocker(
            "folder",
            Action.GUARD_WAIT,
            "blocked",
            f"a turn of the goal {facts.around.folder_holder} is working in {folder}",
            f"loopx goal pause {facts.around.folder_holder}",
            lifts_when="that turn ends",
            wake=Wake(topics=(folder_topic(folder),)),
        )


def provider_veto(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.wanted is not None and (veto := facts.goal.state.veto) is not None:
        yield Blocker(
            "provider",
            veto.action,
            "blocked",
            veto.reason,
            f"loopx goal retry {facts.goal.id}",
            lifts_when="the provider says yes",
            wake=Wake(veto.recheck_at),
        )


def waiting_for_goals(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.around is None:
        return
    for other, status in facts.around.dependencies.items():
        if not status.has_ended:
            yield Blocker(
                "dependency",
                Action.QUIET,
                "blocked",
                f"it comes after the goal {other}, which is {status}",
                f"loopx why {other}",
                lifts_when=f"{other} is complete",
                wake=Wake(topics=(goal_topic(other),)),
            )


def chores(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    goal, state = facts.goal, facts.goal.state
    if state.turn is not None:
        return
    if (writeback := state.writeback) is not None:
        if any(gate.cause is GateCause.WRITEBACK for gate in goal.gates):
            return
        reason = f"validated work has yet to reach the branch: {one_line(writeback.error, 400)}"
        if writeback.retry_at > facts.now:
            yield _timer("writeback", reason, goal, writeback.retry_at)
        else:
            yield _chore(Chore.WRITEBACK, reason)
    elif facts.wanted is None and not goal.has_open_todos:
        yield _chore(Chore.ACCEPT, "nothing is left open, and acceptance is yet to run")


def backing_off(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    state = facts.goal.state
    if facts.wanted is not None:
        for delay in (state.backoff, state.wait):
            if delay is not None and delay.until > facts.now:
                yield _timer("backoff", delay.reason, facts.goal, delay.until)


def in_monitor_debt(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.wanted is None or not facts.goal.monitors:
        return
    work = facts.goal.find_work(facts.wanted.todo_id)
    priority = work.priority if work else DEFAULT_PRIORITY
    if (monitor := monitor_debt(facts.goal, priority, facts.now)) is not None:
        yield Blocker(
            "monitor_debt",
            Action.MONITOR_DUE,
            "eligible",
            f"the monitor {monitor.id} is overdue, and is polled before work goes on",
            "loopx doctor",
            lifts_when="a worker has polled it",
            # The poll wakes the goal, unless it was still on time as it ended.
            wake=Wake(facts.now + 5 * SECOND),
        )


def open_gates(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    """A gate holds the goal only when no other todo can go on."""
    if facts.wanted is None:
        for gate in facts.goal.open_gates:
            reason = f"the gate {gate.id} waits for a person: {gate.headline}"
            remedy = f"loopx gate approve {facts.goal.id} {gate.id}"
            if gate.cause is GateCause.QUESTION:
                remedy += ' --note "Your answer"'
            yield Blocker("gate", Action.GATE, "blocked", reason, remedy)


def missing_capabilities(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.next_work is not None:
        return
    unserved = {work.needs: work.id for work in reversed(facts.goal.work) if not work.waits_for}
    for needs, todo_id in unserved.items():
        yield Blocker(
            "capability",
            Action.CAPABILITY_WAIT,
            "blocked",
            f"the todo {todo_id} needs {', '.join(needs)}, which no live worker offers",
            f"LOOPX_CAPABILITIES={shlex.quote(','.join(needs))} celery -A loopx worker",
            wake=Wake(topics=(WORKERS_TOPIC,)),
        )


def waiting_on_monitors(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.wanted is not None:
        return
    watching = [m for m in facts.goal.monitors if m.keeps_goal_open and not m.waits_for]
    for monitor in sorted(watching, key=lambda monitor: not is_due(monitor, facts.now)):
        yield Blocker(
            "monitor",
            Action.MONITOR_DUE if is_due(monitor, facts.now) else Action.MONITOR_QUIET,
            "eligible",
            describe_monitor(monitor),
            f"loopx todo done {facts.goal.id} {monitor.id}",
            lifts_when=_what_lifts(monitor),
        )


def describe_monitor(monitor: Monitor) -> str:
    if monitor.errors:
        times = "once" if monitor.errors == 1 else f"{monitor.errors} times in a row"
        return f"the probe of monitor {monitor.id} has failed {times}: {monitor.error}"
    if not monitor.spec.has_probe:
        return f"waiting for the monitor {monitor.id} to be fed from outside"
    polls = "1 poll" if monitor.polls == 1 else f"{monitor.polls:,} polls"
    return f"waiting on the monitor {monitor.id}, at no cost ({polls} so far)"


def reply_is_due(facts: _QuotaDecisionPreparation) -> Millis | None:
    """When the waiting messages can be answered: now, later, or not without a person."""
    state = facts.goal.state
    # A reply starts from a clean workspace, which would lose work that is not in a commit yet.
    if not state.unanswered or (state.writeback and not state.writeback.is_safe):
        return None
    short = budget.reply_shortfall(facts.goal, facts.now)
    if short is not None and short.lifts_at is None:
        return None
    room_at = short.lifts_at if short else None
    return max(facts.now, room_at or 0, state.backoff.until if state.backoff else 0)


def _what_lifts(monitor: Monitor) -> str:
    if not monitor.spec.has_probe:
        return "an observation arrives"
    return "its probe succeeds" if monitor.spec.mode is MonitorMode.WAIT else "its result changes"


def _timer(cause: str, reason: str, goal: Goal, until: Millis) -> Blocker:
    remedy = f"loopx goal retry {goal.id}"
    return Blocker(cause, Action.QUIET, "blocked", reason, remedy, until, wake=Wake(until))


def _chore(chore: Chore, reason: str) -> Blocker:
    return Blocker(
        chore.value,
        Action.QUIET,
        "blocked",
        reason,
        "celery -A loopx worker",
        lifts_when="a worker has a free slot",
        chore=chore,
    )
