"""The record of one poll, as JSON and as Markdown."""

import time
from collections.abc import Mapping
from typing import Any

from loopx.control_plane.quota.monitor_poll_policy import (
    DEFAULT_SOURCE,
    VALID_SLOT_SPEND_SOURCES,
    monitor_mode,
    select_poll_mode,
)
from loopx.control_plane.todos.todo_summary import Item
from loopx.errors import BadInput
from loopx.model.text import fenced, one_line, printable
from loopx.model.units import SECOND, format_time

_DECIDED = ("decision", "should_run", "state", "effective_action", "reason")
_LISTED = ("source", "todo_id", "target_key", "result_hash", "turn_instance_id", "follow_up")


def require_source(source: object) -> str:
    if not isinstance(source, str) or source not in VALID_SLOT_SPEND_SOURCES:
        choices = ", ".join(sorted(VALID_SLOT_SPEND_SOURCES))
        raise BadInput.at("source", f'"{one_line(str(source))}" is unknown. Use one of {choices}')
    return source


def build_quota_monitor_target(
    before: Mapping[str, Any],
    *,
    todo_id: str | None = None,
    target_key: str | None = None,
    todo: Item | None = None,
) -> dict[str, Any]:
    """What is being observed: a monitor's probe, a monitor fed from outside, or the whole goal."""
    goal_id, todo_id = before.get("goal_id"), todo_id or (todo or {}).get("id")
    probe = next((name for name in ("command", "url", "file") if todo and todo.get(name)), None)
    return {
        "goal_id": goal_id,
        "todo_id": todo_id,
        "target_key": target_key or todo_id or goal_id,
        "kind": probe or ("external" if todo else "monitor" if todo_id else "goal"),
    }


def build_quota_monitor_poll_event(
    before: Mapping[str, Any],
    *,
    source: str = DEFAULT_SOURCE,
    todo_id: str | None = None,
    target_key: str | None = None,
    result_hash: str | None = None,
    material_change: bool = False,
    next_agent_todo: str | None = None,
    reason_summary: str | None = None,
    turn_instance_id: str | None = None,
    follow_up: str | None = None,
    todo: Item | None = None,
    generated_at: str | None = None,
) -> dict[str, Any]:
    """Build a poll's event from the decision `before`. `follow_up` is the todo that it added."""
    given = {
        "todo_id": todo_id,
        "target_key": target_key,
        "result_hash": result_hash,
        "next_agent_todo": next_agent_todo,
        "reason_summary": reason_summary,
        "turn_instance_id": turn_instance_id,
    }
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise BadInput.at(name, "must be text")
    if not isinstance(material_change, bool):
        raise BadInput.at("material_change", "must be true or false")
    now = generated_at or format_time(int(time.time() * SECOND))
    mode = select_poll_mode(before, todo, now=now)
    target = build_quota_monitor_target(before, todo_id=todo_id, target_key=target_key, todo=todo)
    outcome = "a material change" if material_change else "no material change"
    return {
        "kind": "quota_monitor_poll",
        "goal_id": before.get("goal_id"),
        "generated_at": now,
        "turn_instance_id": turn_instance_id,
        "monitor_event": {
            **given,
            "source": require_source(source),
            "mode": mode.value,
            "monitor_mode": monitor_mode(mode, material_change),
            "monitor_target": target,
            "todo_id": target["todo_id"],
            "target_key": target["target_key"],
            "material_change": material_change,
            "reason_summary": reason_summary or f"the poll saw {outcome}",
            "follow_up": follow_up,
            "spends_quota": False,
            "before": {name: before[name] for name in _DECIDED if name in before},
        },
    }


def render_monitor_poll_markdown(event: Mapping[str, Any]) -> str:
    """Write a poll's event as Markdown, with whatever came from outside in a code block."""
    poll = event["monitor_event"]
    facts = {"goal_id": event["goal_id"], "at": event["generated_at"]}
    facts |= {name: poll[name] for name in _LISTED if poll[name]}
    sections = {
        f"# Monitor poll: `{poll['monitor_mode']}`": "\n".join(
            f"{name}: {one_line(str(value), 300)}" for name, value in facts.items()
        ),
        "## Observation": poll["reason_summary"],
        "## Next todo": poll["next_agent_todo"],
    }
    parts = (f"{title}\n\n{fenced(printable(text))}\n" for title, text in sections.items() if text)
    return "\n".join(parts)
