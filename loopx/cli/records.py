"""What a goal has done: `loopx history`, `loopx logs` and `loopx report`."""

import time
from collections.abc import Iterator
from contextlib import suppress

from loopx.cli import wording
from loopx.cli.call import Answer, Call, Document
from loopx.cli.output import excerpt, fields, say, table
from loopx.client import Client
from loopx.errors import Unavailable
from loopx.model.text import one_line, printable

_FOLLOW_SECONDS = 0.25
_FAILURE_LINES = 3
_EVIDENCE_LINES = 8


def history(call: Call) -> Answer:
    events = call.client.history(call.args.goal_id, latest=call.args.latest)
    rows = table((wording.clock(event["at"]), *wording.describe_event(event)) for event in events)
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
    found = call.client.report(call.args.goal_id)
    took, turn, acceptance = found["seconds"], found["turn_seconds"], found["acceptance"]
    results = [f"{number} {kind.replace('_', ' ')}" for kind, number in found["results"].items()]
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
        ("Acceptance", f"{verdict}: {one_line(acceptance['check'], 200)}"),
    ]
    evidence = excerpt(acceptance["evidence"], _EVIDENCE_LINES)
    return Answer(found, [f"{found['goal_id']}: {found['status']}", *fields(facts), *evidence])


def _split(times: Document, whole: str, **parts: str) -> str:
    each = ", ".join(f"{label} {wording.seconds(times[name])}" for name, label in parts.items())
    return f"{wording.seconds(times[whole])} ({each})"


def _chunks(client: Client, goal_id: str, follow: bool) -> Iterator[Document]:
    """Following outlasts an outage, and stops once the goal and its last turn have ended."""
    page = client.logs(goal_id)
    yield from page["chunks"]
    while follow:
        with suppress(Unavailable):
            rows = client.summaries([goal_id])
            page = client.logs(goal_id, after=page["cursor"])
            yield from page["chunks"]
            follow = any(row["running"] or row["status"] in ("active", "paused") for row in rows)
        time.sleep(_FOLLOW_SECONDS * follow)
