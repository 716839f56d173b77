"""The most that a goal can cost, for a person who is about to start it."""

from typing import Any

from loopx.control_plane.quota import budget
from loopx.model.spec import Submission
from loopx.model.units import format_duration, format_usd, usd


def worst_case(submission: Submission) -> dict[str, Any]:
    """Work out the bound, replies included.

    Returns `usd` and `turns` (None: no bound), `hard` (no host can pass it), and `text`.
    """
    spec, quota = submission.spec, submission.spec.quota
    limit, work_turns = budget.scaled_limit(quota, "micros"), budget.scaled_limit(quota, "turns")
    turns = None if work_turns is None else work_turns + quota.replies
    each = f" in any {format_duration(quota.window)}" if quota.window else ""
    counted = "any number of turns" if work_turns is None else budget.amount("turns", work_turns)
    replies = f"{quota.replies} repl{'y' if quota.replies == 1 else 'ies'}"
    bounds = [] if limit is None else [limit]
    if quota.turn_micros is not None and work_turns is not None:
        bounds.append(quota.turn_micros * work_turns)
    if not bounds:
        pool = f", other than what the pool {quota.pool} allows" if quota.pool else ""
        why = f"the goal sets no `quota.usd`{pool}"
        text = f"There is no bound in dollars: {why}. It can take {counted} and {replies}{each}."
        return {"usd": None, "turns": turns, "hard": False, "text": text}
    reply = quota.turn_micros if quota.turn_micros is not None else (limit or 0) // 10
    total = min(bounds) + quota.replies * reply
    text = f"It can cost at most {format_usd(total)}{each}"
    if quota.replies:
        text += f": {format_usd(min(bounds))} of work, and {replies} of {format_usd(reply)}"
        text += " if people send messages"
    is_metered = spec.host.meter  # Then its reviewer is too.
    if not is_metered:
        text += (
            ", plus overshoot, which has no bound: a turn is stopped only after its host reports "
            "passing its allowance. `meter = true` under [host] rules that out"
        )
    elif spec.sandbox is None:
        text += ". Without `sandbox`, a host that finds another key can spend past the meter"
    hard = is_metered and spec.sandbox is not None
    return {"usd": usd(total), "turns": turns, "hard": hard, "text": f"{text}."}
