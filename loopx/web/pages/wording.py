"""Numbers, times and states as the pages say them. The templates use these as filters."""

import re
import shlex
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from loopx.model.turn import LoopXTurnResultKind as Kind

DIMENSIONS = ("usd", "tokens", "turns")
RESULTS = {
    Kind.VALIDATED_COMPLETION: ("Done", "good"),
    Kind.VALIDATED_PROGRESS: ("Progress", "good"),
    Kind.VALIDATION_FAILED: ("Refused by checks", "bad"),
    Kind.HOST_FAILURE: ("Host failed", "bad"),
    Kind.WRITEBACK_FAILED: ("Writeback failed", "bad"),
    Kind.QUOTA_SPEND_FAILED: ("Over allowance", "bad"),
    Kind.REPAIR_REQUIRED: ("Asked to repair", "warn"),
    Kind.REPLAN_REQUIRED: ("Asked to replan", "warn"),
    Kind.USER_ACTION_REQUIRED: ("Asked a person", "warn"),
    Kind.WAIT: ("Waiting", "quiet"),
}


class Meter(NamedTuple):
    """One dimension of a budget."""

    dimension: str
    used: float
    limit: float | None

    @property
    def share(self) -> float:
        if self.limit is None:
            return 0
        return min(self.used / self.limit, 1) if self.limit else 1


def meters(limits: Mapping[str, Any], used: Mapping[str, float]) -> dict[str, Meter]:
    """Against the limits as `compute` scales them. At 0 the goal is paused, not out of budget."""
    scale = limits.get("compute") or 1
    found = {}
    for name in DIMENSIONS:
        limit = limits[name] and round(limits[name] * scale, 6)
        found[name] = Meter(name, used[name], limit if name == "usd" else limit and int(limit))
    return found


def tightest(limits: Mapping[str, Any], used: Mapping[str, float]) -> Meter:
    every = meters(limits, used).values()
    return max(every, key=lambda meter: (meter.limit is not None, meter.share))


def amount(value: float, dimension: str) -> str:
    if dimension == "usd":
        return f"${value:.4f}" if 0 < value < 0.01 else f"${value:,.2f}"
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if dimension == "tokens" and value >= size * 0.9995:
            return f"{float(f'{value / size:.3g}'):g}{suffix}"
    return f"{value:,.0f}"


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if noun else f"{number:,}"


def span(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size * 2:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def timestamp(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def relative(moment: str, now: str) -> str:
    ahead = timestamp(moment) - timestamp(now)
    if abs(ahead) < 60:
        return "within a minute" if ahead > 1 else "just now"
    distance = "1 min" if abs(ahead) < 120 else span(abs(ahead))
    return f"in {distance}" if ahead > 0 else f"{distance} ago"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def raised_limits(remedy: str) -> dict[str, float]:
    """The limits in a remedy such as `loopx quota set docs --usd 7.50`."""
    flags = shlex.split(remedy)[4:]
    return {flag[2:]: float(value) for flag, value in zip(flags[::2], flags[1::2], strict=True)}


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with the class that colours it."""
    kinds = {"+": "added", "-": "removed", "@": "hunk"}
    in_hunk = False
    for line in diff.splitlines():
        if line.startswith(("diff --git ", "@@")):
            in_hunk = line.startswith("@@")
        yield kinds.get(line[:1], "") if in_hunk else "header", line


def without_login(workspace: str) -> str:
    """A git URL may carry a password."""
    return re.sub("(?<=://)[^/]*@", "", workspace)
