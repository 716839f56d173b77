"""The OpenAPI document, with the same schemas of bodies that goal files are checked against."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from loopx.inputs.goal_fields import GoalFields, LimitFields, TodoFields
from loopx.inputs.section import Section
from loopx.web.api import shapes

_REFERENCE = "#/components/schemas/{model}"
_BODIES: tuple[type[Section], ...] = (
    GoalFields,
    TodoFields,
    LimitFields,
    shapes.AnswerFields,
    shapes.MessageFields,
    shapes.PreferenceFields,
    shapes.FeedbackFields,
    shapes.PollFields,
)
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": shapes.Problem, "description": meaning}
    for status, meaning in {
        401: "The token is missing or wrong.",
        404: "Nothing has that id.",
        409: "The goal's present state rules it out.",
        413: "The body is too large.",
        422: "A field is wrong. Nothing changed.",
        503: "Redis cannot be reached. Try again.",
    }.items()
}


def route(
    takes: type[Section] | None = None, gives: object = None, status: int = 200
) -> dict[str, Any]:
    """Arguments for a route's decorator, which document its body and its answer."""
    arguments: dict[str, Any] = {"status_code": status}
    if gives is not None:
        arguments["responses"] = {status: {"model": gives}}
        arguments["response_model"] = None
    if takes is not None:
        schema = {"$ref": _REFERENCE.format(model=takes.__name__)}
        required = any(field.is_required() for field in takes.model_fields.values())
        body = {"required": required, "content": {"application/json": {"schema": schema}}}
        arguments["openapi_extra"] = {"requestBody": body}
    return arguments


def document(app: FastAPI) -> dict[str, Any]:
    described = app.openapi()
    wanted = [(model, "validation") for model in _BODIES]
    _, bodies = models_json_schema(wanted, ref_template=_REFERENCE)  # type: ignore[arg-type]
    described["components"]["schemas"].update(bodies["$defs"])
    return described
