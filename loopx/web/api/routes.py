"""Makes a route of each action. Arguments come from the path, and from the query or a JSON body."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from itertools import chain, islice
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from pydantic.json_schema import models_json_schema

from loopx.actions import ACTIONS, Action, fields_of, read_arguments
from loopx.client import Client, Document
from loopx.errors import BadInput, Mistake
from loopx.inputs.goal_fields import GoalFields
from loopx.inputs.section import Section
from loopx.service.transitions import no_such_goal
from loopx.web.api import shapes
from loopx.web.api.inputs import RawBody, Reader, RequestId, TokenHolder, json_object, summary

WAIT_STEP_SECONDS = 0.2
_REFERENCE = "#/components/schemas/{model}"
_CREATING = ("submit", "add_todo", "send_message", "prefer", "feedback", "create_token")
_IN_A_QUERY: dict[tuple[str, str], Any] = {
    ("goals", "limit"): Annotated[int, Query(ge=0, le=1000)],
    ("report_since", "limit"): Annotated[int, Query(ge=0, le=1000)],
    ("summaries", "goal_ids"): Annotated[list[str], Query(alias="goal_id", max_length=1000)],
    ("should_run", "include_detail"): Annotated[list[str], Query()],
}


def router() -> APIRouter:
    routes = APIRouter(prefix="/api", responses=shapes.PROBLEMS)
    for action in ACTIONS.values():
        method, path = action.route.split()
        status, answer = _status(action), shapes.ANSWERS.get(action.name)
        if answer is None and _answers_with_the_goal(action):
            answer = shapes.Summary
        routes.add_api_route(
            path,
            _BY_HAND.get(action.name) or _endpoint(action),
            methods=[method],
            name=action.name,
            operation_id=action.name,
            description=f"{action.description}\n\nRole: {action.role}.",
            tags=[action.role.value],
            dependencies=[Depends(_guard(action))],
            status_code=status,
            response_model=None,
            responses={status: {"model": answer}} if answer else None,
            openapi_extra=_described_body(action),
        )
    return routes


def document(app: FastAPI) -> Document:
    """The OpenAPI document, with the same schemas that bodies are checked against."""
    described = app.openapi()
    models = dict.fromkeys(model for action in ACTIONS.values() if (model := _body_of(action)))
    _, bodies = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    described["components"]["schemas"].update(bodies["$defs"])
    return described


def _guard(action: Action) -> Callable[..., Any]:
    async def check_role(caller: TokenHolder) -> None:
        caller.require(action.name)

    return check_role


def _endpoint(action: Action) -> Callable[..., Response]:
    in_path = _in_path(action)

    def endpoint(
        client: Reader,
        caller: TokenHolder,
        body: RawBody = b"",
        request_id: RequestId = None,
        **given: Any,
    ) -> Response:
        if "goal" in action.parameters:
            given = {"goal": json_object(body)}
        elif _body_of(action):
            given |= read_arguments(action, json_object(body), in_path)
        result = caller._replace(request_id=request_id).perform(client, action.name, **given)
        if _answers_with_the_goal(action):
            result = summary(client, given["goal_id"])
        return _response(client, action, result)

    # FastAPI reads and documents whatever the signature names.
    wanted: dict[str, Any] = {"client": Reader, "caller": TokenHolder}
    wanted |= {} if action.read_only else {"body": RawBody, "request_id": RequestId}
    wanted |= dict.fromkeys(in_path, str)
    parameters = [Parameter(n, Parameter.KEYWORD_ONLY, annotation=a) for n, a in wanted.items()]
    for name, parameter in action.parameters.items() if action.read_only else ():
        if name not in in_path:
            annotation = _IN_A_QUERY.get((action.name, name), parameter.annotation)
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation))
    endpoint.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


def _response(client: Client, action: Action, result: Any) -> Response:
    status = _status(action)
    match action.name:
        case _ if status == 204:
            return Response(status_code=status)
        case "prompt":
            return PlainTextResponse(result)
        case "should_run" if not result["ok"]:
            raise no_such_goal(result["goal_id"])
        case "add_todo":
            return JSONResponse({"id": result}, status)
        case "submit":
            if rows := client.summaries([result]):
                return JSONResponse(rows[0], status, {"Location": f"/api/goals/{result}"})
            stored = next((each for each in client.triggers() if each["id"] == result), None)
            return JSONResponse(stored or {"id": result}, status)
    return JSONResponse(result, status)


def _status(action: Action) -> int:
    return 204 if action.route.startswith("DELETE") else 201 if action.name in _CREATING else 200


def _answers_with_the_goal(action: Action) -> bool:
    returns_nothing = action.handler.__annotations__["return"] is None
    return returns_nothing and "goal_id" in action.parameters and _status(action) != 204


def _in_path(action: Action) -> tuple[str, ...]:
    return tuple(re.findall(r"{(\w+)}", action.route))


def _body_of(action: Action) -> type[Section] | None:
    if action.read_only or action.name in _BY_HAND:
        return None
    if "goal" in action.parameters:
        return GoalFields
    model = fields_of(action, _in_path(action))
    return model if model.model_fields else None


def _described_body(action: Action) -> Document | None:
    if action.name == "import_file":
        return {"requestBody": {"content": {"application/jsonl": {"schema": {}}}}}
    if (model := _body_of(action)) is None:
        return None
    schema = {"$ref": _REFERENCE.format(model=model.__name__)}
    required = any(field.is_required() for field in model.model_fields.values())
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


# The routes that stream, wait or take a file.


def _streamed(pieces: Iterator[str], media_type: str) -> Response:
    # Each step of the stream is a trip to a thread, so it carries many pieces.
    steps = iter(lambda: "".join(islice(pieces, 100)), "")
    first = list(islice(steps, 1))  # While an outage can still be answered with a status.
    return StreamingResponse(chain(first, steps), media_type=media_type)


def _whole_status(client: Reader) -> Response:
    return _streamed(client.status_json(), "application/json")


def _export(client: Reader) -> Response:
    return _streamed((f"{line.rstrip()}\n" for line in client.export()), "application/jsonl")


def _import(client: Reader, body: RawBody) -> dict[str, int]:
    with NamedTemporaryFile() as file:
        file.write(body)
        file.flush()
        try:
            return client.import_file(file.name)
        except BadInput as error:
            # The caller knows nothing of the file.
            named = (Mistake(at.replace(file.name, ""), why) for at, why in error.mistakes)
            raise BadInput.of(named, "body") from None


async def _wait(
    client: Reader,
    goal_id: str,
    timeout: Annotated[
        float, Query(ge=0, le=300, description="Seconds, after which it answers as it stands.")
    ] = 30,
) -> Any:
    give_up_at = time.monotonic() + timeout
    # Not `client.wait`: a few dozen callers would take every thread of the server.
    while (left := give_up_at - time.monotonic()) > 0:
        if (await run_in_threadpool(summary, client, goal_id, brief=True))["ended_at"]:
            break
        await asyncio.sleep(min(left, WAIT_STEP_SECONDS))
    return await run_in_threadpool(client.goal, goal_id)


_BY_HAND: dict[str, Callable[..., Any]] = {
    "status": _whole_status,
    "export": _export,
    "import_file": _import,
    "wait": _wait,
}
