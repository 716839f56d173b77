"""Numbers, times and states as the pages say them. The templates use these as filters."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from loopx.errors import BadInput, LoopXError
from loopx.model.action import Action
from loopx.model.turn import LoopXTurnResultKind as Kind

DIMENSIONS = ("usd", "tokens", "turns")
LIMITS = {
    "usd": "Dollars",
    "tokens": "Tokens",
    "turns": "Turns",
    "turn_usd": "Dollars a turn",
    "turn_tokens": "Tokens a turn",
    "replies": "Replies",
    "compute": "Compute",
}
_LABELS = {**LIMITS, "name": "Name", "expires": "Expires in", "older_than": "Ended at least"}
_FIELDS = {"text": "The text", "note": "The note"} | {
    name: f'"{label}"' for name, label in _LABELS.items()
}
_RESULTS = {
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
_VERDICTS = {"approve": ("Review approved", "good"), "reject": ("Review refused", "bad")}
_EVENTS = {
    "completed": ("Complete", "good"),
    "landed": ("Landed", "good"),
    "land_failed": ("Could not land", "bad"),
    "accept_failed": ("Accept failed", "bad"),
    "turn_rejected": ("Rejected", "bad"),
    "sent_back": ("Sent back", "warn"),
    "quota_set": ("Budget changed", "minor"),
    "delivered": ("Accepted", "good"),
    "forge_failed": ("The forge failed", "bad"),
    "unhealthy": ("Unhealthy", "bad"),
    "sync_skipped": ("Could not sync", "warn"),
}
_FATES = {"turn_rejected": "rejected", "sent_back": "sent back", "set_aside": "set aside"}
_WINDOWS = {"1h": "hour", "1d": "day", "7d": "week"}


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
        if 0 < value < 0.01:
            return f"${value:.4f}" if value >= 0.0001 else "<$0.0001"
        return f"${value:,.2f}"
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if dimension == "tokens" and value >= size * 0.9995:
            return f"{float(f'{value / size:.3g}'):g}{suffix}"
    return f"{value:,.0f}"


def quantity(value: float, limit: str) -> str:
    """An amount with its unit, for any of `LIMITS`: "$2.00 a turn", "1 turn", "50k tokens"."""
    unit = limit.removeprefix("turn_")
    if unit == "compute":
        return f"compute {value:g}"
    noun = (
        {"turns": "turn", "tokens": "token", "replies": "reply"}.get(unit) if value == 1 else unit
    )
    words = amount(value, unit) if unit == "usd" else f"{amount(value, unit)} {noun}"
    return words if unit == limit else f"{words} a turn"


def score(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"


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


def window(duration: str) -> str:
    return "" if duration == "total" else f"per {_WINDOWS.get(duration, duration)}"


def fates(
    events: Iterable[Mapping[str, Any]], queue: Iterable[Mapping[str, Any]]
) -> dict[str, str]:
    """Say, by turn key, why work that passed its checks does not count, or not yet."""
    found = {entry["turn_key"]: "queued" for entry in queue if entry["kind"] == "turn"}
    for event in events:
        # A rejection stands, even if its revert is then sent back.
        if event["kind"] in _FATES and found.get(key := event.get("turn_key")) != "rejected":
            found[key] = _FATES[event["kind"]]
    return found


def result(event: Mapping[str, Any], fate: str = "") -> tuple[str, str]:
    """The label and the tone of an event in a goal's history. `fate` is a turn's, from `fates`."""
    kind = event["kind"]
    if kind != "turn":
        return _EVENTS.get(kind, (sentence(kind.replace("_", " ")), "minor"))
    if event.get("stopped") == "cancelled":
        return "Cancelled", "quiet"
    if event["action"] == Action.REVIEW:
        return _VERDICTS.get(event.get("verdict") or "", ("Review gave no verdict", "warn"))
    label, tone = _RESULTS[event["result_kind"]]
    if tone == "good" and event["action"] == Action.REPLY:
        return "Reply", "quiet"
    if tone == "good" and fate:
        return sentence(fate), {"queued": "busy", "rejected": "bad"}.get(fate, "warn")
    if tone == "good" and event.get("unchecked"):
        return f"{label}, unchecked", "warn"
    if event["result_kind"] == Kind.VALIDATION_FAILED and event.get("score") is not None:
        return "No gain", tone
    return label, tone


def turn_name(turn_key: str) -> str:
    return f"Turn {turn_key.partition('-')[0]}"


def outcome(action: str, result: Any) -> str:
    """Say what an action did, where that can differ from what its button offered."""
    if action == "run_trigger":
        if result["started"]:
            return f"Started {', '.join(result['started'])}"
        return f"{result['id']} started nothing: {result['skipped'] or 'no issue is waiting'}"
    return ""


def refusal(error: LoopXError) -> str:
    """Word an error for someone who filled in a form, and never saw the fields' names."""
    if not isinstance(error, BadInput):
        return str(error)
    lines = [
        f"{_FIELDS[field]}{' ' if problem.startswith(('is ', 'must ')) else ': '}{problem}"
        if field in _FIELDS
        else sentence(problem)
        for field, problem in error.mistakes
    ]
    return "\n".join(lines) or sentence(str(error))
