"""What spans goals: the overview, open gates, pools, preferences and the export."""

from itertools import chain, islice
from tempfile import NamedTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from loopx.errors import BadInput, Mistake
from loopx.inputs.goal_fields import LimitFields
from loopx.web.api import shapes
from loopx.web.api.goals import Document
from loopx.web.api.inputs import JsonBody, RawBody, Reader, Writer, body_of, checked
from loopx.web.api.openapi import route

Preference = Annotated[shapes.PreferenceFields, Depends(body_of(shapes.PreferenceFields))]
Feedback = Annotated[shapes.FeedbackFields, Depends(body_of(shapes.FeedbackFields))]
_EXPORT_BODY: Document = {"requestBody": {"content": {"application/jsonl": {"schema": {}}}}}

router = APIRouter()


class JsonLines(StreamingResponse):
    media_type = "application/jsonl"


@router.get("/overview", tags=["fleet"])
def overview(client: Reader) -> Document:
    """Workers, beat, pools, totals, and how many goals stand where. Cheap at any size."""
    return client.overview()


@router.get("/status", tags=["fleet"])
def status(client: Reader) -> Document:
    """The overview, with every goal in full."""
    return client.status()


@router.get("/summaries", tags=["goals"], **route(gives=list[shapes.Summary]))
def summaries(
    client: Reader, goal_id: Annotated[list[str], Query(max_length=1000)]
) -> list[Document]:
    """The summaries of those of these goals that exist."""
    return client.summaries(goal_id)


@router.get("/export", tags=["fleet"], response_class=JsonLines)
def export(client: Reader) -> JsonLines:
    """The whole ledger, as JSON Lines for `loopx import`."""
    lines = (f"{line.rstrip()}\n" for line in client.export())
    first = list(islice(lines, 1))  # While an outage can still be answered with a status.
    return JsonLines(chain(first, lines))


@router.post("/import", tags=["fleet"], openapi_extra=_EXPORT_BODY)
def import_export(client: Reader, body: RawBody) -> dict[str, int]:
    """Add what an export has and this ledger lacks. Past the body limit, use `loopx import`."""
    with NamedTemporaryFile() as file:
        file.write(body)
        file.flush()
        try:
            return client.import_file(file.name)
        except BadInput as error:
            # The caller knows nothing of the file.
            named = (Mistake(at.replace(file.name, ""), why) for at, why in error.mistakes)
            raise BadInput.of(named, "body") from None


@router.get("/gates", tags=["gates"], **route(gives=list[shapes.Gate]))
def list_gates(client: Reader, goal_id: str | None = None, limit: int = 1000) -> list[Document]:
    """The open gates of one goal or of all, longest waiting first, each with its evidence."""
    return client.gates(goal_id, limit)


@router.get("/pools", tags=["pools"])
def list_pools(client: Reader) -> list[Document]:
    """Shared budgets, with what is used and reserved."""
    return client.pools()


@router.patch("/pools/{name}", tags=["pools"], **route(LimitFields))
def set_pool(client: Writer, name: str, limits: JsonBody) -> Document:
    """Create or change a shared budget. A pool has no `compute` and no `replies`."""
    checked(LimitFields, limits)
    return client.set_pool(name, **limits)


@router.post("/preferences", tags=["memory"], **route(shapes.PreferenceFields, shapes.Created, 201))
def add_preference(client: Writer, preference: Preference) -> Document:
    """Advice for later prompts."""
    return client.prefer(**preference.model_dump())


@router.get("/preferences", tags=["memory"])
def list_preferences(client: Reader, goal_id: str | None = None) -> list[Document]:
    """All of them, or those that reach one goal."""
    return client.preferences(goal_id)


@router.delete("/preferences/{preference_id}", tags=["memory"], status_code=204)
def revoke_preference(client: Writer, preference_id: str) -> None:
    """Later prompts no longer carry it."""
    client.revoke(preference_id)


@router.post(
    "/goals/{goal_id}/turns/{turn_key:path}/feedback",
    tags=["memory"],
    **route(shapes.FeedbackFields, shapes.Created, 201),
)
def rate_turn(client: Writer, goal_id: str, turn_key: str, feedback: Feedback) -> Document:
    """Later turns in that scope are told, until it is revoked."""
    return client.feedback(goal_id, turn_key, **feedback.model_dump())
