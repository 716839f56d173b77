"""The quota pipeline: may this goal take a turn now, and if not, why not?

The fleet, `loopx why`, the JSON payload and the pages all use the one `Decision` made here.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.quota import blockers, budget, health, throttle
from loopx.control_plane.quota.decision import Blocker, Decision, QuotaPlan, WorkLane
from loopx.control_plane.quota.provider import Provider, consult, provider_named
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.quota.should_run_prepare import (
    _prepare_quota_should_run_item,
    _QuotaDecisionPreparation,
    build_quota_work_lane_contract,
)
from loopx.control_plane.quota.stall_repair import apply_stall_repair_delivery_guard
from loopx.control_plane.quota.status_payload import _build_quota_plan_for_goal
from loopx.control_plane.quota.task_orchestration import next_look
from loopx.model.action import Action
from loopx.model.goal import Goal, GoalStatus

Rule = Callable[[_QuotaDecisionPreparation], Iterator[Blocker]]

# Precedence is the order of these two lists. A reply to a person comes between them.
STOP_EVERY_TURN: tuple[Rule, ...] = (blockers.paused, blockers.workspace_guard, health.unhealthy)
STOP_WORK: tuple[Rule, ...] = (
    throttle.throttled,
    blockers.provider_veto,
    blockers.waiting_for_goals,
    blockers.chores,
    blockers.backing_off,
    blockers.in_monitor_debt,
    blockers.open_gates,
    blockers.missing_capabilities,
    blockers.waiting_on_monitors,
)

REPLY = WorkLane(Action.REPLY, "a message is waiting for a reply")


def build_quota_should_run(
    status_payload: Mapping[str, Any],
    goal_id: str,
    *,
    include_scheduler_detail: bool = False,
    provider: Provider | None = None,
) -> dict[str, Any]:
    """Decide for one goal of a status payload, such as `loopx status --format json` prints.

    It changes nothing. Its only I/O is to ask the quota provider, if the goal would otherwise
    run: `provider`, or else the one that the goal names. A malformed payload raises ContractError.
    """
    plan = _build_quota_plan_for_goal(status_payload, goal_id)
    decision = decide(plan)
    if plan.goal is not None and (named := plan.goal.spec.quota.provider) and provider is None:
        provider = provider_named(named)
    if provider is not None:
        decision = with_provider(decision, provider)
    return _build_quota_should_run_payload(decision, include_scheduler_detail)


def decide(plan: QuotaPlan) -> Decision:
    goal = plan.goal
    if goal is None:
        return Decision(plan, (blockers.unknown_goal(plan.goal_id),))
    if goal.state.status.has_ended:
        return Decision(plan, (blockers.ended(goal),))
    prepared = _prepare_quota_should_run_item(plan, goal)
    guard = apply_stall_repair_delivery_guard(goal, prepared.stalled)
    prepared.wanted = build_quota_work_lane_contract(prepared, guard)
    if _quota_item_is_paused(goal):
        holding = _holding(prepared, STOP_EVERY_TURN + STOP_WORK)
        return Decision(plan, holding, wanted=prepared.wanted)
    return _resolve_quota_should_run_route(plan, prepared)


def with_provider(decision: Decision, provider: Provider) -> Decision:
    """Give the provider its veto over a turn of work. It can refuse one, and never grant one."""
    goal = decision.plan.goal
    if goal is None or not asks_provider(decision):
        return decision
    veto = consult(provider, _build_quota_should_run_payload(decision), decision.plan.now)
    if veto is None:
        return decision
    return decide(replace(decision.plan, goal=replace(goal, state=replace(goal.state, veto=veto))))


def asks_provider(decision: Decision) -> bool:
    return decision.lane is not None and decision.lane is not REPLY


def _quota_item_is_paused(goal: Goal) -> bool:
    return goal.state.status is GoalStatus.PAUSED or goal.spec.quota.compute == 0


def _resolve_quota_should_run_route(
    plan: QuotaPlan, prepared: _QuotaDecisionPreparation
) -> Decision:
    goal, wanted = prepared.goal, prepared.wanted
    hard = _holding(prepared, STOP_EVERY_TURN)
    holding = hard + _holding(prepared, STOP_WORK)
    reply_at = None if hard else blockers.reply_is_due(prepared)
    if reply_at == plan.now:
        allowance = budget.reply_allowance(goal, prepared.caps)
        return Decision(plan, holding, REPLY, allowance, wanted, next_look(plan.now))
    if holding:
        wake = next_look(plan.now, holding, reply_at)
        return Decision(plan, holding, wanted=wanted, wake=wake)
    assert wanted is not None, "a goal that wants no turn always has a blocker"
    allowance = budget.allowance(goal, prepared.caps, plan.now)
    return Decision(plan, (), wanted, allowance, wanted, next_look(plan.now))


def _holding(prepared: _QuotaDecisionPreparation, rules: tuple[Rule, ...]) -> tuple[Blocker, ...]:
    return tuple([blocker for rule in rules for blocker in rule(prepared)])
