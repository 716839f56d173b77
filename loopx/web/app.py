"""The web application: the API, the pages, the metrics and the health check."""

from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from loopx.client import Client
from loopx.errors import Unavailable
from loopx.web import hooks, lark, metrics, problems
from loopx.web.access import Access, require_reader
from loopx.web.api import routes, webhook
from loopx.web.api.inputs import Reader
from loopx.web.middleware import BodyLimit, SafeHeaders
from loopx.web.pages import admin, fleet, forms, goal, rendering, review
from loopx.web.token import api_token

_NOT_PAGES = ("/api", "/hooks/", "/lark/", "/static/", "/metrics", "/healthz", "/openapi.json")
_api = routes.router()
_operations = APIRouter(tags=["operations"])


def create_app(client: Client) -> FastAPI:
    app = FastAPI(
        title="LoopX",
        version=version("loopx-fleet"),
        description="Each route is tagged with the least role that may call it.",
        openapi_url=None,  # Served below, behind the token.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.client = client
    app.state.access = Access(client._ledger.store, api_token(client.settings))
    app.router.routes.extend(_api.routes)
    app.include_router(_operations)
    for part in (webhook, fleet, goal, review, forms, admin):
        app.include_router(part.router)
    for signed in (lark, hooks):
        app.include_router(signed.router(client), include_in_schema=False)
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
    return JSONResponse(routes.document(request.app))


def _explain(request: Request, error: Exception) -> Response:
    problem, path = problems.problem_of(error), request.scope["path"]
    if not path.startswith(_NOT_PAGES) and request.headers.get("accept") != "application/json":
        return rendering.problem_page(request, problem)
    return problem.as_json()
