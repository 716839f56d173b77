"""An admin's pages: adding a goal, tokens, and pruning."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from loopx.actions import Caller
from loopx.client import Client, Document
from loopx.errors import BadInput
from loopx.inputs.goal_file import parse_goal_text
from loopx.model.spec import Template
from loopx.model.text import digest
from loopx.service import warnings
from loopx.service.explain import worst_case
from loopx.web.api.inputs import Reader
from loopx.web.pages import wording
from loopx.web.pages.forms import Form, Sender, SignedIn
from loopx.web.pages.rendering import render

router = APIRouter(include_in_schema=False)


@router.get("/new")
def new_goal_page(request: Request, client: Reader, by: SignedIn) -> Response:
    by.require("submit")
    return render(request, "new.html", fleet=client.overview(), form={})


@router.post("/new")
def add_goal(request: Request, client: Reader, by: Sender, form: Form) -> Response:
    """Check a pasted goal file, and try or store it if asked. Replacing one takes a second step."""
    by.require("submit")
    shown: Document = {"fleet": client.overview(), "form": form}
    suffix = {"yaml": ".yaml", "json": ".json"}.get(form.get("format", ""), ".toml")
    notices: list[str] = []
    try:
        text = form.get("text", "")
        goal = parse_goal_text(text, suffix, source=f"goal{suffix}", notice=notices.append)
        is_template = isinstance(goal, Template)
        others = client.triggers() if is_template else client.summaries([goal.id])
        exists = any(other["id"] == goal.id for other in others)
        if form.get("do") == "submit" and (not exists or form.get("replaces") == goal.id):
            by.perform(client, "submit", goal=goal)
            return RedirectResponse("/#triggers" if is_template else f"/goals/{goal.id}", 303)
        if form.get("do") == "try_checks":
            shown["trials"] = by.perform(client, "try_checks", goal=goal)
    except BadInput as error:
        return render(request, "new.html", 422, **shown, mistakes=str(error).splitlines())
    advice = {
        "cost": worst_case(goal)["text"],
        "warnings": [*notices, *warnings.about(goal, client.goal)],
    }
    return render(request, "new.html", **shown, checked=goal, exists=exists, **advice)


@router.get("/admin")
def admin_page(request: Request, client: Reader, by: SignedIn) -> Response:
    return _admin_page(request, client, by, form={})


@router.post("/admin")
def administer(request: Request, client: Reader, by: Sender, form: Form) -> Response:
    """Create a token, or prune. The answer is a page, since it shows what is stored nowhere."""
    action = "create_token" if form.get("do") == "create_token" else "prune"
    by.require(action)
    try:
        shown = (
            _create_token(client, by, form)
            if action == "create_token"
            else _prune(client, by, form)
        )
    except BadInput as error:
        return _admin_page(request, client, by, 422, form=form, error=wording.refusal(error))
    return _admin_page(request, client, by, **shown)


def _create_token(client: Client, by: Caller, form: dict[str, str]) -> Document:
    given = {field: form.get(field, "") for field in ("name", "role")}
    created = by.perform(client, "create_token", **given, expires=form.get("expires") or None)
    return {"form": {}, "created": created}


def _prune(client: Client, by: Caller, form: dict[str, str]) -> Document:
    """List what would be pruned, and prune only if that is the list that the person was shown."""
    age = form.get("older_than", "")
    pruning = by.perform(client, "prune", older_than=age, dry_run=True)
    if form.get("shown") == (listed := digest(repr(pruning["pruned"]))):
        pruning = by.perform(client, "prune", older_than=age)
    return {"form": form, "pruning": pruning, "listed": listed}


def _admin_page(
    request: Request, client: Client, by: Caller, status: int = 200, **shown: Any
) -> Response:
    tokens = by.perform(client, "tokens")
    return render(request, "admin.html", status, fleet=client.overview(), tokens=tokens, **shown)
