"""The web application: the API, the pages, the metrics and the health check."""

from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from loopx.client import Client
from loopx.errors import Unavailable
from loopx.web import lark, metrics, problems
from loopx.web.access import Access, require_reader, require_token
from loopx.web.api import fleet, goals, openapi, todos
from loopx.web.api.inputs import Reader
from loopx.web.middleware import BodyLimit, SafeHeaders
from loopx.web.pages import forms, rendering, views
from loopx.web.token import api_token

_operations = APIRouter(tags=["operations"])


def create_app(client: Client) -> FastAPI:
    app = FastAPI(
        title="LoopX",
        version=version("loopx-fleet"),
        description="Whoever has the token can submit a goal, and so run commands on workers.",
        openapi_url=None,  # Served below, behind the token.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.client, app.state.access = client, Access(api_token(client.settings))
    guard = [Depends(require_token)]
    for router in (goals.router, todos.router, fleet.router):
        app.include_router(router, prefix="/api", dependencies=guard, responses=openapi.PROBLEMS)
    for router in (_operations, views.router, forms.router):
        app.include_router(router)
    app.include_router(lark.router(client), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=rendering.STATIC))
    app.add_middleware(BodyLimit)
    app.add_middleware(SafeHeaders)
    for kind in problems.EXPECTED:
        app.add_exception_handler(kind, _explain)
    return app


@_operations.get("/healthz")
def health(client: Reader) -> Response:
    """200 while Redis answers, and 503 otherwise. It needs no token, so it says no more."""
    try:
        client.pools()
    except Unavailable:
        return JSONResponse({"ok": False}, 503)
    return JSONResponse({"ok": True})


@_operations.get(
    "/metrics", dependencies=[Depends(require_reader)], response_class=PlainTextResponse
)
def prometheus_metrics(client: Reader) -> Response:
    """The whole fleet's numbers, whichever web server is asked."""
    return Response(metrics.exposition(client.overview()), media_type=metrics.CONTENT_TYPE)


@_operations.get("/openapi.json", dependencies=[Depends(require_reader)], include_in_schema=False)
def openapi_document(request: Request) -> Response:
    return JSONResponse(openapi.document(request.app))


def _explain(request: Request, error: Exception) -> Response:
    problem, path = problems.problem_of(error), request.scope["path"]
    is_page = path in ("/", "/sign-in", "/sign-out") or path.startswith("/goals/")
    if is_page and request.headers.get("accept") != "application/json":
        return rendering.problem_page(request, problem)
    return problem.as_json()
