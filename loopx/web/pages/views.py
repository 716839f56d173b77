"""The pages that people read: the fleet, a goal, its changes, a turn, and its log."""

import time
from collections import Counter
from functools import lru_cache
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from loopx.client import Client, Document
from loopx.errors import BadInput, NotFound, WorkspaceError
from loopx.model.action import Action, Standing
from loopx.model.text import digest, one_line, printable
from loopx.model.turn import LoopXTurnResultKind
from loopx.web.access import require_reader
from loopx.web.api.inputs import Reader, summary
from loopx.web.pages import patches, wording
from loopx.web.pages.plot import metric_plot, spend_plot
from loopx.web.pages.rendering import PAGE_SIZE, last_page, page_of, render

CARDS_SHOWN = 5
MESSAGES_SHOWN = 8
MOST_SHOWN = 1000
EVENTS_AT_ONCE = 400
REDRAW_SECONDS = 20
REPORT_SECONDS = 10
UNCHANGED, OUTDATED = 204, 205
_STUCK = (Standing.UNHEALTHY, Standing.THROTTLED, Standing.BLOCKED)

PageNumber = Annotated[int, Query(ge=1, le=10**6)]
HowMany = Annotated[int, Query(ge=1, le=MOST_SHOWN)]
ShownVersion = Annotated[str | None, Header(alias="X-Shown-Version")]

router = APIRouter(dependencies=[Depends(require_reader)], include_in_schema=False)


# The fleet


@router.get("/")
def fleet_page(
    request: Request,
    client: Reader,
    standing: str = "",
    search: str = "",
    since: Literal["12h", "24h", "7d"] = "24h",
    page: PageNumber = 1,
    needs: HowMany = CARDS_SHOWN,
    finished: HowMany = CARDS_SHOWN,
) -> Response:
    fleet, search = client.overview(), search.strip()
    counts = fleet["standings"]

    def standing_as(name: Standing, most: int, *, brief: bool = True) -> list[Document]:
        return client.goals(standing=name, limit=most, brief=brief)["goals"] if counts[name] else []

    stuck = [goal for each in _STUCK for goal in standing_as(each, needs) if goal["blockers"]]
    gates = client.gates(limit=needs + 1)
    moment = time.time() // REPORT_SECONDS, counts[Standing.COMPLETE], counts[Standing.WAITING]
    period, pull_requests = _report(client, since, moment)
    stuck_total = sum(counts[each] for each in _STUCK) + len(pull_requests)
    complete = standing_as(Standing.COMPLETE, min(finished, period["finished"]), brief=False)
    goals, standings = _goals(client, standing, search, page)
    return render(
        request,
        "fleet.html",
        version="",
        fleet=fleet,
        since=since,
        period=period,
        finished=complete,
        running=standing_as(Standing.RUNNING, MOST_SHOWN),
        gates=[{**gate, "exchange": _exchange(client, gate)} for gate in gates[:needs]],
        stuck=[*stuck, *pull_requests][:needs],
        needs_total=max(fleet["goals_with_open_gates"], len(gates)) + stuck_total,
        more_needs=_more(needs),
        more_finished=_more(finished) if period["finished"] > finished else None,
        goals=goals,
        standings=standings,
        standing=standing,
        search=search,
        triggers=client.triggers(),
    )


@lru_cache(maxsize=4)
def _report(client: Client, since: str, _moment: object) -> tuple[Document, list[Document]]:
    """Total the period, and find the pull requests that wait for a person.

    Both read many goals, and each tab asks every two seconds, so an answer serves for its moment.
    """
    waiting = client.goals(standing=Standing.WAITING, limit=MOST_SHOWN, brief=True)["goals"]
    return client.report_since(since, limit=1), [
        goal
        for goal in waiting
        if any(
            each["cause"] == "pull_request" and each["needs_person"] for each in goal["blockers"]
        )
    ]


def _more(shown: int) -> int | None:
    return min(shown * 4, MOST_SHOWN) if shown < MOST_SHOWN else None


def _exchange(client: Client, gate: Document) -> list[Document]:
    """The last message since the gate opened, and its reply."""
    try:
        messages = client.inbox(gate["goal_id"], latest=2)
    except NotFound:  # Removed a moment ago.
        return []
    return [message for message in messages if message["at"] >= (gate["opened_at"] or "")]


def _goals(client: Client, standing: str, search: str, number: int) -> tuple[Document, Document]:
    """A page of goals, and how many of each standing match the search."""
    offset = (number - 1) * PAGE_SIZE
    found = client.goals(standing=standing or None, search=search, offset=offset, limit=PAGE_SIZE)
    if number > (last := last_page(found["total"])):
        return _goals(client, standing, search, last)
    return page_of(found["goals"], number, found["total"]), found["standings"]


# One goal


@router.get("/goals/{goal_id}")
def goal_page(
    request: Request,
    client: Reader,
    goal_id: str,
    todos: Literal["", "open", "done", "dropped"] = "",
    page: PageNumber = 1,
    before: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    needs: HowMany = CARDS_SHOWN,
    messages: HowMany = MESSAGES_SHOWN,
    plot: Literal["usd", "tokens", "turns"] | None = None,
    shown: ShownVersion = None,
) -> Response:
    row, fleet = summary(client, goal_id), client.overview()
    # A goal can have thousands of todos and events, and an open page asks every two seconds.
    around = [worker["name"] for worker in fleet["workers"]], fleet["pools"]
    version = digest(repr((row, around, request.url.query, time.time() // REDRAW_SECONDS)))
    if version == shown:
        return Response(status_code=UNCHANGED)
    goal, latest = client.goal(goal_id), client.history(goal_id, latest=EVENTS_AT_ONCE)
    events = client.history(goal_id, before=before, latest=PAGE_SIZE + 1) if before else latest
    gates, inbox = client.gates(goal_id, needs + 1), client.inbox(goal_id, latest=messages + 1)
    budget = wording.meters(row["quota"], row["used"])
    plot = plot or _telling_dimension(budget)
    return render(
        request,
        "goal.html",
        version=version,
        fleet=fleet,
        goal=goal,
        row=row,
        report=client.report(goal_id),
        gates=gates[:needs],
        more_needs=_more(needs) if len(gates) > needs else None,
        messages=inbox[-messages:],
        more_messages=_more(messages) if len(inbox) > messages else None,
        todos=_todos(goal, todos, page),
        todo_filter=todos,
        todo_counts=Counter(todo["status"] for todo in goal["todos"]),
        timeline=events[-PAGE_SIZE:][::-1],
        has_older=len(events) > PAGE_SIZE,
        before=before,
        last_event=latest[-1] if latest else {},
        rejected={event["turn_key"] for event in latest if event["kind"] == "turn_rejected"},
        budget=budget,
        dimension=plot,
        spend=spend_plot(latest, budget[plot], row["quota"]["window"], fleet["now"]),
        curve=goal["metric"] and metric_plot(goal["metric"]),
    )


@router.get("/goals/{goal_id}/outcome")
def outcome(client: Reader, goal_id: str, gate: str = "", version: str = "") -> Response:
    """Say what became of a card that an open page still shows."""
    return PlainTextResponse(printable(_outcome(client, goal_id, gate, version)))


def _outcome(client: Client, goal_id: str, gate_id: str, version: str) -> str:
    if not (rows := client.summaries([goal_id], brief=True)):
        return f"{goal_id} was removed"
    for gate in client.gates(goal_id):
        if gate["id"] == gate_id and gate["version"] != version:
            return "This gate has changed. Read it again, on its own card"
    for gate in client.goal(goal_id)["gates"] if gate_id else ():
        if gate["id"] == gate_id and gate["status"] != "open":
            answer = "Approved" if gate["status"] == "done" else "Rejected or dropped"
            note = gate["note"] and f": {one_line(gate['note'], 200)}"
            return f"{answer} by {gate['closed_by']}{note}"
    return f"This has changed. {goal_id} is {rows[0]['standing']}"


def _todos(goal: Document, status: str, number: int) -> Document:
    """In the goal's own order, unless that would hide what is open behind pages of done work."""
    todos = [todo for todo in goal["todos"] if status in ("", todo["status"])]
    if len(todos) > PAGE_SIZE:
        todos.sort(key=lambda todo: (todo["status"] != "open", todo["priority"]))
    number = min(number, last_page(len(todos)))
    return page_of(todos[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, len(todos))


def _telling_dimension(budget: dict[str, wording.Meter]) -> Literal["usd", "tokens", "turns"]:
    if budget["usd"].limit is None and budget["tokens"].limit is not None:
        return "tokens"
    return "usd" if budget["usd"].used else "tokens" if budget["tokens"].used else "turns"


# Its changes. These pages are never redrawn under a reviewer: they say when they are outdated.


@router.get("/goals/{goal_id}/changes")
def changes_page(
    request: Request, client: Reader, goal_id: str, page: PageNumber = 1, shown: ShownVersion = None
) -> Response:
    goal = client.goal(goal_id)
    version = digest(repr((goal["status"], goal["landed"], goal["branch"])))
    if shown:
        return Response(status_code=UNCHANGED if shown == version else OUTDATED)
    return render(
        request,
        "changes.html",
        version=version,
        fleet=client.overview(),
        goal=goal,
        row=summary(client, goal_id),
        report=client.report(goal_id),
        diff=_diff(client, goal_id, None, page),
    )


@router.get("/goals/{goal_id}/turns/{turn_key}")
def turn_page(
    request: Request,
    client: Reader,
    goal_id: str,
    turn_key: str,
    page: PageNumber = 1,
    shown: ShownVersion = None,
) -> Response:
    row = summary(client, goal_id)
    if shown:
        return Response(status_code=UNCHANGED)
    turn, *later = _story_of(client, goal_id, turn_key)
    kinds = {event["kind"] for event in later}
    has_edits = turn["commit"] or turn["set_aside"]
    is_work = turn["action"] not in (Action.REPLY, Action.REVIEW)
    counted = is_work and LoopXTurnResultKind(turn["result_kind"]).is_validated
    is_merged = turn.get("published", counted) or kinds & {"merged", "writeback"}
    return render(
        request,
        "turn.html",
        version=turn_key,
        fleet=client.overview(),
        goal=client.goal(goal_id),
        row=row,
        turn=turn,
        later=later,
        rejected={turn_key} if "turn_rejected" in kinds else set(),
        on_branch=turn["commit"] and is_merged and "reverted" not in kinds,
        can_reject=counted and not kinds & {"sent_back", "set_aside", "turn_rejected"},
        diff=_diff(client, goal_id, turn_key, page) if has_edits else None,
    )


def _story_of(client: Client, goal_id: str, turn_key: str) -> list[Document]:
    """Find a turn's receipt, and the later events that name the turn."""
    story: list[Document] = []
    before = None
    while events := client.history(goal_id, before=before, latest=EVENTS_AT_ONCE):
        for event in reversed(events):
            if turn_key in (event.get("turn_key"), event.get("reviewed")):
                story.append(event)
                if event["kind"] == "turn" and event["turn_key"] == turn_key:
                    return story[::-1]
        before = events[0]["seq"]
    raise NotFound(f'The history of {goal_id} has no finished turn "{one_line(turn_key)}"')


def _diff(client: Client, goal_id: str, turn_key: str | None, number: int) -> Document:
    try:
        diff = client.diff(goal_id, turn_key)
    except (BadInput, WorkspaceError) as error:
        reason = wording.refusal(error) if isinstance(error, BadInput) else str(error)
        return {"error": reason, "commit": None}
    pages = patches.pages_of(diff["files"])
    return {"error": "", "commit": diff["commit"], "pages": pages, "page": min(number, len(pages))}


# Its log


@router.get("/goals/{goal_id}/log")
def new_output(client: Reader, goal_id: str, after: int = 0) -> Response:
    log = client.logs(goal_id, after=after)
    return JSONResponse({"cursor": log["cursor"], "chunks": _titled(log, after)})


@router.get("/goals/{goal_id}/log.txt")
def whole_log(client: Reader, goal_id: str, turn: str = "") -> Response:
    parts, title = [], ""
    for chunk in _titled(client.logs(goal_id), 0, turn):
        if title != (title := chunk["title"]):
            parts.append(f"\n--- {title}\n")
        parts.append(chunk["text"])
    return PlainTextResponse("".join(parts).lstrip() or "No output.")


def _titled(log: Document, after: int, turn_key: str = "") -> list[dict[str, str]]:
    chunks = [
        {"title": f"{chunk['turn_key']} · {chunk['source']}", "text": printable(chunk["text"])}
        for chunk in log["chunks"]
        if turn_key in ("", chunk["turn_key"])
    ]
    gap = {"title": "Earlier output is past LOOPX_LOG_LIMIT, and was dropped", "text": ""}
    return [gap, *chunks] if log["dropped"] > after else chunks
