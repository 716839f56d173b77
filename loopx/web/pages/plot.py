"""The geometry of a goal's plots: spend against budget, and the metric's curve.

Positions are percentages of the plot's box.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from loopx.client import Document
from loopx.model.action import Action
from loopx.model.units import SECOND, parse_duration
from loopx.web.pages import wording
from loopx.web.pages.wording import Meter, amount, count, score, timestamp

HEADROOM = 0.08


class Dot(NamedTuple):
    x: float
    y: float
    tone: str
    title: str


class Rule(NamedTuple):
    y: float
    label: str


class Plot(NamedTuple):
    line: list[tuple[float, float]]
    dots: list[Dot]
    rules: list[Rule]
    limit: Rule | None
    caption: str
    description: str


def spend_plot(events: Sequence[Document], meter: Meter, window: str, now: str) -> Plot | None:
    """Plot the turns among these events that count against the budget, ending at the meter."""
    start = 0 if window == "total" else timestamp(now) - parse_duration(window) / SECOND
    turns = [
        event
        for event in events
        if event["kind"] == "turn" and event["charged"] and event["action"] != Action.REPLY
        if timestamp(event["at"]) > start
    ]
    if not turns:
        return None
    unit = meter.dimension
    sums = list(accumulate(({"turns": 1, **turn["usage"]}[unit] for turn in turns), initial=0))
    # What the meter has beyond these turns was spent before the first of them.
    totals = [max(meter.used - sums[-1] + so_far, 0) for so_far in sums]
    top = meter.limit or meter.used or 1
    height = _scale(0, max(top, meter.used) * (1 + HEADROOM))
    line = [(_across(number, turns), height(total)) for number, total in enumerate(totals)]
    dots = []
    for turn, place, total in zip(turns, line[1:], totals[1:], strict=True):
        label, tone = wording.result(turn)
        title = f"{wording.turn_name(turn['turn_key'])}: {label}, {amount(total, unit)} so far"
        dots.append(Dot(*place, tone, title))
    middle = top / 2 if unit == "usd" else top // 2
    limit = "no limit" if meter.limit is None else f"a limit of {amount(meter.limit, unit)}"
    return Plot(
        line,
        dots,
        [Rule(height(value), amount(value, unit)) for value in sorted({0, middle, top})],
        None if meter.limit is None else Rule(height(meter.limit), "Budget"),
        f"The last {count(len(turns), 'turn')}",
        f"{amount(meter.used, unit)} used, with {limit}",
    )


def metric_plot(metric: Document) -> Plot | None:
    """Plot every score as a dot, and the best so far as a line."""
    best, target, tries = metric["baseline"], metric["target"], metric["scores"]
    if best is None or not tries:
        return None
    values = [best, *(each["score"] for each in tries), *([] if target is None else [target])]
    low, high = min(values), max(values)
    margin = (high - low) * HEADROOM or 1
    height = _scale(low - margin, high + margin)
    line = [(0.0, height(best))]
    dots = [Dot(0, height(best), "quiet", f"Baseline: {score(best)}")]
    for number, each in enumerate(tries, 1):
        x, kept = _across(number, tries), each["kept"]
        line.append((x, height(best)))
        best = each["score"] if kept else best
        line.append((x, height(best)))
        title = f"{wording.turn_name(each['turn_key'])}: {score(each['score'])}"
        tone, fate = ("good", "kept") if kept else ("bad", "not kept")
        dots.append(Dot(x, height(each["score"]), tone, f"{title}, {fate}"))
    return Plot(
        line,
        dots,
        [Rule(height(value), score(value)) for value in sorted({low, high})],
        None if target is None else Rule(height(target), "Target"),
        f"{sum(each['kept'] for each in tries):,} of {count(len(tries), 'turn')} kept",
        f"From {score(metric['baseline'])} to {score(metric['best'])}",
    )


def _scale(low: float, high: float) -> Callable[[float], float]:
    return lambda value: round(100 * (high - value) / (high - low), 2)


def _across(number: int, turns: Sequence[Document]) -> float:
    return round(100 * number / len(turns), 2)
