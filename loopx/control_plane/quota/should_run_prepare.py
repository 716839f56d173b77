"""Gathers what a decision needs, and picks the turn that the goal wants."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import QuotaPlan, WorkLane
from loopx.control_plane.quota.stall_repair import DeliveryGuard
from loopx.control_plane.turn_driver import queue_state
from loopx.model.action import Action
from loopx.model.budget import Allowance, Pool
from loopx.model.fleet import Outside
from loopx.model.goal import OBJECTIVE, Goal, Phase, Work
from loopx.model.turn import Chore, StallStep
from loopx.model.units import Millis

ELIGIBLE = "quota eligible and no blockers"
LOSSES_BEFORE_RUNNING_ALONE = 2
_WORK_PHASES = (Phase.PLAN, Phase.PURSUE, Phase.CLOSE_GAP)


@dataclass(slots=True)
class _QuotaDecisionPreparation:
    goal: Goal
    now: Millis
    around: Outside | None
    pool: Pool | None
    caps: Allowance
    taken: set[str]
    """The todos that a turn, the merge queue or a timer of their own has."""
    next_work: Work | None
    stalled: list[str]
    chore: Chore | None
    wanted: WorkLane | None = None


def _prepare_quota_should_run_item(plan: QuotaPlan, goal: Goal) -> _QuotaDecisionPreparation:
    around, state = plan.around, goal.state
    pool = around.pool if around else None
    taken = {turn.subject for turn in goal.turns if turn.chore is None}
    taken.update(entry.turn.subject for entry in state.queue)
    taken.update(key for key, d in state.drafts.items() if d.wait and d.wait.until > plan.now)
    return _QuotaDecisionPreparation(
        goal=goal,
        now=plan.now,
        around=around,
        pool=pool,
        caps=budget.turn_caps(goal.spec.quota, pool),
        taken=taken,
        next_work=_pass_capability_gate(goal.work, taken, around),
        stalled=[
            todo_id
            for todo_id, ladder in state.ladders.items()
            if ladder.next is not None and _can_run(goal, todo_id, taken, around)
        ],
        chore=_next_chore(goal, plan.now),
    )


def build_quota_work_lane_contract(
    prepared: _QuotaDecisionPreparation, guard: DeliveryGuard
) -> WorkLane | None:
    """Pick the turn that the goal wants: a review, then repair, replanning and ordinary work."""
    goal = prepared.goal
    if goal.state.turn is not None or prepared.chore is not None or goal.state.requests:
        return None
    if (entry := queue_state.next_to_review(goal, prepared.now)) is not None:
        reason = f"the work of turn {entry.turn.key} waits for its review"
        return WorkLane(Action.REVIEW, reason, entry.turn.todo_id, reviews=entry.turn.key)
    if queue_state.stops_work(goal):
        return None
    if (step := guard.stall_step) is not None:
        action = Action.STALL_REPAIR if step is StallStep.REPAIR else Action.REPLAN
        reason = (
            f"work on {guard.todo_id or 'the objective'} has stalled; one {step} turn comes next"
        )
        return _lane(
            prepared, WorkLane(action, reason, stall_step=step), goal.find_work(guard.todo_id)
        )
    if prepared.next_work is not None:
        return _lane(prepared, WorkLane(Action.RUN, ELIGIBLE), prepared.next_work)
    if not _can_run(goal, OBJECTIVE, prepared.taken, None):
        return None
    if guard.projection_gap:
        return WorkLane(Action.PROJECTION_REPAIR, "nothing is left open, but accept fails")
    if goal.state.phase is Phase.PLAN:
        return WorkLane(Action.REPLAN, "the goal has no plan yet")
    return WorkLane(Action.RUN, ELIGIBLE)


def assign_slot(goal: Goal, lane: WorkLane | None) -> WorkLane | None:
    """Give the lane a free workspace. None if it must wait for the turns that are running."""
    if lane is None:
        return None
    draft, running = goal.state.drafts.get(lane.todo_id or OBJECTIVE), goal.state.beside
    keeps_losing = draft and draft.losses >= LOSSES_BEFORE_RUNNING_ALONE and not lane.reviews
    if goal.spec.parallel == 1 or lane.todo_id is None or keeps_losing:
        return None if running else lane
    used = {turn.slot for turn in running} - {0}
    free = [slot for slot in range(1, goal.spec.parallel + 1) if slot not in used]
    if len(used) >= goal.spec.parallel:
        return None
    # Its conversation can be resumed only in the folder where it began.
    return replace(lane, slot=draft.slot if draft and draft.slot in free else free[0])


def sharers(prepared: _QuotaDecisionPreparation) -> int:
    """How many turns could start now, among which the budget that is left is divided."""
    goal = prepared.goal
    if prepared.wanted is None or prepared.wanted.slot == 0:
        return 1
    ready = sum(not work.waits_for and work.id not in prepared.taken for work in goal.work)
    free = goal.spec.parallel - sum(turn.slot > 0 for turn in goal.turns)
    return max(min(free, ready + bool(prepared.wanted.reviews)), 1)


def _next_chore(goal: Goal, now: Millis) -> Chore | None:
    state = goal.state
    if state.turn is not None or any(turn.chore for turn in state.beside):
        return None
    if state.requests or queue_state.ready_to_merge(goal, now):
        return Chore.MERGE
    if not goal.is_idle:
        return None
    if goal.spec.metric is not None and state.metric is None:
        return Chore.BASELINE
    if goal.has_open_todos:
        return None
    return {Phase.ACCEPT: Chore.ACCEPT, Phase.LAND: Chore.LAND}.get(state.phase)


def _lane(prepared: _QuotaDecisionPreparation, lane: WorkLane, work: Work | None) -> WorkLane:
    if work is None:
        return lane
    if _is_served(work, prepared.around):
        return replace(lane, todo_id=work.id, needs=work.needs)
    return replace(lane, todo_id=work.id, uses_fallback=True)


def _pass_capability_gate(
    candidates: Iterable[Work], taken: set[str], around: Outside | None
) -> Work | None:
    """Find the first todo that a live worker can take, or else the first with a fallback."""
    fallback = None
    for work in candidates:
        if work.waits_for or work.id in taken:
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


def _can_run(goal: Goal, todo_id: str, taken: set[str], around: Outside | None) -> bool:
    if todo_id == OBJECTIVE:
        is_free = goal.is_idle and OBJECTIVE not in taken
        return is_free and not goal.has_open_todos and goal.state.phase in _WORK_PHASES
    work = goal.find_work(todo_id)
    return work is not None and _pass_capability_gate([work], taken, around) is not None
