"""What a goal has done: `loopx history`, `loopx logs` and `loopx report`."""

import time
from collections.abc import Iterator
from contextlib import suppress

from loopx.cli.call import Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import excerpt, fields, say, table
from loopx.client import Client
from loopx.errors import BadInput, Unavailable
from loopx.model.text import one_line, printable

_FOLLOW_SECONDS = 0.25
_FAILURE_LINES = 3
_EVIDENCE_LINES = 8
_SCREEN_LINES = 40


def history(call: Call) -> Answer:
    events = call.client.history(call.args.goal_id, latest=call.args.latest)
    rows = table(map(_history_row, events))
    lines = []
    for event, row in zip(events, rows, strict=True):
        lines.append(row)
        if wording.is_failure(event):
            lines += excerpt(wording.failure_detail(event), _FAILURE_LINES)
    return Answer(events, lines)


def logs(call: Call) -> Answer:
    goal_id = call.args.goal_id
    chunks = _chunks(call.client, goal_id, call.args.follow)
    if call.as_json:
        return Answer({"goal_id": goal_id, "chunks": list(chunks)})
    heading, line_is_open = None, False
    for chunk in chunks:
        if heading != (chunk["turn_key"], chunk["source"]):
            heading = (chunk["turn_key"], chunk["source"])
            # Acceptance can run by itself, and is then no turn.
            turn = "" if heading[1] == "accept" else f"turn {wording.turn_number(heading[0])}: "
            say("\n" * line_is_open + f"--- {turn}{heading[1]}")
            line_is_open = False
        if text := printable(chunk["text"]):
            print(text, end="", flush=True)
            line_is_open = not text.endswith("\n")
    if heading is None:
        return Answer(None, [f"No output so far. See: {wording.command('why', goal_id)}"])
    return Answer(None, [""] * line_is_open)


def report(call: Call) -> Answer:
    if call.args.goal_id is None:
        return _every_goal(call.client.report_since(call.args.since or "24h"))
    if call.args.since:
        raise BadInput.at("--since", "reports on every goal. Leave out the goal, or --since")
    found = call.client.report(call.args.goal_id)
    took, turn, acceptance = found["seconds"], found["turn_seconds"], found["acceptance"]
    results = [f"{n} {wording.RESULTS.get(kind, kind)}" for kind, n in found["results"].items()]
    verdict = "passed" if acceptance["passed"] else "not passed"
    facts = [
        ("Time", _split(took, "total", working="working", waiting="waiting", blocked="blocked")),
        ("Mean turn", turn and _split(turn, "mean", host="host", checks="checks", loopx="LoopX")),
        ("LoopX's share", turn and f"{turn['loopx_share']:.1%} of a turn"),
        ("Spent", wording.spend(found["spent"])),
        ("Results", ", ".join(results)),
        ("Refused turns", str(found["refused_turns"])),
        ("Interventions", str(found["interventions"])),
        ("Unchecked", one_line(", ".join(found["unchecked_todos"]), 200)),
        ("Unchecked turns", _numbers(found["unchecked_turns"])),
        ("No file changed", _numbers(found["unchanged_turns"])),
        ("Rejected", _numbers(found["rejected_turns"])),
        ("Reviews", ", ".join(f"{n} {verdict}" for verdict, n in found["reviews"].items() if n)),
        ("Metric", wording.metric(found)),
        ("Scores", wording.curve(found)),
        ("Branch", wording.branch(found)),
        ("Pull request", wording.pull_request(found)),
        (
            "Acceptance",
            f"{verdict}: {one_line(wording.acceptance(found, acceptance['check']), 200)}",
        ),
    ]
    evidence = excerpt(acceptance["evidence"], _EVIDENCE_LINES)
    return Answer(found, [f"{found['goal_id']}: {found['status']}", *fields(facts), *evidence])


def _every_goal(found: Document) -> Answer:
    """Fit the goals on one screen, those that need a person first."""
    since, goals = wording.clock(found["since"]), found["goals"]
    if not goals:
        return Answer(found, [f"No goal has done anything since {since}, and none needs a person."])
    counts = f"{found['finished']} finished, {found['needs_person']} waiting for a person"
    total = wording.count(found["total"], "goal")
    lines = [f"Since {since}: {total}, {counts}. Spent: {wording.spend(found['spent'])}."]
    most_turns = max(_SCREEN_LINES // len(goals) - 4, 0)
    shown = 0
    while shown < len(goals) and len(lines) < _SCREEN_LINES:
        lines += _recent(goals[shown], most_turns)
        shown += 1
    if hidden := found["total"] - shown:
        lines.append(f"and {hidden:,} more. See: loopx goal list")
    return Answer(found, lines)


def _recent(goal: Document, most_turns: int) -> list[str]:
    recent = goal["recent"]
    facts = [
        goal["standing"],
        f"{wording.todos_closed(goal)} todos",
        wording.spend(recent["spent"]),
    ]
    facts += filter(None, (wording.branch(goal), wording.metric(goal)))
    lines = ["", f"{goal['id']}: {'; '.join(facts)}"]
    turns = recent["done"][-most_turns:] if most_turns else []
    if turns and (earlier := recent["done_total"] - len(turns)):
        lines.append(f"  {wording.count(earlier, 'earlier turn')}, and then:")
    for turn in turns:
        event = {"kind": "turn", "action": "", "result_kind": "validated_progress", **turn}
        lines.append(f"  {one_line(wording.describe_event(event)[1], 110)}")
    for need in goal["needs"][:2]:
        lines += [f"  Needs you: {one_line(need['reason'], 200)}", f"    {need['remedy']}"]
    return lines


def _numbers(turn_keys: list[str]) -> str:
    return one_line(", ".join(f"turn {wording.turn_number(key)}" for key in turn_keys), 200)


def _history_row(event: Document) -> tuple[str, ...]:
    what, text = wording.describe_event(event)
    cost = wording.cost(event["usage"]) if event.get("usage") else ""
    return wording.clock(event["at"]), what, wording.commit(event.get("commit")), cost, text


def _split(times: Document, whole: str, **parts: str) -> str:
    each = ", ".join(f"{label} {wording.seconds(times[name])}" for name, label in parts.items())
    return f"{wording.seconds(times[whole])} ({each})"


def _chunks(client: Client, goal_id: str, follow: bool) -> Iterator[Document]:
    """Yield the log. Following outlasts an outage, and stops once the last turn has ended."""
    page = client.logs(goal_id)
    yield from page["chunks"]
    while follow:
        with suppress(Unavailable):
            rows = client.summaries([goal_id], brief=True)
            page = client.logs(goal_id, after=page["cursor"])
            yield from page["chunks"]
            follow = any(row["running"] or row["status"] in ("active", "paused") for row in rows)
        time.sleep(_FOLLOW_SECONDS * follow)
