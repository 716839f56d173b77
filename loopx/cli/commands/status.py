"""`loopx status`, `loopx why` and `loopx goal list`."""

import sys

from loopx.cli.call import EVERY_ONE, Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import fields, table
from loopx.cli.render.why import explanation
from loopx.client import Client
from loopx.errors import NotFound
from loopx.model.text import one_line

_MOST_GOALS = 20
_MOST_REFUSALS = 5
_NEED_A_PERSON = ("gated", "unhealthy", "throttled", "blocked", "paused")
_BY_URGENCY = (*_NEED_A_PERSON, "running", "ready", "waiting", "complete", "cancelled")
_NO_GOALS = "No goals yet. Start one with: loopx run goal.toml"


def status(call: Call) -> Answer:
    if call.as_json:
        sys.stdout.writelines(call.client.status_json())
        print(flush=True)
        return Answer(None)
    fleet = call.client.overview()
    rows = _most_urgent(call.client, fleet["standings"])
    lines = ["Fleet", *_fleet(fleet)]
    if rows:
        lines += ["", *_goal_table(rows)]
    if (hidden := sum(fleet["standings"].values()) - len(rows)) > 0:
        lines.append(f"and {hidden:,} more. See: loopx goal list")
    if refused := fleet["refused"][-_MOST_REFUSALS:]:
        cells = [(wording.clock(each["at"]), each["task"], each["error"]) for each in refused]
        lines += ["", "Refused commands", *table(cells, "  ", fit=False)]
    if advice := _advice(fleet, rows):
        lines += ["", *advice]
    return Answer(None, lines)


def why(call: Call) -> Answer:
    goal_id = call.args.goal_id
    decision = call.client.should_run(goal_id, ["scheduler"])
    rows = call.client.summaries([goal_id], brief=decision.get("standing") != "complete")
    if not decision["ok"] or not rows:
        raise NotFound.at("goal_id", f"{decision['reason']}. See: loopx goal list")
    return Answer(decision, explanation(decision, rows[0]))


def list_goals(call: Call) -> Answer:
    args = call.args
    page = call.client.goals(
        standing=args.standing, search=args.search, limit=args.limit or EVERY_ONE
    )
    if not page["goals"]:
        return Answer([], ["No goal matches." if args.standing or args.search else _NO_GOALS])
    hidden = page["total"] - len(page["goals"])
    more = [f"and {hidden:,} more"] if hidden else []
    return Answer(page["goals"], [*_goal_table(page["goals"]), *more])


def _most_urgent(client: Client, standings: dict[str, int]) -> list[Document]:
    rows: dict[str, Document] = {}
    for standing in _BY_URGENCY:
        if standings[standing] and (room := _MOST_GOALS - len(rows)):
            rows |= {row["id"]: row for row in client.goals(standing=standing, limit=room)["goals"]}
    return list(rows.values())


def _fleet(fleet: Document) -> list[str]:
    workers, totals = fleet["workers"], fleet["totals"]
    busy, slots = (sum(worker[name] for worker in workers) for name in ("busy", "slots"))
    standings = [f"{number:,} {name}" for name, number in fleet["standings"].items() if number]
    pools = [
        (f"Pool {pool['name']}", wording.budget(pool["used"], pool)) for pool in fleet["pools"]
    ]
    return fields(
        [
            (
                "Workers",
                f"{len(workers)}, with {busy} of {slots} slots busy" if workers else "none",
            ),
            ("Beat", "ticking" if fleet["beat"]["alive"] else "not ticking"),
            ("Goals", ", ".join(standings)),
            ("Spent", wording.spend({**totals, "turns": sum(totals["turns"].values())})),
            *pools,
        ]
    )


def _goal_table(rows: list[Document]) -> list[str]:
    cells = [
        (
            row["id"],
            row["standing"],
            wording.todos_closed(row),
            wording.budget(row["used"], row["quota"]),
            wording.branch(row, brief=True),
            one_line(_note(row), 200),
        )
        for row in rows
    ]
    branch = "BRANCH" if any(row["branch"] for row in rows) else ""
    return table([("GOAL", "STANDING", "TODOS", "BUDGET", branch, "NOTE"), *cells])


def _note(row: Document) -> str:
    if row["standing"] == "complete":
        return str(row["objective"])
    return wording.activity(row)


def _advice(fleet: Document, rows: list[Document]) -> list[str]:
    if not rows:
        return [_NO_GOALS]
    advice = []
    if gated := fleet["goals_with_open_gates"]:
        advice.append(f"{wording.count(gated, 'goal')} with an open gate. See: loopx gate list")
    if held := [row["id"] for row in rows if row["standing"] in _NEED_A_PERSON[1:]]:
        advice.append(f"To get {held[0]} going, see: {wording.command('why', held[0])}")
    if notices := fleet["undelivered_notices"]:
        advice.append(f"{wording.count(notices, 'notice')} undelivered. See: loopx doctor")
    if not fleet["workers"] and any(row["status"] == "active" for row in rows):
        advice.append(wording.START_A_WORKER)
    return advice
