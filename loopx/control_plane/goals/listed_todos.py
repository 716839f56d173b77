"""Brings a goal's todos into line with those that its file lists."""

from msgspec.structs import replace

from loopx.control_plane.todos import board
from loopx.control_plane.todos.prerequisites import link
from loopx.model.change import Change
from loopx.model.goal import (
    BY_EXPIRY,
    FROM_FILE,
    Archive,
    Closure,
    Definition,
    Gate,
    Goal,
    OpenTodo,
    TodoStatus,
    Work,
)
from loopx.model.monitor import Monitor
from loopx.model.spec import MonitorSpec, TodoKind, TodoSpec

_LEFT = "it left the goal file"


def update_todos(change: Change, archive: Archive, specs: tuple[TodoSpec, ...]) -> None:
    goal = change.goal
    terms_before = {(work.id, work.terms) for work in goal.work}
    from_file = {key for key, known in archive.definitions.items() if known.added_by == FROM_FILE}
    left = from_file - {spec.id for spec in specs}
    board.drop_all(change, [work.id for work in goal.work if work.id in left], FROM_FILE, _LEFT)
    _forget_rejections(change, archive, left)
    _list_again(change, archive, specs)
    staying = [todo for todo in goal.open_todos() if todo.id not in left]
    needed = link(change, archive, staying)
    # A gate or a wait stays for as long as a todo that a person added is behind it.
    unneeded = [todo.id for todo in goal.open_todos() if todo.id not in needed]
    board.drop_all(change, unneeded, FROM_FILE, _LEFT)
    if terms_before - {(work.id, work.terms) for work in goal.work}:
        goal.state.wait = None  # The host may have asked for it on work that has changed.


def _forget_rejections(change: Change, archive: Archive, left: set[str]) -> None:
    """Keep what has left the file from coming back with the work that was behind it."""
    for todo_id, closure in archive.closures.items():
        if closure.rejected and todo_id in left:
            change.archive.closures[todo_id] = replace(closure, rejected=False)


def _list_again(change: Change, archive: Archive, specs: tuple[TodoSpec, ...]) -> None:
    goal = change.goal
    unlisted = {todo.id: todo for todo in goal.open_todos()}
    todos = []
    for position, spec in enumerate(specs):
        old = unlisted.pop(spec.id, None)
        if archive.definitions.get(spec.id) != (definition := Definition(spec, position)):
            change.archive.definitions[spec.id] = definition
        if _stays_open(change, archive, spec):
            todos.append(_carried_over(goal, old, spec))
    todos += unlisted.values()
    goal.work = sorted((t for t in todos if isinstance(t, Work)), key=lambda work: work.priority)
    goal.gates = [todo for todo in todos if isinstance(todo, Gate)]
    goal.monitors = [todo for todo in todos if isinstance(todo, Monitor)]
    _withdraw_pointless_gates(change, archive)


def _stays_open(change: Change, archive: Archive, spec: TodoSpec) -> bool:
    closure = archive.closures.get(spec.id)
    if spec.done and closure is None:
        _close(change, spec.id, TodoStatus.DONE)
    if spec.done or closure is None:
        return not spec.done
    if reopens := closure.by == FROM_FILE or _is_new_again(archive, spec, closure):
        board.reopen(change, spec.id, closure.status)
    return reopens


def _is_new_again(archive: Archive, new: TodoSpec, closure: Closure) -> bool:
    """Whether an edit has made a closed todo into something that was never done or turned down."""
    old = archive.definitions[new.id].spec
    if new.kind is not old.kind:
        return True
    if closure.by == BY_EXPIRY:
        answer = archive.closures.get(closure.gate or "")
        return new.monitor != old.monitor and not (answer and answer.status is TodoStatus.DONE)
    is_dropped_work = new.kind is TodoKind.WORK and closure.status is TodoStatus.DROPPED
    return is_dropped_work and new.text != old.text and not new.context


def _withdraw_pointless_gates(change: Change, archive: Archive) -> None:
    """Drop the gates of work that is no longer open, and of a wait that has started afresh."""
    goal = change.goal
    work = {work.id for work in goal.work}
    pointless = {gate.id for gate in goal.gates if gate.blocks and gate.blocks not in work}
    expiries = {archive.closures[todo_id].gate for todo_id in change.reopened}
    pointless.update(gate.id for gate in goal.gates if gate.id in expiries)
    goal.gates = [gate for gate in goal.gates if gate.id not in pointless]
    for gate_id in pointless:
        _close(change, gate_id, TodoStatus.DROPPED)


def _close(change: Change, todo_id: str, status: TodoStatus) -> None:
    board.mark_closed(change, todo_id, Closure(status, change.now, FROM_FILE, unchecked=True))


def _carried_over(goal: Goal, old: OpenTodo | None, spec: TodoSpec) -> OpenTodo:
    new = board.open_todo(spec, old.waits_for if old else ())
    if isinstance(old, Monitor) and isinstance(new, Monitor):
        if old.spec == new.spec:
            return replace(old, priority=new.priority)
        if _subject(old.spec) == _subject(new.spec):
            new.result_hash, new.follow_up = old.result_hash, old.follow_up
    if isinstance(old, Gate) and isinstance(new, Gate):
        new.opened_at = old.opened_at
    if isinstance(old, Work) and isinstance(new, Work) and old.terms != new.terms:
        goal.state.ladders.pop(new.id, None)
    return new


def _subject(spec: MonitorSpec) -> tuple[object, ...]:
    """What a monitor looks at. While this stays the same, its last result is its baseline."""
    return spec.command, spec.url, spec.file
