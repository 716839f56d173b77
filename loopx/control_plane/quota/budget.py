"""Budget arithmetic: what is used, what one more turn needs, and when it will fit."""

import math
from collections.abc import Iterator

from msgspec import Struct

from loopx.model.action import Action
from loopx.model.budget import Allowance, Charge, Limits, Pool, Quota, Spend, Usage
from loopx.model.goal import Goal
from loopx.model.units import Millis, format_usd

DIMENSIONS = ("turns", "tokens", "micros")
CHARGES_KEPT = 64
CHARGES_KEPT_WITHOUT_WINDOW = 8


class Shortfall(Struct, frozen=True):
    """One limit that has no room for another turn."""

    dimension: str
    limit: int
    used: int
    needed: int
    lifts_at: Millis | None = None
    only_reserved: bool = False


def amount(dimension: str, number: int) -> str:
    if dimension == "micros":
        return format_usd(number)
    return f"{number:,} {dimension.removesuffix('s') if number == 1 else dimension}"


def scaled_limit(quota: Quota, dimension: str) -> int | None:
    limit: int | None = getattr(quota, dimension)
    if limit is None or quota.compute == 1:
        return limit
    return math.floor(round(limit * quota.compute, 6))


def turn_caps(quota: Quota, pool: Pool | None) -> Allowance:
    """The tighter of the goal's and the pool's caps on one turn."""
    shared = pool.limits if pool else Limits()
    return Allowance(
        _least(quota.turn_tokens, shared.turn_tokens), _least(quota.turn_micros, shared.turn_micros)
    )


def used(goal: Goal, now: Millis) -> Spend:
    """What counts against the goal's limits now."""
    if goal.spec.quota.window is None:
        return goal.state.spent - goal.state.spent_on_replies
    return sum((Spend(c.turns, c.tokens, c.micros) for c in _in_window(goal, now)), Spend())


def reserved(goal: Goal) -> Spend:
    """What the goal's running turns may still be charged."""
    paid = (turn for turn in goal.turns if turn.chore is None and turn.action is not Action.REPLY)
    return sum((turn.reservation for turn in paid), Spend())


def goal_shortfalls(goal: Goal, caps: Allowance, now: Millis) -> Iterator[Shortfall]:
    spend, running = used(goal, now), reserved(goal)
    for dimension in DIMENSIONS:
        limit = scaled_limit(goal.spec.quota, dimension)
        if limit is None:
            continue
        needed, taken = _needed(goal, caps, dimension, limit), getattr(spend, dimension)
        if taken + needed > limit:
            lifts_at = _frees_at(goal, dimension, taken + needed - limit, now)
            yield Shortfall(dimension, limit, taken, needed, lifts_at)
        elif (promised := taken + getattr(running, dimension)) + needed > limit:
            yield Shortfall(dimension, limit, promised, needed, only_reserved=True)


def _needed(goal: Goal, caps: Allowance, dimension: str, limit: int) -> int:
    """The room that one more turn needs: its cap or, as a guess, the last turn's cost."""
    guess: int = min(getattr(goal.state.last_usage, dimension, 1), limit)
    usual: int = getattr(caps, dimension, None) or guess
    if goal.spec.host.meter:  # It cannot overshoot, so all but the last tenth is worth a turn.
        usual = min(usual, limit // 10)
    return max(usual, getattr(goal.state.least_allowance, dimension, 1), 1)


def pool_shortfalls(pool: Pool, wanted: Spend) -> Iterator[Shortfall]:
    for dimension in DIMENSIONS:
        limit = getattr(pool.limits, dimension)
        taken, needed = getattr(pool.used, dimension), getattr(wanted, dimension)
        reserved = getattr(pool.reserved, dimension)
        if limit is not None and taken + reserved + needed > limit:
            only_reserved = taken + needed <= limit
            lifts_at = None if only_reserved else pool.renews_at
            yield Shortfall(dimension, limit, taken + reserved, needed, lifts_at, only_reserved)


def reply_shortfall(goal: Goal, now: Millis) -> Shortfall | None:
    quota = goal.spec.quota
    if quota.window is None:
        taken = goal.state.spent_on_replies.turns
    else:
        taken = sum(charge.replies for charge in _in_window(goal, now))
    if taken < quota.replies:
        return None
    lifts_at = _frees_at(goal, "replies", taken + 1 - quota.replies, now)
    return Shortfall("replies", quota.replies, taken, 1, lifts_at)


def allowance(goal: Goal, caps: Allowance, now: Millis, sharers: int = 1) -> Allowance:
    """The per-turn cap, or else this turn's share, within what the goal has left."""
    taken = used(goal, now) + reserved(goal)
    if (turns := scaled_limit(goal.spec.quota, "turns")) is not None:
        sharers = max(min(sharers, turns - taken.turns), 1)

    def of(dimension: str) -> int | None:
        cap: int | None = getattr(caps, dimension)
        limit = scaled_limit(goal.spec.quota, dimension)
        if limit is None:
            return cap
        left: int = limit - getattr(taken, dimension)
        if cap is not None:
            return min(cap, left)
        return min(max(left // sharers, _needed(goal, caps, dimension, limit)), left)

    return Allowance(of("tokens"), of("micros"))


def reply_allowance(goal: Goal, caps: Allowance) -> Allowance:
    """The per-turn cap, or else a tenth of the goal's limit."""

    def of(dimension: str) -> int | None:
        cap: int | None = getattr(caps, dimension)
        limit = scaled_limit(goal.spec.quota, dimension)
        return cap if cap is not None or limit is None else limit // 10

    return Allowance(of("tokens"), of("micros"))


def charge(goal: Goal, usage: Usage, now: Millis, *, is_reply: bool) -> Spend:
    state = goal.state
    spend = Spend(1, usage.tokens, usage.micros)
    state.spent += spend
    if is_reply:
        state.spent_on_replies += spend
        state.charges.append(Charge(now, replies=1))
    else:
        state.last_usage = usage
        state.charges.append(Charge(now, 1, usage.tokens, usage.micros))
    _compact(state.charges, goal.spec.quota.window, now)
    return spend


def _compact(charges: list[Charge], window: Millis | None, now: Millis) -> None:
    """Merge neighbours to bound the list. A merged charge expires late, never early."""
    while len(charges) > (CHARGES_KEPT if window else CHARGES_KEPT_WITHOUT_WINDOW):
        if window is None or charges[1].at + window <= now:
            index = 0
        else:
            index = min(range(1, len(charges) - 1), key=lambda i: _span(charges, i))
        old, new = charges[index : index + 2]
        charges[index : index + 2] = [
            Charge(
                new.at,
                old.turns + new.turns,
                old.tokens + new.tokens,
                old.micros + new.micros,
                old.replies + new.replies,
            )
        ]


def _span(charges: list[Charge], index: int) -> Millis:
    """How much time one charge would cover, if this one were merged into the next."""
    return charges[index + 1].at - charges[index - 1].at


def _in_window(goal: Goal, now: Millis) -> list[Charge]:
    window = goal.spec.quota.window or 0
    return [charge for charge in goal.state.charges if charge.at + window > now]


def _frees_at(goal: Goal, dimension: str, excess: int, now: Millis) -> Millis | None:
    window = goal.spec.quota.window
    if window is None:
        return None
    for old in _in_window(goal, now):
        excess -= getattr(old, dimension)
        if excess <= 0:
            return old.at + window
    return None


def _least(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return min(first, second)
