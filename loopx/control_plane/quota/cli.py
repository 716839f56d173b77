"""What `loopx quota should-run` prints for a decision."""

from collections.abc import Collection
from typing import Any

from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.quota.trace import is_tracing
from loopx.control_plane.quota.turn_envelope import build_turn_envelope, decide_loop_disposition
from loopx.control_plane.turn_driver.transaction import TurnReceipt
from loopx.errors import BadInput

DETAILS = ("scheduler",)


def should_run_document(decision: Decision, include_detail: Collection[str] = ()) -> dict[str, Any]:
    if unknown := [name for name in include_detail if name not in DETAILS]:
        raise BadInput.at("include_detail", f'"{unknown[0]}" is unknown. Use {", ".join(DETAILS)}')
    payload = _build_quota_should_run_payload(decision, "scheduler" in include_detail)
    if is_tracing():  # Show what a claim would make of it.
        receipt = TurnReceipt("dry-run")
        decide_loop_disposition(receipt, build_turn_envelope(payload, receipt.turn_key))
    return payload
