"""The stall ladder: one repair turn, then one replan turn, then a person."""

from msgspec import Struct

from loopx.control_plane.quota.recent_runs import misses_in_a_row
from loopx.model.goal import OBJECTIVE, Goal, Ladder, Phase
from loopx.model.turn import LoopXTurnResultKind, Rung

_REQUESTS = {
    LoopXTurnResultKind.REPAIR_REQUIRED: Rung.REPAIR,
    LoopXTurnResultKind.REPLAN_REQUIRED: Rung.REPLAN,
}


class StallLimits(Struct, frozen=True):
    misses: int = 3
    """Turns in a row with no validated outcome: the outcome floor."""
    turns: int = 10


class DeliveryGuard(Struct, frozen=True):
    """Whether ordinary work may go on, or something must be put right first."""

    rung: Rung | None = None
    todo_id: str = OBJECTIVE
    projection_gap: bool = False

    @property
    def self_repair_allowed(self) -> bool:
        return self.rung is Rung.REPAIR or (self.projection_gap and self.rung is None)

    @property
    def recovery_allowed(self) -> bool:
        return self.rung is not None or self.projection_gap

    @property
    def normal_delivery_allowed(self) -> bool:
        return not self.recovery_allowed


def apply_stall_repair_delivery_guard(goal: Goal, stalled: list[str]) -> DeliveryGuard:
    """`stalled` has the todos, OBJECTIVE among them, that are on a rung and could run now."""
    gap = goal.state.phase is Phase.CLOSE_GAP and not goal.has_open_todos
    for rung in (Rung.REPAIR, Rung.REPLAN):
        for todo_id in stalled:
            if goal.state.ladders[todo_id].next is rung:
                return DeliveryGuard(rung, todo_id, gap)
    return DeliveryGuard(projection_gap=gap)


def climb(
    ladder: Ladder, kind: LoopXTurnResultKind, rung: Rung | None, limits: StallLimits
) -> None:
    """Count one turn's result. `rung` is the kind of turn that it was."""
    ladder.runs += (kind,)
    ladder.next = None
    if rung is not None:
        ladder.tried += (rung,)
        if kind.is_validated:
            ladder.runs = ()
            return
    requested = _REQUESTS.get(kind)
    stalled = misses_in_a_row(ladder.runs) >= limits.misses or len(ladder.runs) >= limits.turns
    if rung is Rung.REPLAN:
        ladder.next = Rung.PERSON
    elif requested is not None and requested not in ladder.tried:
        ladder.next = requested
    elif rung is not None or stalled:
        untried = (step for step in (Rung.REPAIR, Rung.REPLAN) if step not in ladder.tried)
        ladder.next = next(untried, Rung.PERSON)
