"""What a route is handed: the client, acting for the caller, and the request's body.

Bodies are read here and not by FastAPI, so that the token is checked before a byte of them,
and so that their mistakes are worded as in a goal file.
"""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Request

from loopx.client import Client
from loopx.errors import BadInput
from loopx.inputs.goal_file import without_repeats
from loopx.inputs.section import Section
from loopx.model.text import digest

S = TypeVar("S", bound=Section)


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


async def _raw_body(request: Request) -> bytes:
    return await request.body()


Reader = Annotated[Client, Depends(_client)]
RawBody = Annotated[bytes, Depends(_raw_body)]


def _request_id(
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
) -> str | None:
    """A key that is reused for a different request must not make that one vanish."""
    if not key:
        return None
    return digest(repr((key, request.method, request.scope["path"], digest(body, 32))), 32)


def _writer(
    client: Reader,
    request_id: Annotated[str | None, Depends(_request_id)],
    actor: Annotated[
        str,
        Header(alias="X-LoopX-Actor", max_length=100, description="Who acts, for the history."),
    ] = "http",
) -> Client:
    # Headers arrive as Latin-1, and are nearly always sent as UTF-8.
    name = actor.encode("latin-1").decode(errors="replace").strip()
    return client.acting_as(name or "http", request_id)


def _json_body(body: RawBody) -> dict[str, Any]:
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


Writer = Annotated[Client, Depends(_writer)]
JsonBody = Annotated[dict[str, Any], Depends(_json_body)]


def checked(model: type[S], data: dict[str, Any]) -> S:
    fields, mistakes = model.read(data)
    if mistakes:
        raise BadInput.of(mistakes)
    return fields


def body_of(model: type[S]) -> Callable[[dict[str, Any]], S]:
    def read(data: JsonBody) -> S:
        return checked(model, data)

    return read
