"""The rules among a goal's todos: one id each, and an `after` that can be met."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from loopx.errors import Mistake
from loopx.inputs.section import did_you_mean
from loopx.model.spec import ACCEPT_GATE, MonitorMode, TodoSpec

# A suggestion compares with every id, so thousands of them would take minutes.
_MOST_SUGGESTIONS = 20
_LONGEST_CYCLE_SHOWN = 8


class Entry(NamedTuple):
    """A todo, a monitor or a gate, and where it was written."""

    place: str
    todo: TodoSpec
    has_own_id: bool = False


def ordering_mistakes(entries: Sequence[Entry]) -> Iterator[Mistake]:
    by_id: dict[str, Entry] = {}
    for entry in entries:
        if entry.todo.id == ACCEPT_GATE:
            yield Mistake(f"{entry.place}.id", '"accept" is the acceptance gate. Choose another id')
        if entry.todo.id in by_id:
            yield _duplicate(entry, by_id[entry.todo.id])
        elif entry.todo.id:
            by_id[entry.todo.id] = entry
    yield from _unmeetable(entries, by_id)
    yield from _cycles(by_id)


def _duplicate(entry: Entry, first: Entry) -> Mistake:
    if entry.has_own_id:
        problem = f'"{entry.todo.id}" is also the id of {first.place}. Choose another'
        return Mistake(f"{entry.place}.id", problem)
    problem = f"has the same text as {first.place}. Reword or remove one, or give each an id"
    return Mistake(entry.place, problem)


def _unmeetable(entries: Sequence[Entry], by_id: Mapping[str, Entry]) -> Iterator[Mistake]:
    unknown = 0
    for entry in entries:
        for name in entry.todo.after:
            if name not in by_id:
                unknown += 1
                near = did_you_mean(name, by_id) if unknown <= _MOST_SUGGESTIONS else ""
                fix = near or "Give that id to a todo, a gate or a monitor"
                yield Mistake(f"{entry.place}.after", f'no todo has the id "{name}". {fix}')
            elif (monitor := by_id[name].todo.monitor) and monitor.mode is not MonitorMode.WAIT:
                problem = f'the monitor "{name}" has {monitor.mode}, so it does not finish'
                yield Mistake(f"{entry.place}.after", f"{problem}. Name a plain monitor")


def _cycles(by_id: Mapping[str, Entry]) -> Iterator[Mistake]:
    """A depth-first walk with its own stack. Cycles that share a todo are reported as one."""
    seen: set[str] = set()
    for start in by_id:
        if start in seen:
            continue
        seen.add(start)
        path = {start: iter(by_id[start].todo.after)}
        while path:
            last = next(reversed(path))
            name = next(path[last], None)
            if name is None:
                path.popitem()
            elif name in path:
                cycle = [path.popitem()[0]]
                while cycle[-1] != name:
                    cycle.append(path.popitem()[0])
                yield Mistake(f"{by_id[last].place}.after", _cycle_problem([last, *cycle[::-1]]))
            elif name in by_id and name not in seen:
                seen.add(name)
                path[name] = iter(by_id[name].todo.after)


def _cycle_problem(cycle: list[str]) -> str:
    if len(cycle) > _LONGEST_CYCLE_SHOWN:
        cycle = [*cycle[:4], f"({len(cycle) - 6:,} more)", *cycle[-2:]]
    return f"makes a cycle: {' -> '.join(cycle)}. Remove one link"
