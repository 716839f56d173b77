"""Gathers what a decision needs, and picks the turn that the goal wants."""

from collections.abc import Iterable
from dataclasses import dataclass

from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import QuotaPlan, WorkLane
from loopx.control_plane.quota.stall_repair import DeliveryGuard
from loopx.model.action import Action
from loopx.model.budget import Allowance, Pool
from loopx.model.fleet import Outside
from loopx.model.goal import OBJECTIVE, Goal, Phase, Work
from loopx.model.turn import StallStep
from loopx.model.units import Millis

ELIGIBLE = "quota eligible and no blockers"


@dataclass(slots=True)
class _QuotaDecisionPreparation:
    goal: Goal
    now: Millis
    around: Outside | None
    pool: Pool | None
    caps: Allowance
    next_work: Work | None
    stalled: list[str]
    wanted: WorkLane | None = None

    def is_served(self, work: Work) -> bool:
        return _is_served(work, self.around)


def _prepare_quota_should_run_item(plan: QuotaPlan, goal: Goal) -> _QuotaDecisionPreparation:
    around = plan.around
    pool = around.pool if around else None
    return _QuotaDecisionPreparation(
        goal=goal,
        now=plan.now,
        around=around,
        pool=pool,
        caps=budget.turn_caps(goal.spec.quota, pool),
        next_work=_pass_capability_gate(goal.work, around),
        stalled=[
            todo_id
            for todo_id, ladder in goal.state.ladders.items()
            if ladder.next is not None and _can_run(goal, todo_id, around)
        ],
    )


def build_quota_work_lane_contract(
    prepared: _QuotaDecisionPreparation, guard: DeliveryGuard
) -> WorkLane | None:
    """Repair goes before replanning, and both before ordinary work."""
    goal = prepared.goal
    if goal.state.turn is not None or goal.state.writeback is not None:
        return None
    if guard.stall_step is not None:
        subject = guard.todo_id or "the objective"
        action = Action.STALL_REPAIR if guard.stall_step is StallStep.REPAIR else Action.REPLAN
        reason = f"work on {subject} has stalled; one {guard.stall_step} turn comes next"
        return _lane(prepared, action, reason, goal.find_work(guard.todo_id), guard.stall_step)
    if guard.projection_gap:
        return WorkLane(Action.PROJECTION_REPAIR, "nothing is left open, but accept fails")
    if prepared.next_work is not None:
        return _lane(prepared, Action.RUN, ELIGIBLE, prepared.next_work)
    if goal.has_open_todos or goal.state.phase is Phase.ACCEPT:
        return None
    if goal.state.phase is Phase.PLAN:
        return WorkLane(Action.REPLAN, "the goal has no plan yet")
    return WorkLane(Action.RUN, ELIGIBLE)


def _lane(
    prepared: _QuotaDecisionPreparation,
    action: Action,
    reason: str,
    work: Work | None,
    stall_step: StallStep | None = None,
) -> WorkLane:
    if work is None:
        return WorkLane(action, reason, stall_step=stall_step)
    if prepared.is_served(work):
        return WorkLane(action, reason, work.id, stall_step, needs=work.needs)
    return WorkLane(action, reason, work.id, stall_step, uses_fallback=True)


def _pass_capability_gate(candidates: Iterable[Work], around: Outside | None) -> Work | None:
    """The first todo that a live worker can take; failing that, the first with a fallback."""
    fallback = None
    for work in candidates:
        if work.waits_for:
            continue
        if _is_served(work, around):
            return work
        if fallback is None and work.has_fallback:
            fallback = work
    return fallback


def _is_served(work: Work, around: Outside | None) -> bool:
    if not work.needs or around is None:
        return True
    return any(worker.offers(work.needs) for worker in around.workers)


def _can_run(goal: Goal, todo_id: str, around: Outside | None) -> bool:
    if todo_id == OBJECTIVE:
        return not goal.has_open_todos and goal.state.phase is not Phase.ACCEPT
    work = goal.find_work(todo_id)
    return work is not None and _pass_capability_gate([work], around) is not None
