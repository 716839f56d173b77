"""What the pages' forms do. Each works without the script, and ends back on its page."""

import re
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from loopx.client import Client
from loopx.errors import BadInput
from loopx.model.text import one_line
from loopx.web.access import (
    SESSION_SECONDS,
    Session,
    access_of,
    cookie_name,
    same_secret,
    session_of,
)
from loopx.web.api.inputs import RawBody, Reader
from loopx.web.pages.rendering import render
from loopx.web.pages.wording import DIMENSIONS

router = APIRouter(include_in_schema=False)


def _fields(body: RawBody) -> dict[str, str]:
    pairs = parse_qsl(body.decode(errors="replace"))
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Form = Annotated[dict[str, str], Depends(_fields)]


def _sender(request: Request, form: Form) -> Session:
    if (session := session_of(request)) is None:
        raise HTTPException(401, "Your session has ended. Sign in again")
    if not same_secret(form.get("csrf", ""), session.csrf):
        raise HTTPException(403, "This form is not from your session. Reload the page")
    return session


Sender = Annotated[Session, Depends(_sender)]


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return render(request, "sign_in.html", back="/", name="", failed=False)


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    access, name = access_of(request), one_line(form.get("name", ""), 60)
    if not access.is_token(form.get("token", "").strip()):
        return render(request, "sign_in.html", 401, back=_back(form), name=name, failed=True)
    response = RedirectResponse(_back(form), 303)
    response.set_cookie(
        cookie_name(request),
        access.start_session(name or "web"),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",  # So that a link in a notification opens signed in.
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request, session: Sender) -> Response:
    access_of(request).end_session(session)
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(request))
    return response


@router.post("/goals/{goal_id}")
def act(request: Request, client: Reader, session: Sender, goal_id: str, form: Form) -> Response:
    _apply(client.acting_as(session.name), goal_id, form)
    if request.headers.get("accept") == "application/json":
        return Response(status_code=204)
    return RedirectResponse(_back(form), 303)


def _apply(client: Client, goal_id: str, form: dict[str, str]) -> None:
    text, gate_id = form.get("text", ""), form.get("gate_id", "")
    limits = {name: form[name] for name in DIMENSIONS if name in form}
    actions: dict[str, Callable[[], None]] = {
        "approve": lambda: client.approve(goal_id, gate_id, text),
        "reject": lambda: client.reject(goal_id, gate_id, text),
        "reply": lambda: client.send_message(goal_id, text),
        "pause": lambda: client.pause(goal_id),
        "resume": lambda: client.resume(goal_id),
        "retry": lambda: client.retry(goal_id),
        "raise": lambda: client.set_quota(goal_id, **limits),
    }
    if (action := actions.get(form.get("do", ""))) is None:
        raise BadInput.at("do", f"use one of {', '.join(actions)}")
    action()


def _back(form: dict[str, str]) -> str:
    """Only ever one of these pages, so that a link cannot send a person to another site."""
    back = form.get("back", "")
    return back if re.fullmatch(r"/(goals/[\w.-]+)?(\?[!-~]*)?", back, re.ASCII) else "/"
