"""`loopx why`: the fleet's own decision, for a person, in at most 15 lines."""

from collections import Counter

from loopx.cli.call import Document
from loopx.cli.render import wording
from loopx.model.text import one_line

MOST_LINES = 15
_MOST_NOTES = 3
_NEXT_STEPS = ("accept", "baseline", "land")

_VERDICTS = {
    "running": "is running",
    "ready": "is ready to run",
    "waiting": "is waiting, at no cost",
    "gated": "is not running: it waits for a person",
    "throttled": "is not running: it is out of budget",
    "unhealthy": "is not running: it is unhealthy",
    "blocked": "is not running: it is blocked",
    "paused": "is not running: it is paused",
    "complete": "is complete",
    "cancelled": "was cancelled",
}
_REMEDY_LABELS = {
    "running": "Watch",
    "dependency": "See",
    "monitor_debt": "See",
    "monitor": "Skip",
    "pull_request": "Next",
}


def explanation(decision: Document, row: Document) -> list[str]:
    """Word a `should_run` decision that has the scheduler's detail, with the goal's summary."""
    goal_id, standing = decision["goal_id"], decision["standing"]
    verdict = f"{goal_id} {_VERDICTS[standing]}"
    if standing == "complete":
        return [
            f"{verdict}.",
            *wording.how_to_land(row),
            f"See: {wording.command('report', goal_id)}",
        ]
    if standing == "cancelled":
        afresh = f"To start afresh, add it again after: {decision['blockers'][0]['remedy']}"
        return [f"{verdict}.", afresh]
    if decision["should_run"]:
        verdict += f": {decision['selected_todo_id'] or one_line(decision['reason'])} is next"
    notes = _notes(decision)
    if len(row["running_turns"]) > 1:
        notes.insert(0, f"Running: {one_line(wording.running(row), 400)}")
    if row["queue"]:
        notes.append(f"In the merge queue: {one_line(wording.queue(row), 400)}")
    return [f"{verdict}.", *_blockers(decision, MOST_LINES - 1 - len(notes)), *notes]


def _blockers(decision: Document, room: int) -> list[str]:
    """Fit the blockers into `room` lines, with one of each cause before a second of any."""
    # Behind another blocker, a free step is merely next, and no worker could start it.
    blockers = [
        b for at, b in enumerate(decision["blockers"]) if not at or b["cause"] not in _NEXT_STEPS
    ]
    blocks = [_blocker(blocker, decision["scheduler"]["now"]) for blocker in blockers]
    if sum(map(len, blocks)) <= room:
        return [line for block in blocks for line in block]
    seen: Counter[str] = Counter()
    ranks = []
    for blocker in blockers:
        ranks.append(seen[blocker["cause"]])
        seen[blocker["cause"]] += 1
    shown = sorted(sorted(range(len(blocks)), key=ranks.__getitem__)[: (room - 1) // 2])
    lines = [line for at in shown for line in _in_two_lines(blocks[at])]
    if left := seen - Counter(blockers[at]["cause"] for at in shown):
        kinds = ", ".join(f"{cause.replace('_', ' ')} ({number})" for cause, number in left.items())
        whole = wording.command("why", decision["goal_id"], "--format", "json")
        lines.append(f"  - and {left.total()} more: {kinds}. All of them: {whole}")
    return lines


def _blocker(blocker: Document, now: str) -> list[str]:
    lines = [f"  - {one_line(blocker['reason'], 700)}"]
    if moment := blocker["lifts_at"]:
        wait = wording.seconds(max(wording.seconds_until(moment, now), 0))
        lines.append(f"    Lifts by itself in {wait}, at {wording.clock(moment)}.")
    elif blocker["lifts_when"]:
        lines.append(f"    Lifts by itself when {one_line(blocker['lifts_when'])}.")
    label = _REMEDY_LABELS.get(blocker["cause"], "Lift it now")
    return [*lines, f"    {label}: {blocker['remedy']}"]


def _in_two_lines(block: list[str]) -> list[str]:
    *reason, remedy = block
    return [". ".join([reason[0].rstrip("."), *map(str.strip, reason[1:])]), remedy]


def _notes(decision: Document) -> list[str]:
    """What a person should know, although it is not what holds the goal."""
    goal_id, people = decision["goal_id"], decision["interaction_contract"]
    causes = {blocker["cause"] for blocker in decision["blockers"]}
    notes = [one_line(note, 400) for note in decision["notes"][:_MOST_NOTES]]
    reasons = " ".join(blocker["reason"] for blocker in decision["blockers"])
    failing = [
        monitor
        for monitor in decision["scheduler"]["monitors"]
        if monitor["errors"] and f"monitor {monitor['id']} has failed" not in reasons
    ]
    if failing:
        others = f" (and {len(failing) - 1} more)" if len(failing) > 1 else ""
        error = one_line(failing[0]["error"] or "", 200)
        notes.append(f"The probe of monitor {failing[0]['id']}{others} is failing: {error}")
    if people["open_gate_ids"] and "gate" not in causes:
        gates = one_line(", ".join(people["open_gate_ids"]), 80)
        notes.append(f"Open gates: {gates}. See: {wording.command('gate', 'list', goal_id)}")
    if waiting := people["unanswered_messages"]:
        see = (
            wording.no_replies_left(decision) or f"See: {wording.command('inbox', 'list', goal_id)}"
        )
        notes.append(f"{wording.count(waiting, 'message')} with no reply yet. {see}")
    if not decision["scheduler"]["live_workers"]:
        notes.append(wording.START_A_WORKER)
    return notes
