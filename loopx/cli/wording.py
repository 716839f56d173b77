"""The phrases that several commands share: amounts, times and events."""

import shlex
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopx.cli.call import Document
from loopx.model.text import one_line
from loopx.model.units import DOLLAR, SECOND, format_duration, format_usd

if TYPE_CHECKING:
    from loopx.client import Client

START_A_WORKER = "No worker is running. Start one with: loopx up"

_RESULTS = {
    "validated_completion": "done",
    "validated_progress": "progress",
    "validation_failed": "refused",
    "host_failure": "host failed",
    "writeback_failed": "not committed",
    "quota_spend_failed": "over its cap",
    "repair_required": "needs repair",
    "replan_required": "needs a plan",
    "user_action_required": "asks",
    "wait": "waits",
}
_FAILURES = ("validation_failed", "host_failure", "writeback_failed", "quota_spend_failed")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    return format_usd(round(amount * DOLLAR)) if amount < 0.01 else f"${amount:,.2f}"


def seconds(amount: float) -> str:
    return f"{amount:.1f}s" if 1 <= amount < 10 else format_duration(round(amount * SECOND))


def clock(moment: str) -> str:
    """Local time, with the date unless it is today."""
    local = datetime.fromisoformat(moment).astimezone()
    return local.strftime("%H:%M:%S" if local.date() == datetime.now().date() else "%b %d %H:%M")


def seconds_until(moment: str, now: str | None = None) -> float:
    start = datetime.fromisoformat(now) if now else datetime.now(UTC)
    return (datetime.fromisoformat(moment) - start).total_seconds()


def spend(spent: Document) -> str:
    tokens = spent["tokens"] and count(spent["tokens"], "token")
    money = spent["usd"] and dollars(spent["usd"])
    return ", ".join(filter(None, (count(spent["turns"], "turn"), tokens, money)))


def budget(used: Document, limits: Document) -> str:
    """Such as "3/50 turns, $0.40/$5.00 per 1d"."""
    parts = []
    for name in ("turns", "tokens", "usd"):
        if used[name] or limits[name] is not None:
            amounts = [each for each in (used[name], limits[name]) if each is not None]
            if name == "usd":
                parts.append("/".join(map(dollars, amounts)))
            else:
                parts.append(f"{'/'.join(f'{each:,}' for each in amounts)} {name}")
    window = "" if limits["window"] == "total" else f" per {limits['window']}"
    scale = f", limits scaled by {limits['compute']:g}" if limits.get("compute", 1) != 1 else ""
    return f"{', '.join(parts) or 'no limit'}{window}{scale}"


def turn_caps(limits: Document) -> str:
    tokens = limits["turn_tokens"] and count(limits["turn_tokens"], "token")
    return ", ".join(filter(None, (tokens, limits["turn_usd"] and dollars(limits["turn_usd"]))))


def todos_closed(row: Document) -> str:
    return f"{row['todos_closed']}/{row['todos_closed'] + row['todos_open']}"


def turn_number(turn_key: str) -> str:
    return turn_key.partition("-")[0]


def describe_event(event: Document) -> tuple[str, str]:
    """What happened, in a word or two, and then the particulars."""
    kind, subject = event["kind"], event.get("todo_id") or event.get("gate_id")
    what = kind.replace("_", " ")
    if kind == "turn":
        replied = event["action"] == "inbox_reply" and not is_failure(event)
        what = "replied" if replied else _RESULTS.get(event["result_kind"], event["result_kind"])
        if what == "host failed" and event["summary"].startswith("stopped: "):
            what = "interrupted"
        subject = f"turn {turn_number(event['turn_key'])}" + (f", {subject}" if subject else "")
    elif kind == "gate":
        what = f"gate {event['answer']}"
    text = ": ".join(filter(None, (subject, one_line(event.get("summary") or "", 300))))
    by = event.get("by")
    return what, text if by in (None, "", "loopx") else f"{text} (by {by})".lstrip()


def is_failure(event: Document) -> bool:
    return event["kind"] == "accept_failed" or event.get("result_kind") in _FAILURES


def failure_detail(event: Document) -> str:
    """The output behind a failure, unless the event's own line has said it all."""
    detail = one_line(event.get("detail") or "", 1000)
    return event["detail"] if detail not in describe_event(event)[1] else ""


def command(*words: str) -> str:
    return shlex.join(("loopx", *words))


def no_replies_left(decision: Document) -> str:
    if (limit := decision["interaction_contract"]["exhausted_reply_limit"]) is None:
        return ""
    more = command("quota", "set", decision["goal_id"], "--replies", str(limit + 5))
    return f"The limit on replies is {limit}, and has been reached. Raise it with: {more}"


def what_happens_next(client: "Client", goal_id: str) -> list[str]:
    """After a change to a goal: what still holds it, or else the lack of a worker."""
    for row in client.summaries([goal_id]):
        if row["standing"] in ("gated", "throttled", "unhealthy", "blocked", "paused"):
            held = f"It is not running: {one_line(row['reason'], 200)}"
            return [held, f"See: {command('why', goal_id)}"]
        if row["status"] == "active" and not client.overview()["workers"]:
            return ["No worker is running. Carry on with `loopx run`, or start `loopx up`."]
    return []
