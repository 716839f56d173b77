"""Adding and closing todos of every kind."""

from bisect import insort_right

import msgspec

from loopx.errors import Refused
from loopx.model import limits
from loopx.model.change import Change
from loopx.model.goal import Closure, Definition, Gate, Goal, OpenTodo, Phase, TodoStatus, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import TodoKind, TodoSpec
from loopx.model.text import digest, one_line

ADDED_LATER = 1_000_000
"""Todos that are added along the way are listed after those of the goal file."""


def open_todo(spec: TodoSpec, waits_for: tuple[str, ...]) -> OpenTodo:
    if spec.kind is TodoKind.GATE:
        return Gate(spec.id, headline=one_line(spec.text, 200), waits_for=waits_for)
    if spec.monitor is not None:
        return Monitor(spec.id, spec.monitor, spec.priority, waits_for)
    terms = digest(msgspec.json.encode((spec.text, spec.validate, spec.fallback, spec.after)), 8)
    return Work(spec.id, terms, spec.priority, waits_for, spec.needs, spec.fallback is not None)


def define(change: Change, spec: TodoSpec, by: str) -> None:
    change.archive.definitions[spec.id] = Definition(spec, ADDED_LATER + change.next_serial(), by)


def has_room(goal: Goal) -> bool:
    return len(goal.work) + len(goal.gates) + len(goal.monitors) < limits.TODOS


def require_room_for_links(links: int) -> None:
    """Closing a todo that is between many others links each of them to each."""
    if links > limits.LINKS:
        problem = f"todos would wait for each other in over {limits.LINKS:,} ways"
        raise Refused.at("after", f"{problem}. Keep a todo open between the groups")


def add_work(change: Change, spec: TodoSpec, by: str, *, before: Work | None = None) -> None:
    """One that has an `after` waits for nothing until `prerequisites.link` sees it."""
    goal = change.goal
    if not has_room(goal):
        raise Refused.at("todos", f"a goal can have {limits.TODOS:,} open. Finish or drop some")
    work = open_todo(spec, ())
    assert isinstance(work, Work)
    if before is not None and before.priority == work.priority:
        goal.work.insert(goal.work.index(before), work)
    else:
        insort_right(goal.work, work, key=lambda each: each.priority)
    define(change, spec, by)
    goal.state.phase = Phase.ACCEPT


def close(
    change: Change,
    todo_id: str,
    status: TodoStatus,
    by: str,
    note: str = "",
    *,
    unchecked: bool = False,
) -> None:
    """Close an open todo. Whatever waited for it now waits only for what it waited for."""
    goal = change.goal
    if waiters := waiting_for(goal, todo_id):
        inherited = goal.waits_of(todo_id)
        for waiter in waiters:
            others = (other for other in waiter.waits_for if other != todo_id)
            waiter.waits_for = tuple(dict.fromkeys((*others, *inherited)))
    goal.work = [work for work in goal.work if work.id != todo_id]
    goal.gates = [gate for gate in goal.gates if gate.id != todo_id]
    goal.monitors = [monitor for monitor in goal.monitors if monitor.id != todo_id]
    goal.state.ladders.pop(todo_id, None)
    goal.state.closed += 1
    change.archive.closures[todo_id] = Closure(status, change.now, by, note, unchecked)
    for gate in [gate for gate in goal.gates if gate.holds == todo_id]:
        close(change, gate.id, TodoStatus.DROPPED, by, f"{todo_id} is {status}")


def reopen(change: Change, todo_id: str) -> None:
    change.archive.closures.pop(todo_id, None)
    change.reopened.append(todo_id)
    change.goal.state.closed -= 1


def drop_with_followers(change: Change, todo_id: str, by: str, note: str) -> list[str]:
    """Drop a todo and all that comes after it, however indirectly. Returns their ids."""
    goal = change.goal
    followers: dict[str, list[str]] = {}
    for todo in goal.open_todos():
        for other in todo.waits_for:
            followers.setdefault(other, []).append(todo.id)
    doomed, unvisited = {todo_id: None}, [todo_id]
    while unvisited:
        fresh = [each for each in followers.get(unvisited.pop(), ()) if each not in doomed]
        doomed.update(dict.fromkeys(fresh))
        unvisited.extend(fresh)
    drop_all(change, list(doomed), by, note)
    return list(doomed)


def drop_all(change: Change, todo_ids: list[str], by: str, note: str) -> None:
    """In one pass, since a goal can lose thousands at once. Nothing else may wait for them."""
    goal, doomed = change.goal, set(todo_ids)
    doomed.update(gate.id for gate in goal.gates if gate.holds in doomed)
    goal.work = [work for work in goal.work if work.id not in doomed]
    goal.gates = [gate for gate in goal.gates if gate.id not in doomed]
    goal.monitors = [monitor for monitor in goal.monitors if monitor.id not in doomed]
    goal.state.closed += len(doomed)
    for todo_id in doomed:
        goal.state.ladders.pop(todo_id, None)
        change.archive.closures[todo_id] = Closure(TodoStatus.DROPPED, change.now, by, note)


def waiting_for(goal: Goal, todo_id: str) -> list[OpenTodo]:
    return [todo for todo in goal.open_todos() if todo_id in todo.waits_for]
