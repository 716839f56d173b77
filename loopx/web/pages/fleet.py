"""The first page: what finished, what it cost and what needs a person, and then every goal."""

import time
from functools import lru_cache
from typing import Literal

from fastapi import APIRouter, Depends, Request, Response

from loopx.client import Client, Document
from loopx.errors import NotFound
from loopx.model.action import Standing
from loopx.web.access import require_reader
from loopx.web.api.inputs import Reader
from loopx.web.pages.paging import (
    CARDS_SHOWN,
    MOST_SHOWN,
    PAGE_SIZE,
    HowMany,
    PageNumber,
    last_page,
    more_than,
    page_of,
)
from loopx.web.pages.rendering import render

SURVEY_SECONDS = 10
_STOPPED = (Standing.UNHEALTHY, Standing.THROTTLED, Standing.BLOCKED, Standing.WAITING)

router = APIRouter(dependencies=[Depends(require_reader)], include_in_schema=False)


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

    gates = client.gates(limit=needs + 1)
    moment = time.time() // SURVEY_SECONDS, *(counts[s] for s in (*_STOPPED, Standing.COMPLETE))
    period, stuck_ids = _survey(client, since, moment)
    stuck = client.summaries(stuck_ids[:needs], brief=True)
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
        stuck=[(goal, need) for goal in stuck if (need := _need_of(goal))],
        needs_total=max(fleet["goals_with_open_gates"], len(gates)) + len(stuck_ids),
        more_needs=more_than(needs),
        more_finished=more_than(finished) if period["finished"] > finished else None,
        goals=goals,
        standings=standings,
        standing=standing,
        search=search,
        triggers=client.triggers(),
    )


@lru_cache(maxsize=4)
def _survey(client: Client, since: str, _moment: object) -> tuple[Document, list[str]]:
    """Total the period, and find the goals that are stopped until a person acts.

    Both read many goals, and each tab asks every two seconds, so an answer serves for its moment.
    """
    found = (client.goals(standing=each, limit=MOST_SHOWN, brief=True) for each in _STOPPED)
    stuck = [goal["id"] for page in found for goal in page["goals"] if _need_of(goal)]
    return client.report_since(since, limit=0), stuck


def _need_of(goal: Document) -> Document | None:
    """The first blocker that only a person can lift. A gate has a card of its own."""
    needs = (each for each in goal["blockers"] if each["needs_person"] and each["cause"] != "gate")
    return next(needs, None) if goal["standing"] in _STOPPED else None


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
