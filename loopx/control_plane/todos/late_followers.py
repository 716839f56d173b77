"""Work that is added or reworded late is no way round a gate that nobody has approved."""

from collections.abc import Iterator

from loopx.control_plane.todos import board
from loopx.model.change import Change
from loopx.model.goal import Archive, Closure, Gate, GateCause, Monitor, Work
from loopx.model.spec import MADE_BY_LOOPX, TodoKind, TodoSpec


def hold_behind_gates(change: Change, archive: Archive, todo: Work | Gate | Monitor) -> None:
    """Make the todo wait for those gates. One that went with a rejection is asked again."""
    waiters = [todo]
    while waiters:
        waiter = waiters.pop()
        for gate_id in _gates_before(change, archive, waiter.id):
            if _closure(change, archive, gate_id) is not None:
                waiters.append(_ask_again(change, archive, gate_id))
            if gate_id not in waiter.waits_for:
                waiter.waits_for += (gate_id,)


def _gates_before(change: Change, archive: Archive, todo_id: str) -> Iterator[str]:
    """Looks through prerequisites that were dropped by a rejection, or that expired."""
    unvisited, seen = list(_spec(change, archive, todo_id).after), set()
    while unvisited:
        if (other := unvisited.pop()) in seen:
            continue
        seen.add(other)
        closure, spec = _closure(change, archive, other), _spec(change, archive, other)
        if closure is not None and closure.gate is not None:
            unvisited.append(closure.gate)
        elif spec.kind is TodoKind.GATE and (closure is None or closure.rejected):
            yield other
        elif closure is not None and closure.rejected:
            unvisited += spec.after


def _ask_again(change: Change, archive: Archive, gate_id: str) -> Gate:
    spec = _spec(change, archive, gate_id)
    still_open = tuple(other for other in spec.after if _closure(change, archive, other) is None)
    gate = board.open_todo(spec, still_open)
    assert isinstance(gate, Gate)
    if gate_id.startswith(f"{GateCause.EXPIRY}{MADE_BY_LOOPX}"):
        gate.cause = GateCause.EXPIRY
    board.reopen(change, gate_id)
    change.goal.gates.append(gate)
    return gate


def _spec(change: Change, archive: Archive, todo_id: str) -> TodoSpec:
    return (change.archive.definitions.get(todo_id) or archive.definitions[todo_id]).spec


def _closure(change: Change, archive: Archive, todo_id: str) -> Closure | None:
    earlier = None if todo_id in change.reopened else archive.closures.get(todo_id)
    return change.archive.closures.get(todo_id, earlier)
