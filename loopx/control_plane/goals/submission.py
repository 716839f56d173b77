"""Submitting a goal: the first time, again unchanged, or edited."""

import msgspec
from msgspec.structs import asdict, replace

from loopx.control_plane.goals import ending
from loopx.control_plane.todos import board, gates
from loopx.control_plane.todos.late_followers import hold_behind_gates
from loopx.model.budget import Quota
from loopx.model.change import Change
from loopx.model.goal import (
    FROM_FILE,
    OBJECTIVE,
    Archive,
    Closure,
    Definition,
    Gate,
    Goal,
    GoalState,
    Monitor,
    Phase,
    Tally,
    TodoStatus,
    Work,
)
from loopx.model.spec import ACCEPT_GATE, MADE_BY_LOOPX, GoalSpec, MonitorSpec, Submission, TodoSpec
from loopx.model.text import digest
from loopx.model.units import Millis


def new_goal(submission: Submission, now: Millis) -> Goal:
    """An empty goal, for `submit` to fill."""
    quota = submission.spec.quota
    state = GoalState(created_at=now, served_at=now, phase=Phase.PLAN, submitted_quota=quota)
    return Goal(submission.id, submission.spec, state, tally=Tally(since=now))


def submit(change: Change, archive: Archive, submission: Submission, by: str) -> None:
    """An update keeps progress, spend, and whatever people and hosts have added since."""
    goal, state = change.goal, change.goal.state
    fingerprint = digest(msgspec.json.encode(submission, order="sorted"), 32)
    if fingerprint == state.submitted:
        return
    change.record("updated" if state.submitted else "submitted", by=by)
    state.submitted = fingerprint
    old = goal.spec
    _update_spec(change, submission, by)
    was_open = {todo.id for todo in goal.open_todos()}
    _update_todos(change, archive, submission.todos)
    has_new_todos = _gained_work(goal, was_open)
    if submission.todos and (state.phase is Phase.PLAN or has_new_todos):
        state.phase = Phase.ACCEPT
    # With no todos, the objective is the work.
    is_new_work = goal.spec.objective != old.objective and not submission.todos
    if is_new_work:
        state.phase = Phase.PLAN
        state.ladders.pop(OBJECTIVE, None)
    if is_new_work or has_new_todos or _needs_new_proof(old, goal.spec):
        ending.reopen_if_complete(change)


def _needs_new_proof(old: GoalSpec, new: GoalSpec) -> bool:
    return new.accept not in (None, old.accept) or _place(new) != _place(old)


def _place(spec: GoalSpec) -> tuple[str | None, bool]:
    return spec.workspace, spec.isolation == "none"


def _gained_work(goal: Goal, was_open: set[str]) -> bool:
    gained = (todo for todo in goal.open_todos() if todo.id not in was_open)
    return any(not isinstance(todo, Monitor) or todo.keeps_goal_open for todo in gained)


def _update_spec(change: Change, submission: Submission, by: str) -> None:
    goal = change.goal
    old, new, state = goal.spec, submission.spec, goal.state
    goal.spec = replace(new, quota=_merged(old.quota, state.submitted_quota, new.quota))
    state.submitted_quota = new.quota
    state.health = state.veto = None
    if new.host != old.host:
        state.backoff = None
    if new.accept != old.accept:
        gates.try_accept_again(change, by)
        if state.phase is Phase.ACCEPT:
            state.ladders.pop(OBJECTIVE, None)
    if new.objective != old.objective and goal.find_gate(ACCEPT_GATE):
        board.close(change, ACCEPT_GATE, TodoStatus.DROPPED, by, "the objective has changed")
    if _place(new) != _place(old):
        state.folder = state.writeback = None
        state.last_commit = ""
        goal.give_up_held_edits()


def _merged(current: Quota, before: Quota, after: Quota) -> Quota:
    """Only the limits that the file has changed override what `quota set` did."""
    edited = {name: new for name, new in asdict(after).items() if new != getattr(before, name)}
    return replace(current, **edited)


def _update_todos(change: Change, archive: Archive, specs: tuple[TodoSpec, ...]) -> None:
    goal = change.goal
    listed = {spec.id for spec in specs}
    gone = [
        todo.id
        for todo in goal.open_todos()
        if todo.id not in listed and archive.definitions[todo.id].added_by == FROM_FILE
    ]
    board.drop_all(change, gone, FROM_FILE, "it left the goal file")
    before = {todo.id: todo for todo in goal.open_todos()}
    todos = []
    for position, spec in enumerate(specs):
        if archive.definitions.get(spec.id) != (definition := Definition(spec, position)):
            change.archive.definitions[spec.id] = definition
        if _stays_open(change, spec, archive.closures.get(spec.id)):
            todos.append(_carried_over(goal, before.get(spec.id), spec))
    todos += [todo for todo in before.values() if todo.id not in listed]
    open_ids = {todo.id for todo in todos}
    todos = [t for t in todos if not _holds_closed_work(change, t, open_ids)]
    for todo in todos:
        todo.waits_for = tuple(other for other in todo.waits_for if other in open_ids)
    goal.work = sorted((t for t in todos if isinstance(t, Work)), key=lambda work: work.priority)
    goal.gates = [todo for todo in todos if isinstance(todo, Gate)]
    goal.monitors = [todo for todo in todos if isinstance(todo, Monitor)]
    for todo in todos:
        hold_behind_gates(change, archive, todo)
        if isinstance(todo, Monitor) and todo.waits_for:
            todo.started_at = todo.due_at = None


def _stays_open(change: Change, spec: TodoSpec, closure: Closure | None) -> bool:
    if closure is None and spec.done:
        _close(change, spec.id, TodoStatus.DONE)
    elif closure is not None and closure.by == FROM_FILE and not spec.done:
        board.reopen(change, spec.id)
        return True
    return closure is None and not spec.done


def _holds_closed_work(change: Change, todo: Work | Gate | Monitor, open_ids: set[str]) -> bool:
    orphaned = isinstance(todo, Gate) and bool(todo.holds) and todo.holds not in open_ids
    if orphaned:
        _close(change, todo.id, TodoStatus.DROPPED)
    return orphaned


def _close(change: Change, todo_id: str, status: TodoStatus) -> None:
    change.archive.closures[todo_id] = Closure(status, change.now, FROM_FILE, unchecked=True)
    change.goal.state.ladders.pop(todo_id, None)
    change.goal.state.closed += 1


def _carried_over(
    goal: Goal, old: Work | Gate | Monitor | None, spec: TodoSpec
) -> Work | Gate | Monitor:
    raised_gates = tuple(each for each in old.waits_for if MADE_BY_LOOPX in each) if old else ()
    new = board.open_todo(spec, spec.after + raised_gates)
    if isinstance(old, Monitor) and isinstance(new, Monitor):
        if old.spec == new.spec:
            return replace(old, priority=new.priority, waits_for=new.waits_for)
        if _subject(old.spec) == _subject(new.spec):
            new.result_hash, new.follow_up = old.result_hash, old.follow_up
    if isinstance(old, Gate) and isinstance(new, Gate):
        new.opened_at = old.opened_at
    if isinstance(old, Work) and isinstance(new, Work) and old.terms != new.terms:
        goal.state.ladders.pop(new.id, None)
    return new


def _subject(spec: MonitorSpec) -> tuple[object, ...]:
    """While this stays the same, a monitor's last result is still its baseline."""
    return spec.command, spec.url, spec.file
