"""Reads a should-run packet, from the command's JSON or from a provider."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from loopx.control_plane.quota.signature import budget_mistakes
from loopx.control_plane.quota.trace import trace
from loopx.errors import ContractError, Mistake
from loopx.model.action import normal_action


class QuotaDecision(Struct, frozen=True):
    should_run: bool
    effective_action: str
    signature: dict[str, Any]
    reason: str = ""
    goal_id: str | None = None
    selected_todo_id: str | None = None
    budget: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if mistakes := _mistakes(asdict(self)):
            raise ContractError.of(mistakes, "quota decision")


def interpret_quota_should_run_packet(packet: Mapping[str, Any]) -> QuotaDecision:
    """Parse a packet. Raises ContractError, naming each field that is missing or mistyped."""
    if mistakes := _mistakes(packet):
        trace("interpret_quota_should_run_packet: refused: %s", mistakes)
        raise ContractError.of(mistakes, "quota packet")
    decision = QuotaDecision(
        should_run=packet["should_run"],
        effective_action=normal_action(packet["effective_action"]),
        signature=dict(packet["signature"]),
        reason=packet.get("reason") or "",
        goal_id=packet.get("goal_id"),
        selected_todo_id=packet.get("selected_todo_id"),
        budget=packet.get("budget"),
    )
    trace("interpret_quota_should_run_packet: %s", decision)
    return decision


def _mistakes(packet: object) -> list[Mistake]:
    if not isinstance(packet, Mapping):
        return [Mistake("", "must be an object with should_run, effective_action and signature")]
    found = []
    if not isinstance(packet.get("should_run"), bool):
        found.append(Mistake("should_run", "must be true or false, with no quotes"))
    if not _is_text(packet.get("effective_action")):
        found.append(Mistake("effective_action", 'must be text, such as "run_now"'))
    signature = packet.get("signature")
    if not isinstance(signature, Mapping):
        found.append(Mistake("signature", "must be an object with source_hash and gate_id"))
    else:
        missing = (name for name in ("source_hash", "gate_id") if not _is_text(signature.get(name)))
        found.extend(Mistake(f"signature.{name}", "must be text") for name in missing)
    for name in ("reason", "goal_id", "selected_todo_id"):
        if not isinstance(packet.get(name), str | None):
            found.append(Mistake(name, "must be text or null"))
    if packet.get("budget") is not None:
        found.extend(budget_mistakes(packet["budget"], packet.get("should_run") is True))
    return found


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
