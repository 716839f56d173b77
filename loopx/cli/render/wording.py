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

RESULTS = {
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
_FAILED_STEPS = ("accept_failed", "sent_back", "land_failed", "forge_failed")
_ABOUT_A_TURN = ("merged", "writeback", "sent_back", "set_aside", "turn_rejected", "reverted")
_FREE_STEPS = {"accept": "accept", "writeback": "merge", "baseline": "baseline", "land": "land"}
_WAITS = {"review": "its review", "merge": "its merge", "person": "a person"}
_MOST_SCORES = 20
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


def cost(usage: Document) -> str:
    """Say what a turn used: dollars where the host reported them, or else tokens."""
    if usage["usd"]:
        return dollars(usage["usd"])
    return count(usage["tokens"], "token") if usage["tokens"] else ""


def budget(used: Document, limits: Document) -> str:
    """Say what is used of each limit, such as "3/50 turns, $0.40/$5.00 per 1d"."""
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


def commit(sha: str | None) -> str:
    return (sha or "")[:8]


def has_ended(row: Document) -> bool:
    return row["status"] in ("complete", "cancelled") and row["running"] is None


def describe_turn(turn: Document) -> str:
    """Name a running turn, such as "turn 3, index"."""
    action, subject = turn["action"], turn["todo_id"] or "the objective"
    if action in _FREE_STEPS:
        return f"the {_FREE_STEPS[action]} step"
    subject = {"inbox_reply": "a reply", "review": f"review of {subject}"}.get(action, subject)
    return f"turn {turn_number(turn['turn_key'])}, {subject}"


def running(row: Document) -> str:
    return "; ".join(map(describe_turn, row["running_turns"]))


def queue(row: Document) -> str:
    return ", ".join(
        f"{entry['todo_id'] or entry['kind']} waits for {_WAITS[entry['waits_for']]}"
        for entry in row["queue"]
    )


def activity(row: Document) -> str:
    """Say what a goal is doing, or else why it is not."""
    queued = row["queue"] and f"{len(row['queue'])} in the merge queue"
    return "; ".join(filter(None, (running(row) or one_line(row["reason"], 300), queued)))


def branch(goal: Document, *, brief: bool = False) -> str:
    """Say where the branch stands, such as "loopx/docs, 3 ahead of main and 1 behind"."""
    if not (found := goal["branch"]):
        return ""
    name, conflicts = str(found["name"]), found["conflicts"]
    if goal["landed"]:
        return f"{name}, landed" + ("" if brief else f" on {found['base']}")
    if found["ahead"] is None:
        return name
    base = "" if brief else f" of {found['base']}"
    where = f"{name}, {found['ahead']} ahead{base}, {found['behind']} behind"
    if not conflicts:
        return where
    files = count(len(conflicts), "file") if brief else one_line(", ".join(conflicts), 200)
    return f"{where}, conflicts in {files}"


def how_to_land(goal: Document) -> list[str]:
    """Say where a complete goal's work is, and the commands that take it in."""
    found, goal_id = goal["branch"], goal["id"]
    if request := goal["pull_request"]:
        return [f"Its pull request is {request['state']}: {request['url']}"]
    if not found:
        return []
    if goal["landed"] or found["ahead"] == 0:
        return [
            f"Its work is on {found['base']}."
            if goal["landed"]
            else f"Its branch has nothing that {found['base']} lacks."
        ]
    lines = [f"Its branch is {branch(goal)}."]
    if found["behind"]:
        lines.append(f"{found['base']} has moved, so landing proves the work again on the merge.")
    return [*lines, f"Read it: {command('diff', goal_id)}", f"Land it: {command('land', goal_id)}"]


def acceptance(goal: Document, check: str) -> str:
    """Name what proves a goal. One with a metric and no command needs no person."""
    return "its metric" if check == "human" and goal["metric"] else check


def pull_request(goal: Document) -> str:
    found = goal["pull_request"]
    return f"{found['url']} ({found['state']})" if found else ""


def score(number: float | None) -> str:
    return "no score" if number is None else f"{number:.12g}"


def metric(goal: Document) -> str:
    """Say how a metric has moved, such as "baseline 195, best 150 (lower is better)"."""
    if not (found := goal["metric"]):
        return ""
    baseline, best = found["baseline"], found["best"]
    moved = "not measured yet" if baseline is None else f"baseline {score(baseline)}"
    moved += "" if best is None else f", best {score(best)}"
    moved += "" if found["target"] is None else f", target {score(found['target'])}"
    return f"{moved} ({found['better']} is better)"


def curve(goal: Document) -> str:
    """List the metric's scores in order. Those that were not kept are in brackets."""
    if not (found := goal["metric"]) or not found["scores"]:
        return ""
    scores = [("{}" if s["kept"] else "({})").format(score(s["score"])) for s in found["scores"]]
    if len(scores) > _MOST_SCORES:
        scores = ["...", *scores[-_MOST_SCORES:]]
    start = [] if found["baseline"] is None else [score(found["baseline"])]
    return " > ".join((*start, *scores))


def describe_event(event: Document) -> tuple[str, str]:
    """Say what happened, in a word or two, and then the particulars."""
    kind, subject = event["kind"], event.get("todo_id") or event.get("gate_id")
    what = _turn_outcome(event) if kind == "turn" else kind.replace("_", " ")
    if kind == "gate":
        what = f"gate {event['answer']}"
    if event.get("turn_key") and (kind == "turn" or kind in _ABOUT_A_TURN):
        subject = f"turn {turn_number(event['turn_key'])}" + (f", {subject}" if subject else "")
    if marks := _marks(event, what):
        subject = f"{subject} ({', '.join(marks)})"
    text = ": ".join(filter(None, (subject, one_line(event.get("summary") or "", 300))))
    by = event.get("by")
    return what, text if by in (None, "", "loopx") else f"{text} (by {by})".lstrip()


def _turn_outcome(turn: Document) -> str:
    if turn.get("verdict"):
        return "approved" if turn["verdict"] == "approve" else "rejected"
    if turn["action"] == "inbox_reply" and not is_failure(turn):
        return "replied"
    what = str(RESULTS.get(turn["result_kind"], turn["result_kind"]))
    stopped = what == "host failed" and turn["summary"].startswith("stopped: ")
    return "interrupted" if stopped else what


def _marks(turn: Document, what: str) -> list[str]:
    """List what a reader must know before trusting a turn's outcome."""
    if turn["kind"] != "turn":
        return []
    counted = what in ("done", "progress") and turn["action"] != "review"
    marks = {
        "review": turn["action"] == "review",
        "unchecked": counted and turn.get("unchecked"),
        "no file changed": counted and turn.get("changed") is False,
        f"score {score(turn.get('score'))}": turn.get("score") is not None,
        f"{count(len(turn.get('denials') or ()), 'action')} denied": turn.get("denials"),
    }
    return [mark for mark, applies in marks.items() if applies]


def is_failure(event: Document) -> bool:
    return event["kind"] in _FAILED_STEPS or event.get("result_kind") in _FAILURES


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
    """Say what still blocks a goal after a change to it, or else that it lacks a worker."""
    for row in client.summaries([goal_id], brief=True):
        if row["standing"] in ("gated", "throttled", "unhealthy", "blocked", "paused"):
            state = "paused" if row["standing"] == "paused" else "not running"
            return [
                f"It is {state}: {one_line(row['reason'], 200)}",
                f"See: {command('why', goal_id)}",
            ]
        if row["status"] == "active" and not client.overview()["workers"]:
            return ["No worker is running. Carry on with `loopx run`, or start `loopx up`."]
    return []
