"""Remedies: what a person can do about a blocker, as a command and as an action of the client."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from loopx.model.units import LARGEST, format_usd, usd


class Remedy(Struct, frozen=True):
    command: str
    """Lifts the blocker now or, if it has no `action`, shows what to do."""
    action: str | None = None
    """The method of `Client` that does the same."""
    arguments: dict[str, Any] = {}


START_A_WORKER = Remedy("celery -A loopx worker")


def on_goal(action: str, goal_id: str) -> Remedy:
    """Make the remedy that pauses, resumes, retries or removes a goal."""
    return Remedy(f"loopx goal {action} {goal_id}", action, {"goal_id": goal_id})


def approve(goal_id: str, gate_id: str, *, needs_answer: bool) -> Remedy:
    note = ' --note "Your answer"' if needs_answer else ""
    arguments = {"goal_id": goal_id, "gate_id": gate_id}
    return Remedy(f"loopx gate approve {goal_id} {gate_id}{note}", "approve", arguments)


def complete_todo(goal_id: str, todo_id: str) -> Remedy:
    arguments = {"goal_id": goal_id, "todo_id": todo_id}
    return Remedy(f"loopx todo done {goal_id} {todo_id}", "complete_todo", arguments)


def set_quota(goal_id: str, limits: Mapping[str, int], compute: float = 1.0) -> Remedy:
    """Make the remedy that gives a goal these limits, once `compute` has scaled them."""
    unscaled = {name: math.ceil(min(limit / compute, LARGEST)) for name, limit in limits.items()}
    return _set_limits(f"loopx quota set {goal_id}", "set_quota", {"goal_id": goal_id}, unscaled)


def set_pool(name: str, limits: Mapping[str, int]) -> Remedy:
    capped = {field: min(limit, LARGEST) for field, limit in limits.items()}
    return _set_limits(f"loopx pool set {name}", "set_pool", {"name": name}, capped)


def _set_limits(
    command: str, action: str, arguments: dict[str, Any], limits: Mapping[str, int]
) -> Remedy:
    for field, limit in limits.items():
        name = field.replace("micros", "usd")
        is_money = name != field
        arguments[name] = usd(limit) if is_money else limit
        typed = format_usd(limit).lstrip("$").replace(",", "") if is_money else limit
        command += f" --{name.replace('_', '-')} {typed}"
    return Remedy(command, action, arguments)
