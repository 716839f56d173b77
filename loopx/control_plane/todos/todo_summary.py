"""The monitor lane, read from todo dictionaries: those of `goal show`, or of a goal file."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

from loopx.errors import ContractError
from loopx.model.spec import TodoKind

Item: TypeAlias = Mapping[str, Any]

PROBES = ("command", "url", "file")
_SCHEDULES = ("every", "cron", "next_due_at")


def todo_item_is_monitor(item: Item) -> bool:
    """Whether it is a monitor: by its `kind` or, in a goal file, by its fields."""
    if item.get("kind"):
        return bool(item["kind"] == TodoKind.MONITOR)
    return any(item.get(name) for name in (*PROBES, *_SCHEDULES, "on_change", "watch_only"))


def todo_item_is_due_monitor(item: Item, now: datetime | str | None = None) -> bool:
    """Whether its poll is due. One that has an interval and no schedule yet is due at once."""
    if not _is_open_monitor(item) or item.get("waits_for", item.get("after")):
        return False
    moment = _moment(now, "now") or datetime.now(UTC)
    expires_at = _moment(item.get("expires_at"), "expires_at")
    if expires_at is not None and expires_at <= moment:
        return False
    due_at = _moment(item.get("next_due_at"), "next_due_at")
    return bool(item.get("every")) if due_at is None else due_at <= moment


def todo_item_missing_monitor_schedule(item: Item) -> bool:
    """Whether it is an open monitor with no interval, cron line or next poll."""
    return _is_open_monitor(item) and not any(item.get(name) for name in _SCHEDULES)


def todo_item_is_watch_only_monitor(item: Item) -> bool:
    return todo_item_is_monitor(item) and item.get("watch_only") is True


def todo_items(goal: Item) -> list[Item]:
    """Each todo of a goal once, with its `kind`, whichever list it is in."""
    items: dict[object, Item] = {}
    for name, kind in (("todos", "work"), ("monitors", "monitor"), ("gates", "gate")):
        for position, entry in enumerate(goal.get(name) or ()):
            item = entry if isinstance(entry, Mapping) else {"text": entry}
            guessed = "monitor" if todo_item_is_monitor(item) else kind
            items.setdefault(item.get("id") or (name, position), {"kind": guessed, **item})
    return list(items.values())


def build_todo_summary(goal: Item, now: datetime | str | None = None) -> dict[str, Any]:
    """Counts, and the ids of the monitors that deserve a look.

    A monitor is claimed while a running turn works on the todo that its change added.
    """
    items = todo_items(goal)
    still_open = [item for item in items if item.get("status", "open") == "open"]
    monitors = [item for item in still_open if todo_item_is_monitor(item)]
    running = (goal.get("running") or {}).get("todo_id")
    authors = {item.get("added_by") for item in still_open if running and item.get("id") == running}
    return {
        "total": len(items),
        "open": len(still_open),
        "open_monitors": [_name(m) for m in monitors],
        "due_monitors": [_name(m) for m in monitors if todo_item_is_due_monitor(m, now)],
        "claimed_monitors": [_name(m) for m in monitors if f"monitor {_name(m)}" in authors],
        "watch_only_monitors": [_name(m) for m in monitors if todo_item_is_watch_only_monitor(m)],
        "monitors_without_schedule": [
            _name(m) for m in monitors if todo_item_missing_monitor_schedule(m)
        ],
    }


def _is_open_monitor(item: Item) -> bool:
    return todo_item_is_monitor(item) and item.get("status", "open") == "open"


def _name(item: Item) -> object:
    return next((item[field] for field in ("id", "text", *PROBES) if item.get(field)), None)


def _moment(value: object, field: str) -> datetime | None:
    if value is None:
        return None
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        raise ContractError.at(field, 'must be a time such as "2030-01-31T09:00:00Z"') from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
