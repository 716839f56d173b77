"""The quota pipeline: may this goal take a turn now, and if not, why not?

The fleet, `loopx why`, the JSON payload and the pages all use the one `Decision` made here. The
numbers mark its ten steps. Step 1 is the command, `loopx quota should-run`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.quota import blockers, budget, health, throttle
from loopx.control_plane.quota.decision import Blocker, Decision, QuotaPlan, WorkLane
from loopx.control_plane.quota.provider import Provider, consult
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.quota.should_run_prepare import (
    _prepare_quota_should_run_item,
    _QuotaDecisionPreparation,
    assign_slot,
    build_quota_work_lane_contract,
    sharers,
)
from loopx.control_plane.quota.stall_repair import apply_stall_repair_delivery_guard
from loopx.control_plane.quota.status_payload import _build_quota_plan_for_goal
from loopx.control_plane.quota.task_orchestration import next_look
from loopx.model.action import Action
from loopx.model.change import Wake
from loopx.model.goal import Goal, GoalStatus

Rule = Callable[[_QuotaDecisionPreparation], Iterator[Blocker]]

# Precedence is the order of these two lists. A reply to a person comes between them.
STOP_EVERY_TURN: tuple[Rule, ...] = (
    blockers.paused,
    blockers.workspace_guard,
    health.unhealthy,
    blockers.newer_format,
)
STOP_WORK: tuple[Rule, ...] = (
    throttle.throttled,
    blockers.provider_veto,
    blockers.waiting_for_goals,
    blockers.chores,
    blockers.delivered,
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
    plan = _build_quota_plan_for_goal(status_payload, goal_id)  # 2. A worker reads the ledger.
    decision = decide(plan)
    if plan.goal is not None and (named := plan.goal.spec.quota.provider) and provider is None:
        from loopx.integrations.providers import provider_named

        provider = provider_named(named)
    if provider is not None:
        decision = with_provider(decision, provider)
    return _build_quota_should_run_payload(decision, include_scheduler_detail)  # 10


def decide(plan: QuotaPlan) -> Decision:
    """Take steps 3 to 9: from the facts to the one turn, chore or wait that comes next."""
    goal = plan.goal
    if goal is None:  # 3
        return Decision(plan, (blockers.unknown_goal(plan.goal_id),))
    if goal.state.status.has_ended:
        return Decision(plan, (blockers.ended(goal),))
    is_paused = _quota_item_is_paused(goal)  # 4. It goes on, so that `why` can list the rest.
    prepared = _prepare_quota_should_run_item(plan, goal)  # 5
    guard = apply_stall_repair_delivery_guard(goal, prepared.stalled)  # 6
    lane = build_quota_work_lane_contract(prepared, guard)  # 7
    prepared.wanted = assign_slot(goal, lane)
    decision = _resolve_quota_should_run_route(plan, prepared)  # 8
    return replace(decision, wake=Wake()) if is_paused else decision  # 9: `claim` takes the guard.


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
    return decision.lane is not None and decision.lane.action is not Action.REPLY


def _quota_item_is_paused(goal: Goal) -> bool:
    return goal.state.status is GoalStatus.PAUSED or goal.spec.quota.compute == 0


def _resolve_quota_should_run_route(
    plan: QuotaPlan, prepared: _QuotaDecisionPreparation
) -> Decision:
    goal, wanted = prepared.goal, prepared.wanted
    hard = _apply(prepared, STOP_EVERY_TURN)
    found = hard + _apply(prepared, STOP_WORK)
    reply_at = None if hard or goal.turns else blockers.reply_is_due(prepared)
    if reply_at == plan.now:
        allowance = budget.reply_allowance(goal, prepared.caps)
        return Decision(plan, found, REPLY, allowance, wanted, Wake(plan.now))
    if found:
        return Decision(plan, found, wanted=wanted, wake=next_look(plan.now, found, reply_at))
    assert wanted is not None, "a goal that wants no turn always has a blocker"
    allowance = budget.allowance(goal, prepared.caps, plan.now, sharers(prepared))
    return Decision(plan, (), wanted, allowance, wanted, Wake(plan.now))


def _apply(prepared: _QuotaDecisionPreparation, rules: tuple[Rule, ...]) -> tuple[Blocker, ...]:
    return tuple([blocker for rule in rules for blocker in rule(prepared)])
