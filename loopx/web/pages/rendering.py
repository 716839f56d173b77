"""Templates, with everything escaped."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Header, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from loopx.actions import Role
from loopx.model.text import digest, head, one_line, printable
from loopx.web.access import session_of
from loopx.web.pages import patches, wording
from loopx.web.problems import Problem

STATIC = Path(__file__).with_name("static")
UNCHANGED, OUTDATED = 204, 205
"""The answers to an open page that needs no update, or that must be loaded again."""

ShownVersion = Annotated[str | None, Header(alias="X-Shown-Version")]

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    LIMITS=wording.LIMITS, ROLES=list(Role), meters=wording.meters, tightest=wording.tightest
)
_templates.filters.update(
    amount=wording.amount,
    count=wording.count,
    digest=lambda value: digest(repr(value)),
    head=head,
    one_line=one_line,
    quantity=wording.quantity,
    relative=wording.relative,
    result=wording.result,
    score=wording.score,
    sentence=wording.sentence,
    span=wording.span,
    turn_name=wording.turn_name,
    visible=patches.visible,
    window=wording.window,
)


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """Render a page. One that is given a `version` asks again every few seconds, and sends it."""
    session = session_of(request)

    def link(**changes: object) -> str:
        """This page, with some of its query changed."""
        query = {**request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return f"{request.url.path}?{kept}".rstrip("?")

    def may(action: str) -> bool:
        return session is not None and session.may(action)

    context = {"fleet": None, "version": None, "search": "", **context}
    page = _templates.get_template(template).render(context, session=session, link=link, may=may)
    return HTMLResponse(printable(page), status)


def problem_page(request: Request, problem: Problem) -> Response:
    is_get = request.method == "GET"
    if problem.status == 401:
        back = f"{request.url.path}?{request.url.query}" if is_get else "/"
        page = render(request, "sign_in.html", 401, back=back.rstrip("?"), name="", error="")
    else:
        version = "" if is_get and problem.status == 503 else None
        page = render(request, "problem.html", problem.status, problem=problem, version=version)
    page.headers.update(problem.headers or {})
    return page
