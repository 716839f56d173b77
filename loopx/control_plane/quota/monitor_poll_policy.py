"""Which of the four modes a poll is in. No mode spends quota.

Each predicate takes a `should-run` decision and, if it is known, the monitor's todo dictionary.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from loopx.control_plane.todos.todo_summary import PROBES, Item, todo_item_is_due_monitor
from loopx.model.action import Action, normal_action

VALID_SLOT_SPEND_SOURCES = frozenset({"quota-monitor", "heartbeat", "controller", "adapter"})
DEFAULT_SOURCE = "quota-monitor"


class PollMode(StrEnum):
    DUE = "due"
    EXTERNAL = "external"
    BLOCKED_SUCCESSOR_WAIT = "blocked-successor-wait"
    QUIET = "quiet"


_UNCHANGED = {
    PollMode.DUE: "due_monitor_observed_without_material_transition",
    PollMode.EXTERNAL: "external_monitor_observed_without_material_transition",
    PollMode.BLOCKED_SUCCESSOR_WAIT: "blocked_successor_wait_without_material_transition",
    PollMode.QUIET: "monitor_quiet_until_material_transition",
}
_CHANGED = {
    PollMode.DUE: "due_monitor_material_transition",
    PollMode.EXTERNAL: "external_monitor_material_transition",
}


def allows_due_monitor_poll(
    decision: Mapping[str, Any], todo: Item | None = None, *, now: str | None = None
) -> bool:
    """Whether the monitor's schedule calls for this poll."""
    if todo is None:
        due = (decision.get("work_lane_contract") or {}).get("due_monitor_ids")
        action = normal_action(str(decision.get("effective_action")))
        return bool(due) or action == Action.MONITOR_DUE
    return todo_item_is_due_monitor(todo, now)


def allows_no_spend_external_monitor_poll(
    decision: Mapping[str, Any], todo: Item | None = None
) -> bool:
    """Whether the monitor has no probe, so that what it knows comes from outside."""
    if todo is None:
        return bool((decision.get("work_lane_contract") or {}).get("external_monitor_ids"))
    return not any(todo.get(name) for name in (*PROBES, "every", "cron", "next_due_at"))


def allows_blocked_successor_wait_poll(decision: Mapping[str, Any]) -> bool:
    """Whether the goal waits for another goal."""
    return any(blocker.get("cause") == "dependency" for blocker in decision.get("blockers") or ())


def select_poll_mode(
    decision: Mapping[str, Any], todo: Item | None = None, *, now: str | None = None
) -> PollMode:
    if allows_due_monitor_poll(decision, todo, now=now):
        return PollMode.DUE
    if allows_no_spend_external_monitor_poll(decision, todo):
        return PollMode.EXTERNAL
    if allows_blocked_successor_wait_poll(decision):
        return PollMode.BLOCKED_SUCCESSOR_WAIT
    return PollMode.QUIET


def monitor_mode(mode: PollMode, material_change: bool) -> str:
    if material_change:
        return _CHANGED.get(mode, "monitor_material_transition")
    return _UNCHANGED[mode]
