"""Routes: what an envelope says should happen next."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from loopx.control_plane.quota.signature import budget_mistakes, signature_mistakes
from loopx.errors import Mistake
from loopx.model.action import Action, normal_action

SCHEMA_VERSION = "v2"

REPLAN_ACTIONS = frozenset(
    {"autonomous_replan", "autonomous_replan_required", "successor_replan_required"}
)
REPAIR_ACTIONS = frozenset(
    {"self_repair", "stall_repair", "projection_repair", "capability_repair", "workspace_repair"}
)
_WAIT_ACTIONS = frozenset(
    {
        Action.TERMINAL,
        Action.PAUSED,
        Action.GUARD_WAIT,
        Action.THROTTLED,
        Action.QUIET,
        Action.MONITOR_DUE,
        Action.MONITOR_QUIET,
    }
)
_FLAGS = ("quiet_noop_allowed", "user_action_required", "repair_required", "replan_required")


class LoopXTurnRoute(StrEnum):
    READY_FOR_HOST = "ready_for_host"
    REPAIR_REQUIRED = "repair_required"
    REPLAN_REQUIRED = "replan_required"
    USER_ACTION_REQUIRED = "user_action_required"
    WAIT = "wait"
    BLOCKED = "blocked"
    CONTRACT_ERROR = "contract_error"


def _typed_route(envelope: Mapping[str, Any]) -> LoopXTurnRoute:
    """Route an envelope. Its signature and budget may be absent, but not wrong."""
    if envelope_mistakes(envelope):
        return LoopXTurnRoute.CONTRACT_ERROR
    if not envelope["should_run"]:
        if envelope.get("user_action_required"):
            return LoopXTurnRoute.USER_ACTION_REQUIRED
        if envelope.get("quiet_noop_allowed"):
            return LoopXTurnRoute.WAIT
    gate_id = envelope["signature"]["gate_id"] if "signature" in envelope else ""
    return route_for(normal_action(envelope["action"]), envelope["should_run"], gate_id)


def route_for(action: str, should_run: bool, gate_id: str) -> LoopXTurnRoute:
    if should_run:
        if action in REPLAN_ACTIONS:
            return LoopXTurnRoute.REPLAN_REQUIRED
        if action in REPAIR_ACTIONS or action.endswith(("_repair", "_repair_required")):
            return LoopXTurnRoute.REPAIR_REQUIRED
        return LoopXTurnRoute.READY_FOR_HOST
    if gate_id == "provider":  # It names its own action, which may be any of ours.
        return LoopXTurnRoute.BLOCKED
    if action == Action.GATE:
        return LoopXTurnRoute.USER_ACTION_REQUIRED
    return LoopXTurnRoute.WAIT if action in _WAIT_ACTIONS else LoopXTurnRoute.BLOCKED


def envelope_mistakes(envelope: object) -> list[Mistake]:
    if not isinstance(envelope, Mapping):
        return [Mistake("envelope", "must be an object")]
    found = []
    if envelope.get("schema_version") != SCHEMA_VERSION:
        found.append(Mistake("schema_version", f'must be "{SCHEMA_VERSION}"'))
    action = envelope.get("action")
    if not isinstance(action, str) or not action.strip():
        found.append(Mistake("action", 'must be text, such as "run_now"'))
    flags = ("should_run", *(name for name in _FLAGS if name in envelope))
    wrong = (name for name in flags if not isinstance(envelope.get(name), bool))
    found.extend(Mistake(name, "must be true or false, with no quotes") for name in wrong)
    if "budget" in envelope:
        found.extend(budget_mistakes(envelope["budget"], envelope.get("should_run") is True))
    if "signature" in envelope:
        found.extend(signature_mistakes(envelope))
    return found
