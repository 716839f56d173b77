"""The geometry of the plot of spend against budget. Positions are percentages of its box."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from loopx.model.action import Action
from loopx.model.units import SECOND, parse_duration
from loopx.web.pages.wording import Meter, timestamp

Event = Mapping[str, Any]
HEADROOM = 1.08


class Point(NamedTuple):
    x: float
    y: float
    total: float
    turn: Event


class Plot(NamedTuple):
    meter: Meter
    start_y: float
    points: list[Point]
    rules: list[tuple[float, float]]
    """The value and the height of each horizontal line, from zero up."""
    limit_y: float | None


def spend_plot(events: Sequence[Event], meter: Meter, window: str) -> Plot | None:
    """One point for each turn among these events that counted against the budget."""
    turns = [
        event
        for event in events
        if event["kind"] == "turn" and event["charged"] and event["action"] != Action.REPLY
    ]
    if not turns:
        return None
    costs = ({"turns": 1, **turn["usage"]}[meter.dimension] for turn in turns)
    sums = list(accumulate(costs, initial=0))
    if window == "total":
        # Earlier turns may be past the end of these events.
        totals = [max(meter.used - sums[-1], 0) + so_far for so_far in sums]
    else:
        totals = [0, *_within_window(turns, sums, parse_duration(window) / SECOND)]
    top = meter.limit or max(totals) or 1
    ceiling = max(top, *totals) * HEADROOM

    def height(value: float) -> float:
        return round(100 - 100 * value / ceiling, 2)

    points = [
        Point(round(100 * number / len(turns), 2), height(totals[number]), totals[number], turn)
        for number, turn in enumerate(turns, 1)
    ]
    middle = top / 2 if meter.dimension == "usd" else top // 2
    rules = [(value, height(value)) for value in sorted({0, middle, top})]
    limit_y = None if meter.limit is None else height(meter.limit)
    return Plot(meter, height(totals[0]), points, rules, limit_y)


def _within_window(turns: Sequence[Event], sums: Sequence[float], seconds: float) -> list[float]:
    times = [timestamp(turn["at"]) for turn in turns]
    return [sums[n] - sums[bisect_right(times, at - seconds)] for n, at in enumerate(times, 1)]
