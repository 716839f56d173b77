"""The envelope that carries a decision to its turn, and what the loop does with it."""

from collections.abc import Mapping
from typing import Any

from loopx.control_plane.quota.effect_program import (
    QuotaDecision,
    interpret_quota_should_run_packet,
)
from loopx.control_plane.quota.signature import quota_action_signature_document
from loopx.control_plane.quota.trace import trace
from loopx.control_plane.turn_driver.driver import (
    SCHEMA_VERSION,
    LoopXTurnRoute,
    _typed_route,
    envelope_mistakes,
    route_for,
)
from loopx.control_plane.turn_driver.transaction import TurnReceipt
from loopx.errors import ContractError
from loopx.model.action import Action

__all__ = ["build_turn_envelope", "decide_loop_disposition", "quota_action_signature_document"]


_DISPOSITIONS = {
    LoopXTurnRoute.READY_FOR_HOST: "run",
    LoopXTurnRoute.REPAIR_REQUIRED: "repair",
    LoopXTurnRoute.REPLAN_REQUIRED: "replan",
    LoopXTurnRoute.USER_ACTION_REQUIRED: "ask",
    LoopXTurnRoute.WAIT: "wait",
    LoopXTurnRoute.BLOCKED: "blocked",
}


def build_turn_envelope(
    quota_decision: QuotaDecision | Mapping[str, Any],
    turn_key: str,
    selected_todo_id: str | None = None,
) -> dict[str, Any]:
    """Sign a decision for one turn. With no `selected_todo_id`, the decision's own is used."""
    if not isinstance(quota_decision, QuotaDecision):
        quota_decision = interpret_quota_should_run_packet(quota_decision)
    if not isinstance(turn_key, str) or not turn_key:
        raise ContractError.at("turn_key", "must be text: the key of the turn's receipt")
    if not isinstance(selected_todo_id, str | None):
        raise ContractError.at("selected_todo_id", "must be text or None")
    action, should_run = quota_decision.effective_action, quota_decision.should_run
    signed = quota_decision.signature
    route = route_for(action, should_run, signed["gate_id"])
    envelope = {
        "schema_version": SCHEMA_VERSION,
        "action": action,
        "effective_action": action,
        "should_run": should_run,
        "turn_key": turn_key,
        "selected_todo_id": selected_todo_id or quota_decision.selected_todo_id,
        "budget": dict(quota_decision.budget or {"turns": int(should_run)}),
        "quiet_noop_allowed": route is LoopXTurnRoute.WAIT,
        "user_action_required": route is LoopXTurnRoute.USER_ACTION_REQUIRED,
        "repair_required": route is LoopXTurnRoute.REPAIR_REQUIRED,
        "replan_required": route is LoopXTurnRoute.REPLAN_REQUIRED,
    }
    signature = quota_action_signature_document(envelope, signed["source_hash"], signed["gate_id"])
    return {**envelope, "signature": signature}


def decide_loop_disposition(
    turn_receipt: TurnReceipt, quota_decision: Mapping[str, Any], ledger_hash: str | None = None
) -> dict[str, Any]:
    """Say whether this envelope lets this turn spend quota, and why.

    `quota_decision` is the envelope. `ledger_hash` is the goal's `source_hash` as it is now.
    """
    if not isinstance(turn_receipt, TurnReceipt):
        raise ContractError.at("turn_receipt", "must be a TurnReceipt")
    disposition = _disposition(turn_receipt, quota_decision, ledger_hash)
    trace("decide_loop_disposition: turn %s: %s", turn_receipt.turn_key, disposition)
    return disposition


def _disposition(
    receipt: TurnReceipt, envelope: Mapping[str, Any], ledger_hash: str | None
) -> dict[str, Any]:
    route = _typed_route(envelope)
    if route is LoopXTurnRoute.CONTRACT_ERROR:
        return _refusal("contract_error", str(ContractError.of(envelope_mistakes(envelope))))
    for name in ("signature", "budget"):
        if name not in envelope:
            return _refusal("contract_error", f"{name}: is missing. Use build_turn_envelope")
    if envelope.get("turn_key") != receipt.turn_key:
        return _refusal("contract_error", "turn_key: differs from the receipt's")
    if receipt.selected_todo_id not in (None, envelope.get("selected_todo_id")):
        return _refusal("contract_error", "selected_todo_id: differs from the receipt's")
    if receipt.result_kind is not None:
        return _refusal("settled", "turn_key: this turn has settled, and never runs again")
    if ledger_hash not in (None, envelope["signature"]["source_hash"]):
        return _refusal("stale", "signature.source_hash: is stale, as the goal has changed since")
    ended = route is LoopXTurnRoute.WAIT and envelope["action"] == Action.TERMINAL
    return {
        "disposition": "terminate" if ended else _DISPOSITIONS[route],
        "route": route.value,
        "spends_quota": envelope["should_run"],
        "reason": f"the envelope is sound, and its action is {envelope['action']}",
    }


def _refusal(disposition: str, reason: str) -> dict[str, Any]:
    route = LoopXTurnRoute.CONTRACT_ERROR.value
    return {"disposition": disposition, "route": route, "spends_quota": False, "reason": reason}
