"""What a todo waits for: all that is unmet before it, however the todos between were closed.

So no edit is a way round a gate that nobody has approved, or a wait that has not succeeded.
"""

from bisect import insort_right
from collections import ChainMap
from collections.abc import Iterable

from loopx.control_plane.todos import board
from loopx.model.change import Change
from loopx.model.goal import FROM_FILE, Archive, Closure, Gate, GateCause, Monitor, TodoStatus, Work
from loopx.model.spec import MADE_BY_LOOPX, TodoKind, TodoSpec

OpenTodo = Work | Gate | Monitor


class Prerequisites:
    """Make it once the change has all its definitions and closures."""

    def __init__(self, change: Change, archive: Archive) -> None:
        self._change = change
        self._definitions = ChainMap(change.archive.definitions, archive.definitions)
        reopened = set(change.reopened)
        self._closures = {key: c for key, c in archive.closures.items() if key not in reopened}
        self._closures |= change.archive.closures
        self._met: set[str] = set()

    def link(self, todos: Iterable[OpenTodo]) -> set[str]:
        """Set what these and their prerequisites wait for. Returns the ids of them all.

        A prerequisite that went with a rejection comes back, and its gate is asked again.
        """
        goal = self._change.goal
        still_open = {todo.id: todo for todo in goal.open_todos()}
        raised = {gate.id: gate.holds for gate in goal.gates if gate.holds}
        waiters = list(todos)
        linked = {todo.id for todo in waiters}
        while waiters:
            waiter = waiters.pop()
            unmet = self._unmet(waiter.id)
            own_gates = [other for other in waiter.waits_for if raised.get(other) == waiter.id]
            waiter.waits_for = (*unmet, *own_gates)
            if isinstance(waiter, Monitor) and waiter.waits_for:
                waiter.started_at = waiter.due_at = None
            fresh = [other for other in unmet if other not in linked]
            linked.update(fresh)
            waiters += [still_open.get(other) or self._bring_back(other) for other in fresh]
        return linked

    def would_wait_for_itself(self, spec: TodoSpec) -> bool:
        unvisited, seen = list(spec.after), set()
        while unvisited:
            if (other := unvisited.pop()) not in seen:
                seen.add(other)
                unvisited += self._definitions[other].spec.after
        return spec.id in seen

    def _unmet(self, todo_id: str) -> list[str]:
        unvisited, seen, unmet = list(self._definitions[todo_id].spec.after[::-1]), set(), []
        while unvisited:
            if (other := unvisited.pop()) in seen or other in self._met:
                continue
            seen.add(other)
            closure = self._closures.get(other)
            if closure is None or closure.rejected or self._left_unanswered(other, closure):
                unmet.append(other)
                continue
            unvisited += self._definitions[other].spec.after
            if closure.gate is not None:
                unvisited.append(closure.gate)
        if not unmet:
            self._met |= seen  # Or each todo would walk a long chain of done ones again.
        return unmet

    def _left_unanswered(self, todo_id: str, closure: Closure) -> bool:
        definition = self._definitions[todo_id]
        is_planned_gate = definition.spec.kind is TodoKind.GATE and definition.added_by == FROM_FILE
        return is_planned_gate and closure.status is TodoStatus.DROPPED

    def _bring_back(self, todo_id: str) -> OpenTodo:
        goal, todo = self._change.goal, board.open_todo(self._definitions[todo_id].spec, ())
        board.reopen(self._change, todo_id)
        if isinstance(todo, Work):
            insort_right(goal.work, todo, key=lambda work: work.priority)
        elif isinstance(todo, Monitor):
            goal.monitors.append(todo)
        else:
            if todo_id.startswith(f"{GateCause.EXPIRY}{MADE_BY_LOOPX}"):
                todo.cause = GateCause.EXPIRY
            goal.gates.append(todo)
        return todo
