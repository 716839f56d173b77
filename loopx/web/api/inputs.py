"""What a route is handed: the client, the caller, and the request's body.

Bodies are read here and not by FastAPI, so that the token is checked before a byte of them,
and so that their mistakes are worded as in a goal file.
"""

import json
from typing import Annotated, Any

from fastapi import Depends, Header, Request

from loopx.actions import Caller
from loopx.client import Client, Document
from loopx.errors import BadInput
from loopx.inputs.goal_file import without_repeats
from loopx.model.text import digest
from loopx.service.transitions import no_such_goal
from loopx.web.access import require_token


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


async def _raw_body(request: Request) -> bytes:
    return await request.body()


Reader = Annotated[Client, Depends(_client)]
RawBody = Annotated[bytes, Depends(_raw_body)]
TokenHolder = Annotated[Caller, Depends(require_token)]


async def _request_id(
    request: Request,
    body: RawBody,
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            max_length=255,
            description="The same request with the same key changes a goal once, for a week.",
        ),
    ] = None,
    _actor: Annotated[
        str | None,
        Header(
            alias="X-LoopX-Actor",
            max_length=100,
            description="Who acts, for the history. A named token always acts under its own name.",
        ),
    ] = None,
) -> str | None:
    """The id covers the request too, so that a key which is reused for another loses nothing."""
    if not key:
        return None
    return digest(repr((key, request.method, request.scope["path"], digest(body, 32))), 32)


RequestId = Annotated[str | None, Depends(_request_id)]


def json_object(body: bytes) -> dict[str, Any]:
    try:
        data = json.loads(body, object_pairs_hook=without_repeats) if body.strip() else {}
    except BadInput as error:
        raise BadInput.at("body", error.mistakes[0].problem) from None
    except ValueError as error:
        raise BadInput.at("body", f"is not JSON: {error}") from None
    except RecursionError:
        raise BadInput.at("body", "is nested too deeply") from None
    if not isinstance(data, dict):
        raise BadInput.at("body", "must be a JSON object, with named fields")
    return data


def summary(client: Client, goal_id: str, *, brief: bool = False) -> Document:
    """A goal's row, which is also what most actions answer with."""
    if not (found := client.summaries([goal_id], brief=brief)):
        raise no_such_goal(goal_id)
    return found[0]
