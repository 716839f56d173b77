"""A turn's receipt, and the kind of result that a host's report amounts to."""

from msgspec import Struct

from loopx.errors import ContractError
from loopx.model.action import normal_action
from loopx.model.host import HostStatus
from loopx.model.turn import LoopXTurnResultKind

__all__ = ["LoopXTurnResultKind", "TurnReceipt", "_result_kind"]

_CLAIMS: dict[str, LoopXTurnResultKind] = {
    HostStatus.DONE: LoopXTurnResultKind.VALIDATED_COMPLETION,
    HostStatus.PROGRESS: LoopXTurnResultKind.VALIDATED_PROGRESS,
    HostStatus.WAIT: LoopXTurnResultKind.WAIT,
    HostStatus.LIMITED: LoopXTurnResultKind.WAIT,
    HostStatus.ASK: LoopXTurnResultKind.USER_ACTION_REQUIRED,
    HostStatus.REPAIR: LoopXTurnResultKind.REPAIR_REQUIRED,
    HostStatus.REPLAN: LoopXTurnResultKind.REPLAN_REQUIRED,
}
_KINDS = {kind.value: kind for kind in LoopXTurnResultKind}


class TurnReceipt(Struct, frozen=True):
    """Names one turn. It has a `result_kind` once the turn has settled."""

    turn_key: str
    selected_todo_id: str | None = None
    result_kind: LoopXTurnResultKind | None = None


def _result_kind(raw: object, *, checks_passed: bool = False) -> LoopXTurnResultKind:
    """Read a result kind's name, or a host's status. A claim needs its checks to have passed."""
    name = normal_action(raw) if isinstance(raw, str) else ""
    if name in _CLAIMS:
        claimed = _CLAIMS[name]
        refused = claimed.is_validated and not checks_passed
        return LoopXTurnResultKind.VALIDATION_FAILED if refused else claimed
    if name in _KINDS:
        return _KINDS[name]
    raise ContractError.at("result_kind", f"{raw!r} is unknown. Use one of {', '.join(_KINDS)}")
