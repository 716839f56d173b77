"""The stall ladder: one repair turn, then one replan turn, then a person."""

from msgspec import Struct

from loopx.control_plane.quota.recent_runs import misses_in_a_row
from loopx.model.goal import OBJECTIVE, Goal, Ladder, Phase
from loopx.model.turn import LoopXTurnResultKind, StallStep

_REQUESTS = {
    LoopXTurnResultKind.REPAIR_REQUIRED: StallStep.REPAIR,
    LoopXTurnResultKind.REPLAN_REQUIRED: StallStep.REPLAN,
}


class StallLimits(Struct, frozen=True):
    misses: int = 3
    """Turns in a row with no validated outcome: the outcome floor."""
    turns: int = 10


class DeliveryGuard(Struct, frozen=True):
    """Whether ordinary work may go on, or something must be put right first."""

    stall_step: StallStep | None = None
    todo_id: str = OBJECTIVE
    projection_gap: bool = False

    @property
    def self_repair_allowed(self) -> bool:
        return self.stall_step is StallStep.REPAIR or (
            self.projection_gap and self.stall_step is None
        )

    @property
    def recovery_allowed(self) -> bool:
        return self.stall_step is not None or self.projection_gap

    @property
    def normal_delivery_allowed(self) -> bool:
        return not self.recovery_allowed


def apply_stall_repair_delivery_guard(goal: Goal, stalled: list[str]) -> DeliveryGuard:
    """Choose the repair or replan that comes first, among the `stalled` todos that could run."""
    gap = goal.state.phase is Phase.CLOSE_GAP and not goal.has_open_todos
    for stall_step in (StallStep.REPAIR, StallStep.REPLAN):
        for todo_id in stalled:
            if goal.state.ladders[todo_id].next is stall_step:
                return DeliveryGuard(stall_step, todo_id, gap)
    return DeliveryGuard(projection_gap=gap)


def climb(
    ladder: Ladder, kind: LoopXTurnResultKind, stall_step: StallStep | None, limits: StallLimits
) -> None:
    """Count one turn's result, and set the next step. `stall_step` is the step that it was."""
    ladder.runs += (kind,)
    ladder.next = None
    if stall_step is not None:
        ladder.tried += (stall_step,)
        if kind.is_validated:
            ladder.runs = ()
            return
    requested = _REQUESTS.get(kind)
    stalled = misses_in_a_row(ladder.runs) >= limits.misses or len(ladder.runs) >= limits.turns
    if stall_step is StallStep.REPLAN:
        ladder.next = StallStep.PERSON
    elif requested is not None and requested not in ladder.tried:
        ladder.next = requested
    elif stall_step is not None or stalled:
        untried = (
            step for step in (StallStep.REPAIR, StallStep.REPLAN) if step not in ladder.tried
        )
        ladder.next = next(untried, StallStep.PERSON)
