"""Templates, with everything escaped."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from loopx.model.text import head, one_line, printable
from loopx.web.access import session_of
from loopx.web.pages import wording
from loopx.web.problems import Problem

STATIC = Path(__file__).with_name("static")

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(RESULTS=wording.RESULTS, meters=wording.meters, tightest=wording.tightest)
_templates.filters.update(
    amount=wording.amount,
    count=wording.count,
    diff_lines=wording.diff_lines,
    raised_limits=wording.raised_limits,
    relative=wording.relative,
    sentence=wording.sentence,
    span=wording.span,
    head=head,
    one_line=one_line,
    without_login=wording.without_login,
)


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    def link(**changes: object) -> str:
        """This page, with some of its query changed."""
        query = {**request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return f"{request.url.path}?{kept}".rstrip("?")

    context = {"fleet": None, "version": "", **context}
    page = _templates.get_template(template).render(context, session=session_of(request), link=link)
    return HTMLResponse(printable(page), status)


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        back = f"{request.url.path}?{request.url.query}" if request.method == "GET" else "/"
        page = render(request, "sign_in.html", 401, back=back.rstrip("?"), name="", failed=False)
    else:
        page = render(request, "problem.html", problem.status, problem=problem)
    page.headers.update(problem.headers or {})
    return page
