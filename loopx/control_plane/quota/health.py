"""Blockers that last until someone mends the goal or what it needs."""

from collections.abc import Iterator

from loopx.control_plane.quota import budget, remedies
from loopx.control_plane.quota.decision import Blocker, Cause
from loopx.control_plane.quota.remedies import Remedy
from loopx.control_plane.quota.should_run_prepare import _QuotaDecisionPreparation
from loopx.model.change import WORKERS_TOPIC, Wake, goal_topic, pool_limits_topic
from loopx.model.goal import GoalStatus
from loopx.model.host import Obstacle

_SUGGESTED_CAPS = {"tokens": 100_000, "micros": 1_000_000}


def unhealthy(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    yield from _obstacles(facts)
    yield from _caps_that_cannot_fit(facts)
    if facts.around is not None:
        yield from _unusable_pool(facts)
        yield from _broken_dependencies(facts)


def _blocker(reason: str, remedy: Remedy, wake: Wake) -> Blocker:
    return Blocker(Cause.HEALTH, reason, remedy, wake=wake)


def _obstacles(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    def of(obstacle: Obstacle, remedy: Remedy, wake: Wake) -> Blocker:
        reason = f"{obstacle.problem.rstrip('.')}. {obstacle.fix}"
        return _blocker(reason, remedy, wake)

    if facts.goal.state.turn is not None:
        return  # That turn is finding out whether it has been mended.
    if (mark := facts.goal.state.health) is not None:
        yield of(
            mark.obstacle,
            remedies.on_goal("retry", facts.goal.id),
            Wake(mark.recheck_at, (WORKERS_TOPIC,)),
        )
    elif facts.around is not None and facts.around.obstacle is not None:
        yield of(facts.around.obstacle, Remedy("loopx doctor"), Wake(topics=(WORKERS_TOPIC,)))


def _caps_that_cannot_fit(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    goal, pool = facts.goal, facts.pool
    wake = Wake(topics=(pool_limits_topic(pool.name),)) if pool else Wake()
    for dimension in ("tokens", "micros"):
        cap = getattr(facts.caps, dimension)
        if cap is None or goal.spec.quota.compute == 0:
            continue
        capped = f"a turn is capped at {budget.amount(dimension, cap)}, which can never fit"
        limit = budget.scaled_limit(goal.spec.quota, dimension)
        if limit is not None and cap > limit:
            yield _blocker(
                f"{capped} the goal's {budget.amount(dimension, limit)}",
                remedies.set_quota(goal.id, {dimension: cap}, goal.spec.quota.compute),
                wake,
            )
        if pool and (shared := getattr(pool.limits, dimension)) is not None and cap > shared:
            yield _blocker(
                f"{capped} the {budget.amount(dimension, shared)} of pool {pool.name}",
                remedies.set_pool(pool.name, {dimension: cap}),
                wake,
            )


def _unusable_pool(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    name = facts.goal.spec.quota.pool
    if name is None:
        return
    wake = Wake(topics=(pool_limits_topic(name),))
    if facts.pool is None:
        yield _blocker(
            f"the pool {name} does not exist", remedies.set_pool(name, {"turns": 100}), wake
        )
        return
    for dimension, suggestion in _SUGGESTED_CAPS.items():
        limit = getattr(facts.pool.limits, dimension)
        if limit is not None and getattr(facts.caps, dimension) is None:
            cap = max(min(suggestion, limit // 10), 1)
            yield _blocker(
                f"pool {name} is limited to {budget.amount(dimension, limit)}, "
                "so each turn needs a cap to reserve",
                remedies.set_pool(name, {f"turn_{dimension}": cap}),
                wake,
            )


def _broken_dependencies(facts: _QuotaDecisionPreparation) -> Iterator[Blocker]:
    assert facts.around is not None
    goal = facts.goal
    resubmit = f"Take it out of `after` in the file of {goal.id}"
    for other in goal.spec.after:
        status = facts.around.dependencies.get(other)
        wake = Wake(topics=(goal_topic(other),))
        if status is None:
            reason = f"it comes after the goal {other}, which does not exist. Add that goal"
            yield _blocker(reason, Remedy(f"loopx goal add {other}.toml"), wake)
        elif status is GoalStatus.CANCELLED:
            reason = f"it comes after the goal {other}, which was cancelled. {resubmit}"
            yield _blocker(reason, Remedy(f"loopx goal add {goal.id}.toml"), wake)
    if cycle := facts.around.cycle:
        shown = cycle if len(cycle) <= 6 else (*cycle[:3], "…", *cycle[-2:])
        reason = f"goals wait for each other: {' → '.join(shown)}. Take one link out of `after`"
        wake = Wake(topics=tuple(map(goal_topic, sorted({*goal.spec.after, *cycle}))))
        yield _blocker(reason, Remedy(f"loopx goal add {cycle[0]}.toml"), wake)
