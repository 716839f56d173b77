"""Blockers for a budget that has no room, each with the raise that makes room."""

from collections.abc import Iterator

from msgspec.structs import replace

from loopx.control_plane.quota import budget, remedies
from loopx.control_plane.quota.blockers import waiting_for_goals
from loopx.control_plane.quota.decision import Blocker, Cause
from loopx.control_plane.quota.should_run_prepare import _QuotaDecisionPreparation
from loopx.model.budget import Pool, Spend
from loopx.model.change import Wake, pool_limits_topic, pool_room_topic, pool_spent_topic
from loopx.model.goal import Goal
from loopx.model.units import Millis, format_duration, format_usd

_GIVES_BACK = "a running turn gives back what it reserved and did not use"


def throttled(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    if facts.wanted is None or facts.goal.spec.quota.compute == 0:
        return
    if short := list(budget.goal_shortfalls(facts.goal, facts.caps, facts.now)):
        yield _own_budget(facts, short)
    yield from _caps_below_one_request(facts)
    if facts.pool is not None:
        wanted = Spend(1, facts.caps.tokens or 0, facts.caps.micros or 0)
        if short := list(budget.pool_shortfalls(facts.pool, wanted)):
            shared = [_shared_budget(facts.pool, wanted, short)]
        else:
            shared = list(_behind_another_goal(facts.goal, facts.pool, wanted))
        for blocker in shared:
            if dependency := next(waiting_for_goals(facts), None):
                # In the pool's line, it could keep room from the very goal that it comes after.
                topics = (*dependency.wake.topics, pool_limits_topic(facts.pool.name))
                blocker = replace(blocker, wake=Wake(blocker.lifts_at, topics))
            yield blocker


def _caps_below_one_request(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    goal, pool = facts.goal, facts.pool
    for dimension in ("tokens", "micros"):
        cap, least = getattr(facts.caps, dimension), getattr(goal.state.least_allowance, dimension)
        if cap is not None and cap < least:
            raised = {f"turn_{dimension}": least * 2}
            is_own = pool is None or getattr(goal.spec.quota, f"turn_{dimension}") == cap
            yield Blocker(
                Cause.BUDGET,
                f"a turn is capped at {budget.amount(dimension, cap)}, and the host's next request "
                f"needs {budget.amount(dimension, least)}",
                remedies.set_quota(goal.id, raised)
                if is_own or not pool
                else remedies.set_pool(pool.name, raised),
                wake=Wake(topics=(pool_limits_topic(pool.name),) if pool else ()),
            )


def _own_budget(facts: _QuotaDecisionPreparation, short: list[budget.Shortfall]) -> Blocker:
    quota, spent = facts.goal.spec.quota, [each for each in short if not each.only_reserved]
    limits = {each.dimension: _raised(each, _next_cost(facts, each.dimension)) for each in short}
    lifts_at = _latest(spent)
    # The pool's cap is the size of the next turn, so a change to it can make room here too.
    topics = (pool_limits_topic(quota.pool),) if quota.pool else ()
    return Blocker(
        Cause.BUDGET if spent else Cause.BUDGET_RESERVED,
        f"the budget has no room for a turn: {_describe(short, quota.window)}",
        remedies.set_quota(facts.goal.id, limits, quota.compute),
        lifts_at,
        "" if spent else _GIVES_BACK,
        Wake(lifts_at, topics),
    )


def _shared_budget(pool: Pool, wanted: Spend, short: list[budget.Shortfall]) -> Blocker:
    spent = [each for each in short if not each.only_reserved]
    topics = (pool_room_topic(pool.name), pool_limits_topic(pool.name))
    return Blocker(
        Cause.POOL if spent else Cause.POOL_RESERVED,
        f"pool {pool.name} has no room for a turn: {_describe(short, pool.limits.window)}",
        remedies.set_pool(pool.name, {each.dimension: _raised(each) for each in short}),
        _latest(spent),
        "" if spent else _GIVES_BACK,
        Wake(None, topics if spent else (*topics, pool_spent_topic(pool.name)), wanted),
    )


def _behind_another_goal(goal: Goal, pool: Pool, wanted: Spend) -> Iterator[Blocker]:
    first = pool.first_in_line
    if first is None or first.goal_id == goal.id:
        return
    if (first.served_at, first.goal_id) > (goal.state.served_at, goal.id):
        return
    if short := list(budget.pool_shortfalls(pool, first.wants + wanted)):
        yield Blocker(
            Cause.POOL_QUEUE,
            f"pool {pool.name} is keeping its room for {first.goal_id}, which has waited longer",
            remedies.set_pool(pool.name, {each.dimension: _raised(each) for each in short}),
            lifts_when="that goal has had its turn",
            wake=Wake(None, (pool_room_topic(pool.name), pool_limits_topic(pool.name)), wanted),
        )


def _raised(short: budget.Shortfall, cost: int = 0) -> int:
    """Suggest a limit: half as much again, and in any case enough for the next turn."""
    return max(short.limit + short.limit // 2, short.used + max(short.needed, cost))


def _next_cost(facts: _QuotaDecisionPreparation, dimension: str) -> int:
    """What a turn needs under a higher limit. The present one may be below the last turn's cost."""
    cap: int | None = getattr(facts.caps, dimension, None)
    return cap or getattr(facts.goal.state.last_usage, dimension, 1)


def _latest(short: list[budget.Shortfall]) -> Millis | None:
    moments = [each.lifts_at for each in short if each.lifts_at is not None]
    return max(moments) if short and len(moments) == len(short) else None


def _describe(short: list[budget.Shortfall], window: Millis | None) -> str:
    parts = []
    for each in short:
        used = format_usd(each.used) if each.dimension == "micros" else f"{each.used:,}"
        verb = "used or reserved" if each.only_reserved else "used"
        part = f"{used} of {budget.amount(each.dimension, each.limit)} {verb}"
        if each.used < each.limit:
            part += f", and a turn needs {budget.amount(each.dimension, each.needed)}"
        parts.append(part)
    return "; ".join(parts) + (f" (window {format_duration(window)})" if window else "")
