"""Reads the facts for one decision out of a status payload."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from loopx.control_plane.goals.cycles import find_cycles
from loopx.control_plane.quota import status_schema as schema
from loopx.control_plane.quota.decision import QuotaPlan
from loopx.errors import ContractError, Mistake
from loopx.model import units
from loopx.model.budget import Charge, Limits, Pool, Quota, Spend, Waiter
from loopx.model.fleet import Outside
from loopx.model.goal import Gate, Goal, GoalState, GoalStatus, Phase, TodoStatus, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import (
    GoalSpec,
    HostSpec,
    MetricSpec,
    MonitorMode,
    MonitorSpec,
    ReviewSpec,
    TodoKind,
)
from loopx.model.text import id_for_text, one_line

T = TypeVar("T")

_NOT_UNICODE = "has text that is not valid Unicode"


def _build_quota_plan_for_goal(status_payload: Mapping[str, Any], goal_id: str) -> QuotaPlan:
    """Read one goal's facts from a status. Raises ContractError, naming any faulty field."""
    status = _convert(status_payload, schema.StatusEntry, "")
    now = _millis(status.now) or int(time.time() * units.SECOND)
    if not isinstance(goal_id, str):
        raise _refusal("goal_id", "must be text")
    index = _index(status.goals)
    if goal_id not in index:
        return QuotaPlan(goal_id, None, now, source_hash="sha256:none")
    place = f"goals[{index[goal_id]}]"
    entry = _convert(status.goals[index[goal_id]], schema.GoalEntry, place)
    source_hash = entry.source_hash or _hash_of(entry, place)
    goal = _goal(entry, place, now)
    return QuotaPlan(goal_id, goal, now, _outside(status, index, entry), source_hash)


def _index(goals: object) -> dict[str, int]:
    if not isinstance(goals, list | tuple):
        raise _refusal("goals", "must be a list of goals")
    index: dict[str, int] = {}
    for position, goal in enumerate(goals):
        goal_id = goal.get("id") if isinstance(goal, dict) else None
        if not isinstance(goal_id, str):
            raise _refusal(f"goals[{position}].id", "each goal must be an object with an id")
        if index.setdefault(goal_id, position) != position:
            raise _refusal(f"goals[{position}].id", f'two goals have the id "{one_line(goal_id)}"')
    return index


def _goal(entry: schema.GoalEntry, place: str, now: units.Millis) -> Goal:
    given = entry.quota
    quota = Quota(
        **_limits(given, f"{place}.quota"),
        compute=given.compute,
        replies=_read(units.parse_count, given.replies, f"{place}.quota", "replies") or 0,
        pool=given.pool,
        provider=given.provider,
    )
    spec = GoalSpec(
        quota=quota,
        workspace=entry.workspace,
        accept=None if entry.accept == "human" else entry.accept,
        protect=entry.protect,
        after=entry.after,
        parallel=entry.parallel,
        land=entry.land,
        # A decision asks only whether the goal has these two.
        review=ReviewSpec(HostSpec()) if entry.review else None,
        metric=MetricSpec("", "lower") if entry.metric else None,
    )
    spent = _spend(entry.spent, f"{place}.spent")
    if entry.internal is not None:
        state = entry.internal.state
    else:
        planned = entry.todos or entry.monitors or entry.gates
        # With no word on when it was spent, all of it is taken to be within the window.
        charges = [Charge(now, spent.turns, spent.tokens, spent.micros)]
        state = GoalState(phase=Phase.ACCEPT if planned else Phase.PLAN, charges=charges)
    held = entry.status is GoalStatus.ACTIVE and given.state != "eligible"
    state.status, state.spent = GoalStatus.PAUSED if held else entry.status, spent
    goal = Goal(entry.id, spec, state)
    _add_todos(goal, entry, place)
    return goal


def _add_todos(goal: Goal, entry: schema.GoalEntry, place: str) -> None:
    todos = {todo_id: (todo, at) for todo_id, todo, at in _listed(entry, place)}
    open_ids = {todo_id for todo_id, (todo, _) in todos.items() if todo.status is TodoStatus.OPEN}
    for todo_id, (todo, at) in todos.items():
        if unknown := [other for other in todo.after if other not in todos]:
            raise _refusal(f"{at}.after", f'no todo has the id "{one_line(unknown[0])}"')
        if todo_id not in open_ids:
            continue
        after = todo.after if todo.waits_for is None else todo.waits_for
        waits = tuple([other for other in after if other in open_ids])
        priority = 2 if todo.priority == 2 else _priority(todo.priority, at)
        if todo.kind is TodoKind.GATE:
            goal.gates.append(
                Gate(todo_id, todo.cause, one_line(todo.text, 200), waits, todo.blocks)
            )
        elif todo.kind is TodoKind.MONITOR:
            goal.monitors.append(_monitor(todo_id, todo, priority, waits, at))
        else:
            goal.work.append(Work(todo_id, "", priority, waits, todo.needs, bool(todo.fallback)))
    _refuse_endless_waits(goal, place)
    order = {each: rank for rank, each in enumerate(entry.internal.order if entry.internal else ())}
    goal.work.sort(key=lambda work: (work.priority, order.get(work.id, len(order))))


def _listed(entry: schema.GoalEntry, place: str) -> Iterator[tuple[str, schema.TodoEntry, str]]:
    for name, kind in (("todos", None), ("monitors", TodoKind.MONITOR), ("gates", TodoKind.GATE)):
        for position, todo in enumerate(getattr(entry, name)):
            todo.kind = todo.kind or kind
            todo_id = todo.id or (id_for_text(todo.text) if todo.text else f"{name}-{position}")
            yield todo_id, todo, f"{place}.{name}[{position}]"


def _refuse_endless_waits(goal: Goal, place: str) -> None:
    links = {todo.id: todo.waits_for for todo in goal.open_todos() if todo.waits_for}
    if links and (cycles := find_cycles(links)):
        cycle = " → ".join(next(iter(cycles.values()))[:6])
        raise _refusal(f"{place}.todos", f"after: these wait for each other: {cycle}")
    watchers = {m.id for m in goal.monitors if m.spec.mode is not MonitorMode.WAIT}
    if watchers and (named := watchers.intersection(o for after in links.values() for o in after)):
        raise _refusal(f"{place}.todos", f"after: the monitor {min(named)} never succeeds")


def _monitor(
    todo_id: str, todo: schema.TodoEntry, priority: int, waits: tuple[str, ...], at: str
) -> Monitor:
    mode = MonitorMode.ON_CHANGE if todo.on_change else MonitorMode.WAIT
    every = _read(units.parse_duration, todo.every, at, "every")
    spec = MonitorSpec(
        MonitorMode.WATCH_ONLY if todo.watch_only else mode,
        todo.command,
        todo.url,
        todo.file,
        every,
    )
    interval = _read(units.parse_duration, todo.interval, at, "interval")
    monitor = Monitor(todo_id, spec, priority, waits, due_at=_millis(todo.next_due_at))
    monitor.interval = interval or every or units.MINUTE
    monitor.polls, monitor.errors, monitor.error = todo.polls, todo.errors, todo.error
    return monitor


def _outside(status: schema.StatusEntry, index: dict[str, int], entry: schema.GoalEntry) -> Outside:
    others: dict[str, schema.LinkEntry] = {}
    unread = list(entry.after)
    while unread:
        if (other := unread.pop()) in index and other not in others:
            place = f"goals[{index[other]}]"
            others[other] = _convert(status.goals[index[other]], schema.LinkEntry, place)
            unread.extend(others[other].after)
    links = {other: link.after for other, link in others.items() if not link.status.has_ended}
    pools = (
        _pool(p, f"pools[{n}]") for n, p in enumerate(status.pools) if p.name == entry.quota.pool
    )
    return Outside(
        pool=next(pools, None),
        dependencies={other: others[other].status for other in entry.after if other in others},
        cycle=find_cycles({**links, entry.id: entry.after}).get(entry.id, ()) if links else (),
        folder_holder=entry.folder_holder,
        workers=status.workers,
        obstacle=entry.obstacle,
    )


def _pool(entry: schema.PoolEntry, place: str) -> Pool:
    used, reserved = (
        _spend(entry.used, f"{place}.used"),
        _spend(entry.reserved, f"{place}.reserved"),
    )
    limits = Limits(**_limits(entry, place))
    waiter = None
    if (first := entry.first_in_line) is not None:
        wants = _spend(first.wants, f"{place}.first_in_line.wants")
        waiter = Waiter(first.goal_id, _millis(first.served_at) or 0, wants)
    renews_at = _millis(entry.renews_at)
    return Pool(entry.name, limits, used, reserved, renews_at=renews_at, first_in_line=waiter)


def _limits(entry: schema.LimitsEntry, place: str) -> dict[str, Any]:
    window = None if entry.window == "total" else entry.window
    if (span := _read(units.parse_duration, window, place, "window")) == 0:
        raise _refusal(f"{place}.window", 'must be longer than 0, or "total"')
    return {
        "window": span,
        "turns": _read(units.parse_count, entry.turns, place, "turns"),
        "tokens": _read(units.parse_count, entry.tokens, place, "tokens"),
        "micros": _read(units.parse_usd, entry.usd, place, "usd"),
        "turn_tokens": _read(units.parse_count, entry.turn_tokens, place, "turn_tokens"),
        "turn_micros": _read(units.parse_usd, entry.turn_usd, place, "turn_usd"),
    }


def _spend(entry: schema.SpendEntry, place: str) -> Spend:
    return Spend(
        _read(units.parse_count, entry.turns or None, place, "turns") or 0,
        _read(units.parse_count, entry.tokens or None, place, "tokens") or 0,
        _read(units.parse_usd, entry.usd or None, place, "usd") or 0,
    )


def _priority(value: object, place: str) -> int:
    return _read(units.parse_priority, value, place, "priority") or 0


def _read(parse: Callable[[object], int], value: object, place: str, field: str) -> int | None:
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise _refusal(f"{place}.{field}", str(error)) from None


def _convert(value: object, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise _refusal(f"{place}{path.rstrip('`')}".lstrip("."), problem) from None
    except UnicodeEncodeError:
        raise _refusal(place, _NOT_UNICODE) from None


def _hash_of(entry: schema.GoalEntry, place: str) -> str:
    try:
        return f"sha256:{hashlib.sha256(msgspec.json.encode(entry)).hexdigest()}"
    except UnicodeEncodeError:
        raise _refusal(place, _NOT_UNICODE) from None


def _millis(moment: datetime | None) -> units.Millis | None:
    return None if moment is None else round(moment.timestamp() * units.SECOND)


def _refusal(field: str, problem: str) -> Exception:
    return ContractError.of([Mistake(field, problem)], "status payload")
