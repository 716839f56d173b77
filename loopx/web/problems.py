"""Every failure as a status, a sentence and the fields at fault."""

from collections.abc import Mapping
from typing import NamedTuple

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from loopx.actions import Forbidden
from loopx.errors import (
    BadInput,
    LoopXError,
    Mistake,
    NewerFormat,
    NotFound,
    Refused,
    Unavailable,
    WorkspaceError,
)
from loopx.model.text import printable

EXPECTED = (LoopXError, HTTPException, RequestValidationError, ClientDisconnect)
_STATUSES = (
    (Forbidden, 403),
    (NotFound, 404),
    (Refused, 409),
    (NewerFormat, 409),
    (WorkspaceError, 409),
    (BadInput, 422),
    (Unavailable, 503),
    (ClientDisconnect, 400),
)


class Problem(NamedTuple):
    status: int
    message: str
    mistakes: tuple[Mistake, ...] = ()
    headers: Mapping[str, str] | None = None

    def as_json(self) -> Response:
        mistakes = [
            {"field": printable(field) or "body", "problem": printable(problem)}
            for field, problem in self.mistakes
        ]
        document = {"error": printable(self.message), "mistakes": mistakes}
        return JSONResponse(document, self.status, self.headers)


def problem_of(error: Exception) -> Problem:
    if isinstance(error, RequestValidationError):
        error = BadInput.of(Mistake(str(each["loc"][1]), each["msg"]) for each in error.errors())
    if isinstance(error, HTTPException):
        too_large = (Mistake("body", error.detail),) if error.status_code == 413 else ()
        return Problem(error.status_code, error.detail, too_large, error.headers)
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    mistakes = error.mistakes if isinstance(error, BadInput) else ()
    return Problem(status, str(error), mistakes, {"Retry-After": "1"} if status == 503 else None)
