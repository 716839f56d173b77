"""Adding and closing todos of every kind."""

from bisect import insort_right
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from loopx.errors import Refused
from loopx.model import limits
from loopx.model.change import Change
from loopx.model.goal import Closure, Definition, Gate, Goal, OpenTodo, Phase, TodoStatus, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import ACCEPT_GATE, TodoKind, TodoSpec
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
    """Refuse as many links as closing a todo between two large groups would make."""
    if links > limits.LINKS:
        problem = f"todos would wait for each other in over {limits.LINKS:,} ways"
        raise Refused.at("after", f"{problem}. Keep a todo open between the groups")


def add_work(change: Change, spec: TodoSpec, by: str, *, before: Work | None = None) -> Work:
    """Add a todo for a host. It waits for nothing until `prerequisites.link` sees its `after`."""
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
    return work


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
    mark_closed(change, todo_id, Closure(status, change.now, by, note, unchecked))
    for gate in [gate for gate in goal.gates if gate.blocks == todo_id]:
        close(change, gate.id, TodoStatus.DROPPED, by, f"{todo_id} is {status}")


def mark_closed(change: Change, todo_id: str, closure: Closure) -> None:
    """Record how a todo ended. A dropped todo's work is kept off the branch."""
    state = change.goal.state
    change.archive.closures[todo_id] = closure
    state.ladders.pop(todo_id, None)
    state.drafts.pop(todo_id, None)
    state.closed += 1
    if closure.status is TodoStatus.DROPPED and todo_id != ACCEPT_GATE:
        state.dropped += 1
        abandon_work(change, todo_id)


def abandon_work(change: Change, subject: str) -> None:
    """Keep what is held, queued or still running for a todo from ever reaching the branch."""
    goal, state = change.goal, change.goal.state
    if state.held and state.held_for == subject:
        goal.give_up_held_edits()
    for entry in [entry for entry in state.queue if entry.turn.subject == subject]:
        state.queue.remove(entry)
        if sealed := entry.outcome.sealed:
            ref = f"refs/loopx/{goal.id}/sealed/{sealed.commit[:12]}"
            summary = f"the work of turn {entry.turn.key} stays off the branch, at {ref}"
            change.record("set_aside", turn_key=entry.turn.key, set_aside=ref, summary=summary)
    for turn in goal.turns:
        if turn.subject == subject and turn.chore is None and not turn.only_reads:
            goal.update_turn(replace(turn, abandoned=True))


def reopen(change: Change, todo_id: str, was: TodoStatus) -> None:
    state = change.goal.state
    change.archive.closures.pop(todo_id, None)
    change.reopened.append(todo_id)
    state.closed -= 1
    if was is TodoStatus.DROPPED:
        state.dropped = max(state.dropped - 1, 0)  # An older worker does not keep this count.


def drop_with_followers(change: Change, todo_id: str, by: str, note: str) -> list[str]:
    """Drop a todo and all that comes after it, however indirectly. Returns their ids."""
    doomed = [todo_id, *work_behind(change.goal)(todo_id)]
    drop_all(change, doomed, by, note)
    return doomed


def drop_all(change: Change, todo_ids: list[str], by: str, note: str) -> None:
    """Drop todos that nothing else waits for, in one pass, as there can be thousands."""
    goal, doomed = change.goal, set(todo_ids)
    doomed.update(gate.id for gate in goal.gates if gate.blocks in doomed)
    goal.work = [work for work in goal.work if work.id not in doomed]
    goal.gates = [gate for gate in goal.gates if gate.id not in doomed]
    goal.monitors = [monitor for monitor in goal.monitors if monitor.id not in doomed]
    for todo_id in doomed:
        mark_closed(change, todo_id, Closure(TodoStatus.DROPPED, change.now, by, note))


def waiting_for(goal: Goal, todo_id: str) -> list[OpenTodo]:
    return [todo for todo in goal.open_todos() if todo_id in todo.waits_for]


def work_behind(goal: Goal) -> Callable[[str], list[str]]:
    """Make a function from a todo to all that waits for it, however indirectly."""
    followers: dict[str, list[str]] = {}
    for todo in goal.open_todos():
        for other in todo.waits_for:
            followers.setdefault(other, []).append(todo.id)

    def behind(first: str) -> list[str]:
        found, seen = [first], {first}
        for todo_id in found:
            fresh = [each for each in followers.get(todo_id, ()) if each not in seen]
            seen.update(fresh)
            found += fresh
        return found[1:]

    return behind
