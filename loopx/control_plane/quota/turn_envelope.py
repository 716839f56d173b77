"""The envelope that carries a decision to its turn, and what the loop does with it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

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


class Disposition(Struct, frozen=True):
    """What the loop does with an envelope."""

    disposition: str
    route: LoopXTurnRoute
    spends_quota: bool
    reason: str


class Envelope(Struct, frozen=True):
    """A decision, bound to one turn and to the state of the goal that it was made on."""

    turn_key: str
    todo_id: str | None
    action: str
    should_run: bool
    route: LoopXTurnRoute
    source_hash: str
    gate_id: str
    budget: Mapping[str, Any]

    def dispose(self, receipt: TurnReceipt, ledger_hash: str | None) -> Disposition:
        """Say whether this envelope lets that turn go ahead, on the goal as it is now."""
        if self.turn_key != receipt.turn_key:
            return _refusal("contract_error", "turn_key: differs from the receipt's")
        if receipt.selected_todo_id not in (None, self.todo_id):
            return _refusal("contract_error", "selected_todo_id: differs from the receipt's")
        if receipt.result_kind is not None:
            return _refusal("settled", "turn_key: this turn has settled, and never runs again")
        if ledger_hash not in (None, self.source_hash):
            return _refusal(
                "stale", "signature.source_hash: is stale, as the goal has changed since"
            )
        ended = self.route is LoopXTurnRoute.WAIT and self.action == Action.TERMINAL
        reason = f"the envelope is sound, and its action is {self.action}"
        name = "terminate" if ended else _DISPOSITIONS[self.route]
        return Disposition(name, self.route, self.should_run, reason)

    def document(self) -> dict[str, Any]:
        """Write it as signed JSON, for use outside this process."""
        fields = {
            "schema_version": SCHEMA_VERSION,
            "action": self.action,
            "effective_action": self.action,
            "should_run": self.should_run,
            "turn_key": self.turn_key,
            "selected_todo_id": self.todo_id,
            "budget": dict(self.budget),
            "quiet_noop_allowed": self.route is LoopXTurnRoute.WAIT,
            "user_action_required": self.route is LoopXTurnRoute.USER_ACTION_REQUIRED,
            "repair_required": self.route is LoopXTurnRoute.REPAIR_REQUIRED,
            "replan_required": self.route is LoopXTurnRoute.REPLAN_REQUIRED,
        }
        signature = quota_action_signature_document(fields, self.source_hash, self.gate_id)
        return {**fields, "signature": signature}


def build_turn_envelope(
    quota_decision: QuotaDecision | Mapping[str, Any],
    turn_key: str,
    selected_todo_id: str | None = None,
) -> dict[str, Any]:
    """Sign a decision for one turn. With no `selected_todo_id`, the decision's own is used."""
    packet = quota_decision
    if not isinstance(packet, QuotaDecision):
        packet = interpret_quota_should_run_packet(packet)
    if not isinstance(turn_key, str) or not turn_key:
        raise ContractError.at("turn_key", "must be text: the key of the turn's receipt")
    if not isinstance(selected_todo_id, str | None):
        raise ContractError.at("selected_todo_id", "must be text or None")
    action, should_run, signed = packet.effective_action, packet.should_run, packet.signature
    return Envelope(
        turn_key,
        selected_todo_id or packet.selected_todo_id,
        action,
        should_run,
        route_for(action, should_run, signed["gate_id"]),
        signed["source_hash"],
        signed["gate_id"],
        packet.budget or {"turns": int(should_run)},
    ).document()


def decide_loop_disposition(
    turn_receipt: TurnReceipt, quota_decision: Mapping[str, Any], ledger_hash: str | None = None
) -> dict[str, Any]:
    """Say whether this envelope lets this turn spend quota, and why.

    `quota_decision` is the envelope. `ledger_hash` is the goal's `source_hash` as it is now.
    """
    if not isinstance(turn_receipt, TurnReceipt):
        raise ContractError.at("turn_receipt", "must be a TurnReceipt")
    read = _read(quota_decision)
    found = read.dispose(turn_receipt, ledger_hash) if isinstance(read, Envelope) else read
    return traced(turn_receipt, found)


def traced(receipt: TurnReceipt, disposition: Disposition) -> dict[str, Any]:
    """Write a disposition as JSON, and to the debug log."""
    document: dict[str, Any] = msgspec.to_builtins(disposition)
    trace("decide_loop_disposition: turn %s: %s", receipt.turn_key, document)
    return document


def _read(given: Mapping[str, Any]) -> Envelope | Disposition:
    if (route := _typed_route(given)) is LoopXTurnRoute.CONTRACT_ERROR:
        return _refusal("contract_error", str(ContractError.of(envelope_mistakes(given))))
    for name in ("signature", "budget"):
        if name not in given:
            return _refusal("contract_error", f"{name}: is missing. Use build_turn_envelope")
    return Envelope(
        given.get("turn_key", ""),
        given.get("selected_todo_id"),
        given["action"],
        given["should_run"],
        route,
        given["signature"]["source_hash"],
        given["signature"]["gate_id"],
        given["budget"],
    )


def _refusal(disposition: str, reason: str) -> Disposition:
    return Disposition(disposition, LoopXTurnRoute.CONTRACT_ERROR, False, reason)
