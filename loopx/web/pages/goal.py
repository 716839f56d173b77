"""A goal's page, and its log."""

import time
from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from loopx.client import Client, Document
from loopx.model.text import digest, one_line, printable
from loopx.web.access import require_reader
from loopx.web.api.inputs import Reader, summary
from loopx.web.pages import wording
from loopx.web.pages.paging import (
    CARDS_SHOWN,
    EVENTS_AT_ONCE,
    PAGE_SIZE,
    HowMany,
    PageNumber,
    last_page,
    more_than,
    page_of,
)
from loopx.web.pages.plot import metric_plot, spend_plot
from loopx.web.pages.rendering import UNCHANGED, ShownVersion, render

MESSAGES_SHOWN = 8
REDRAW_SECONDS = 20

router = APIRouter(dependencies=[Depends(require_reader)], include_in_schema=False)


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
        more_needs=more_than(needs) if len(gates) > needs else None,
        messages=inbox[-messages:],
        more_messages=more_than(messages) if len(inbox) > messages else None,
        todos=_todos(goal, todos, page),
        todo_filter=todos,
        todo_counts=Counter(todo["status"] for todo in goal["todos"]),
        timeline=events[-PAGE_SIZE:][::-1],
        has_older=len(events) > PAGE_SIZE,
        before=before,
        land_failure=next((e for e in reversed(latest) if e["kind"] == "land_failed"), None),
        fates=wording.fates([*events, *latest], row["queue"]),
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
