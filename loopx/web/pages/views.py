"""The two pages: the fleet, and one goal."""

import time
from collections import Counter
from math import ceil
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from loopx.client import Client
from loopx.errors import NotFound
from loopx.model.action import Standing
from loopx.model.text import digest, printable, tail
from loopx.web.access import require_reader
from loopx.web.api.goals import Document, summary
from loopx.web.api.inputs import Reader
from loopx.web.pages import wording
from loopx.web.pages.plot import spend_plot
from loopx.web.pages.rendering import render

PAGE_SIZE = 25
NEEDS_SHOWN = 6
MOST_NEEDS_SHOWN = 200
EVENTS_PLOTTED = 400
LOG_CHARS = 60_000
REDRAW_SECONDS = 20
_STUCK = (Standing.UNHEALTHY, Standing.THROTTLED, Standing.BLOCKED)

PageNumber = Annotated[int, Query(ge=1, le=10**6)]

router = APIRouter(dependencies=[Depends(require_reader)], include_in_schema=False)


class Page(NamedTuple):
    rows: list[Document]
    number: int
    total: int
    size: int = PAGE_SIZE


@router.get("/")
def fleet_page(
    request: Request,
    client: Reader,
    standing: str = "",
    search: str = "",
    page: PageNumber = 1,
    needs: Annotated[int, Query(ge=1, le=MOST_NEEDS_SHOWN)] = NEEDS_SHOWN,
) -> Response:
    fleet = client.overview()
    stuck = [
        goal
        for each in _STUCK
        if fleet["standings"][each]
        for goal in client.goals(standing=each, limit=needs)["goals"]
        if goal["blockers"]
    ]
    gates = client.gates(limit=needs + 1)
    stuck_total = sum(fleet["standings"][each] for each in _STUCK)
    return render(
        request,
        "fleet.html",
        fleet=fleet,
        gates=[{**gate, "exchange": _exchange(client, gate)} for gate in gates[:needs]],
        stuck=stuck[:needs],
        needs_total=max(fleet["goals_with_open_gates"], len(gates)) + stuck_total,
        more_needs=min(needs * 4, MOST_NEEDS_SHOWN) if needs < MOST_NEEDS_SHOWN else None,
        goals=_goals(client, standing, search.strip(), page),
        standing=standing,
        search=search,
    )


@router.get("/goals/{goal_id}")
def goal_page(
    request: Request,
    client: Reader,
    goal_id: str,
    todos: Literal["", "open", "done", "dropped"] = "",
    page: PageNumber = 1,
    before: Annotated[int | None, Query(ge=1)] = None,
    plot: Literal["usd", "tokens", "turns"] | None = None,
    x_shown_version: Annotated[str, Header()] = "",
) -> Response:
    row, fleet = summary(client, goal_id), client.overview()
    # A goal can have thousands of todos and events, and an open page asks every two seconds.
    version = digest(repr((row, request.url.query, time.time() // REDRAW_SECONDS)))
    if version == x_shown_version:
        return Response(status_code=204)
    goal, end = client.goal(goal_id), before or row["events"] + 1
    events = client.history(
        goal_id, latest=max(EVENTS_PLOTTED, row["events"] - end + 2 * PAGE_SIZE)
    )
    earlier = [event for event in events if event["seq"] < end]
    budget = wording.meters(row["quota"], row["used"])
    plot = plot or _telling_dimension(budget)
    return render(
        request,
        "goal.html",
        fleet=fleet,
        version=version,
        goal=goal,
        row=row,
        report=client.report(goal_id),
        gates=client.gates(goal_id, NEEDS_SHOWN),
        messages=client.inbox(goal_id)[-PAGE_SIZE:],
        todos=_todos(goal, todos, page),
        todo_filter=todos,
        todo_counts=Counter(todo["status"] for todo in goal["todos"]),
        timeline=earlier[-PAGE_SIZE:][::-1],
        has_older=len(earlier) > PAGE_SIZE,
        before=before,
        budget=budget,
        dimension=plot,
        plot=spend_plot(events, budget[plot], row["quota"]["window"]),
    )


@router.get("/goals/{goal_id}/log")
def new_output(client: Reader, goal_id: str, after: int = 0) -> Response:
    log = client.logs(goal_id, after=after)
    chunks: list[dict[str, str]] = []
    room = LOG_CHARS
    while log["chunks"] and room > 1:
        chunk = log["chunks"].pop()
        chunks.append({"title": _title(chunk), "text": printable(tail(chunk["text"], room))})
        room -= len(chunk["text"])
    return JSONResponse({"cursor": log["cursor"], "chunks": chunks[::-1]})


@router.get("/goals/{goal_id}/log.txt")
def whole_log(client: Reader, goal_id: str) -> Response:
    parts, title = [], ""
    for chunk in client.logs(goal_id)["chunks"]:
        if title != (title := _title(chunk)):
            parts.append(f"\n--- {title}\n")
        parts.append(chunk["text"])
    return PlainTextResponse(printable("".join(parts)).lstrip())


def _title(chunk: dict[str, Any]) -> str:
    return f"{chunk['turn_key']} · {chunk['source']}"


def _exchange(client: Client, gate: Document) -> list[Document]:
    """The last message since the gate opened, and its reply."""
    try:
        messages = client.inbox(gate["goal_id"])
    except NotFound:  # Removed a moment ago.
        return []
    return [message for message in messages if message["at"] >= (gate["opened_at"] or "")][-2:]


def _goals(client: Client, standing: str, search: str, number: int) -> Page:
    offset = (number - 1) * PAGE_SIZE
    found = client.goals(standing=standing or None, search=search, offset=offset, limit=PAGE_SIZE)
    if number > (last := _last_page(found["total"])):
        return _goals(client, standing, search, last)
    return Page(found["goals"], number, found["total"])


def _todos(goal: Document, status: str, number: int) -> Page:
    """In the goal's own order, unless that would hide what is open behind pages of done work."""
    todos = [todo for todo in goal["todos"] if status in ("", todo["status"])]
    if len(todos) > PAGE_SIZE:
        todos.sort(key=lambda todo: (todo["status"] != "open", todo["priority"]))
    number = min(number, _last_page(len(todos)))
    return Page(todos[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, len(todos))


def _last_page(total: int) -> int:
    return max(ceil(total / PAGE_SIZE), 1)


def _telling_dimension(budget: dict[str, wording.Meter]) -> Literal["usd", "tokens", "turns"]:
    if budget["usd"].limit is None and budget["tokens"].limit is not None:
        return "tokens"
    return "usd" if budget["usd"].used else "tokens" if budget["tokens"].used else "turns"
