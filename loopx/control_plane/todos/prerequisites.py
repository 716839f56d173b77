"""What a todo waits for: all that is unmet before it, however the todos between were closed.

So no edit is a way round a gate that nobody has approved, or a wait that has not succeeded.
"""

from bisect import insort_right
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from loopx.control_plane.todos import board
from loopx.errors import Refused
from loopx.model.change import Change
from loopx.model.goal import (
    FROM_FILE,
    Archive,
    Closure,
    Definition,
    GateCause,
    OpenTodo,
    TodoStatus,
    Work,
)
from loopx.model.monitor import Monitor
from loopx.model.spec import MADE_BY_LOOPX, TodoKind, TodoSpec
from loopx.model.text import one_line


def link(change: Change, archive: Archive, todos: Iterable[OpenTodo]) -> set[str]:
    """Set what these and their prerequisites wait for. Returns the ids of them all.

    A prerequisite that went with a rejection comes back, and its gate is asked again.
    """
    goal, definitions = change.goal, archive.definitions | change.archive.definitions
    unmet = _unmet_before_each(definitions, _closures(change, archive))
    still_open = {todo.id: todo for todo in goal.open_todos()}
    raised = {gate.id: gate.blocks for gate in goal.gates if gate.blocks}
    waiters = list(todos)
    linked = {todo.id for todo in waiters}
    while waiters:
        waiter = waiters.pop()
        own_gates = [other for other in waiter.waits_for if raised.get(other) == waiter.id]
        waiter.waits_for = (*unmet[waiter.id], *own_gates)
        if isinstance(waiter, Monitor) and waiter.waits_for:
            waiter.started_at = waiter.due_at = None
        for other in unmet[waiter.id]:
            if other not in linked:
                linked.add(other)
                waiters.append(still_open.get(other) or _reopen(change, definitions[other].spec))
    return linked


def _closures(change: Change, archive: Archive) -> dict[str, Closure]:
    reopened = set(change.reopened)
    earlier = {key: closure for key, closure in archive.closures.items() if key not in reopened}
    return earlier | change.archive.closures


def _unmet_before_each(
    definitions: dict[str, Definition], closures: dict[str, Closure]
) -> dict[str, tuple[str, ...]]:
    before = {todo_id: definition.spec.after for todo_id, definition in definitions.items()}
    for todo_id, closure in closures.items():
        if closure.gate is not None:
            before[todo_id] += (closure.gate,)
    unmet: dict[str, tuple[str, ...]] = {}
    stands_for: dict[str, tuple[str, ...]] = {}
    gated: set[str] = set()
    links = 0
    for todo_id in _in_order(before):
        unmet[todo_id] = tuple(dict.fromkeys(chain(*map(stands_for.__getitem__, before[todo_id]))))
        board.require_room_for_links(links := links + len(unmet[todo_id]))
        definition, is_gated = definitions[todo_id], not gated.isdisjoint(unmet[todo_id])
        if _is_owed(definition, closures.get(todo_id), is_gated):
            stands_for[todo_id] = (todo_id,)
            if is_gated or definition.spec.kind is TodoKind.GATE:
                gated.add(todo_id)
        else:
            stands_for[todo_id] = unmet[todo_id]
    return unmet


def _in_order(before: dict[str, tuple[str, ...]]) -> list[str]:
    try:
        return list(TopologicalSorter(before).static_order())
    except CycleError as error:
        cycle = one_line(" -> ".join(error.args[1]), 200)
        raise Refused.at("after", f"makes a cycle: {cycle}. Give the todo a new id") from None


def _is_owed(definition: Definition, closure: Closure | None, is_gated: bool) -> bool:
    """Whether what comes after it must wait for it. Rejected work returns only behind a gate."""
    if closure is None:
        return True
    kind = definition.spec.kind
    if kind is TodoKind.GATE and definition.added_by == FROM_FILE:
        return closure.status is TodoStatus.DROPPED
    return closure.rejected and (is_gated or kind is not TodoKind.WORK)


def _reopen(change: Change, spec: TodoSpec) -> OpenTodo:
    goal, todo = change.goal, board.open_todo(spec, ())
    board.reopen(change, spec.id, TodoStatus.DROPPED)
    if isinstance(todo, Work):
        insort_right(goal.work, todo, key=lambda work: work.priority)
    elif isinstance(todo, Monitor):
        goal.monitors.append(todo)
    else:
        if spec.id.startswith(f"{GateCause.EXPIRY}{MADE_BY_LOOPX}"):
            todo.cause = GateCause.EXPIRY
        goal.gates.append(todo)
    return todo
