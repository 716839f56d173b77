"""Goals: submitting them, steering them and looking at them."""

import asyncio
import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from loopx.client import Client
from loopx.inputs.goal_fields import GoalFields, LimitFields
from loopx.model.action import Standing
from loopx.model.goal import GoalStatus
from loopx.service.transitions import no_such_goal
from loopx.web.api import shapes
from loopx.web.api.inputs import JsonBody, Reader, Writer, checked
from loopx.web.api.openapi import route

Document = dict[str, Any]
WAIT_STEP_SECONDS = 0.2

router = APIRouter(prefix="/goals", tags=["goals"])


def summary(client: Client, goal_id: str) -> Document:
    """What an action answers: where the goal stands after it."""
    if not (found := client.summaries([goal_id])):
        raise no_such_goal(goal_id)
    return found[0]


@router.post("", **route(GoalFields, shapes.Summary, 201))
def submit_goal(client: Writer, goal: JsonBody, response: Response) -> Document:
    """Store a goal. The same goal again changes nothing, and an edited one keeps its progress."""
    goal_id = client.submit(goal)
    response.headers["Location"] = f"/api/goals/{goal_id}"
    return summary(client, goal_id)


@router.get("", **route(gives=shapes.GoalList))
def list_goals(
    client: Reader,
    standing: Standing | None = None,
    search: Annotated[str, Query(description="Part of an id.")] = "",
    offset: int = 0,
    limit: Annotated[int, Query(ge=0, le=1000)] = 50,
) -> Document:
    """One page of summaries, newest first."""
    return client.goals(standing=standing, search=search, offset=offset, limit=limit)


@router.get("/{goal_id}", **route(gives=shapes.Goal))
def show_goal(client: Reader, goal_id: str) -> Document:
    """The goal's fields, with its state and every todo."""
    return client.goal(goal_id)


@router.delete("/{goal_id}", status_code=204)
def remove_goal(client: Writer, goal_id: str) -> None:
    """Stop the goal and forget it. Its branch and its files stay."""
    client.remove(goal_id)


@router.get("/{goal_id}/wait", **route(gives=shapes.Goal))
async def wait_for_goal(
    client: Reader,
    goal_id: str,
    timeout: Annotated[float, Query(ge=0, le=300, description="Seconds.")] = 30,
) -> Document:
    """The goal, as soon as it has ended or the time is up. Its `status` says which."""
    give_up_at = time.monotonic() + timeout
    # Not `client.wait`: a few dozen callers would hold every thread of the server.
    while (left := give_up_at - time.monotonic()) > 0:
        if GoalStatus((await run_in_threadpool(summary, client, goal_id))["status"]).has_ended:
            break
        await asyncio.sleep(min(left, WAIT_STEP_SECONDS))
    return await run_in_threadpool(client.goal, goal_id)


@router.post("/{goal_id}/pause", **route(gives=shapes.Summary))
def pause_goal(client: Writer, goal_id: str) -> Document:
    """No new turn starts. The running one finishes."""
    client.pause(goal_id)
    return summary(client, goal_id)


@router.post("/{goal_id}/resume", **route(gives=shapes.Summary))
def resume_goal(client: Writer, goal_id: str) -> Document:
    """Lift a pause."""
    client.resume(goal_id)
    return summary(client, goal_id)


@router.post("/{goal_id}/retry", **route(gives=shapes.Summary))
def retry_goal(client: Writer, goal_id: str) -> Document:
    """Clear back-off and health marks, and try `accept` again."""
    client.retry(goal_id)
    return summary(client, goal_id)


@router.post("/{goal_id}/cancel", **route(gives=shapes.Summary))
def cancel_goal(client: Writer, goal_id: str) -> Document:
    """End the goal for good, and stop its running turn."""
    client.cancel(goal_id)
    return summary(client, goal_id)


@router.patch("/{goal_id}/quota", **route(LimitFields, shapes.Summary))
def set_quota(client: Writer, goal_id: str, limits: JsonBody) -> Document:
    """Change the limits that are given, and keep the others."""
    checked(LimitFields, limits)
    client.set_quota(goal_id, **limits)
    return summary(client, goal_id)


@router.get("/{goal_id}/should-run", **route(gives=shapes.Decision))
def should_run(
    client: Reader, goal_id: str, include_detail: Literal["scheduler"] | None = None
) -> Document:
    """The decision, with every blocker and its remedy."""
    decision = client.should_run(goal_id, [include_detail] if include_detail else [])
    if not decision["ok"]:
        raise no_such_goal(goal_id)
    return decision


@router.get("/{goal_id}/history", **route(gives=list[shapes.Event]))
def history(
    client: Reader, goal_id: str, after: int = 0, latest: int | None = None
) -> list[Document]:
    """Events whose `seq` is above `after`, oldest first; at most the `latest` few."""
    return client.history(goal_id, after=after, latest=latest)


@router.get("/{goal_id}/logs")
def logs(client: Reader, goal_id: str, after: int = 0) -> Document:
    """Output of hosts and checks. To follow it, pass the returned `cursor` as `after`."""
    return client.logs(goal_id, after=after)


@router.get("/{goal_id}/report")
def report(client: Reader, goal_id: str) -> Document:
    """What the goal cost in time, money and people's attention."""
    return client.report(goal_id)


@router.get("/{goal_id}/prompt", response_class=PlainTextResponse)
def prompt(client: Reader, goal_id: str) -> str:
    """What the host would be told in the goal's next turn."""
    return client.prompt(goal_id)
