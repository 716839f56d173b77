"""An envelope's signature and budget.

The signature shows staleness and damage. It has no secret, so it does not stop someone who can
write to Redis.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from loopx.control_plane.quota.trace import trace
from loopx.errors import ContractError, Mistake

_canonical = msgspec.json.Encoder(order="sorted")


def quota_action_signature_document(
    envelope: Mapping[str, Any], source_hash: str, gate_id: str
) -> dict[str, str]:
    """Bind an envelope's fields to the state of the ledger that they were decided on."""
    try:
        digest = _digest(envelope, source_hash, gate_id)
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError.at("envelope", f"is not plain JSON: {error}") from None
    signature = {"source_hash": source_hash, "gate_id": gate_id, "digest": digest}
    trace("quota_action_signature_document: %s", signature)
    return signature


def signature_mistakes(envelope: Mapping[str, Any]) -> list[Mistake]:
    signature = envelope["signature"]
    names = ("source_hash", "gate_id", "digest")
    if not isinstance(signature, Mapping):
        return [Mistake("signature", f"must be an object with {', '.join(names)}")]
    if missing := [name for name in names if not isinstance(signature.get(name), str)]:
        return [Mistake(f"signature.{name}", "must be text") for name in missing]
    try:
        expected = _digest(envelope, signature["source_hash"], signature["gate_id"])
    except (TypeError, ValueError, RecursionError):
        return [Mistake("signature.digest", "cannot be checked: the envelope is not plain JSON")]
    if signature["digest"] != expected:
        return [Mistake("signature.digest", "does not match: the envelope changed after signing")]
    return []


def budget_mistakes(budget: object, should_run: bool) -> list[Mistake]:
    if not isinstance(budget, Mapping):
        return [Mistake("budget", "must be an object with turns, tokens and usd")]
    found = []
    for name, value in budget.items():
        if name not in ("turns", "tokens", "usd"):
            found.append(Mistake(f"budget.{name}", "is unknown. Use turns, tokens and usd"))
        elif value is not None and not _is_amount(value):
            found.append(Mistake(f"budget.{name}", "must be a finite number, 0 or more"))
    if not found and should_run and (budget.get("turns") or 0) < 1:
        found.append(Mistake("budget.turns", "must be at least 1 for a turn to run"))
    return found


def _is_amount(value: object) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | float) and 0 <= value < math.inf


def _digest(envelope: Mapping[str, Any], source_hash: str, gate_id: str) -> str:
    fields = {name: value for name, value in envelope.items() if name != "signature"}
    signed = _canonical.encode([fields, source_hash, gate_id])
    return f"sha256:{hashlib.sha256(signed).hexdigest()}"
