"""What the pages' forms do. Each works without the script, and ends back on its page."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse

from loopx.actions import Caller
from loopx.client import Client
from loopx.errors import BadInput, LoopXError
from loopx.model.text import one_line, printable
from loopx.web import access
from loopx.web.api.inputs import RawBody, Reader
from loopx.web.pages import wording
from loopx.web.pages.rendering import render

# The client's methods that a form can name in its field "do", with the fields that each takes.
_GOAL_ACTIONS = {
    "approve": ("gate_id", "note", "if_version"),
    "reject": ("gate_id", "note", "if_version"),
    "send_message": ("text",),
    "pause": (),
    "resume": (),
    "retry": (),
    "cancel": (),
    "remove": (),
    "set_quota": (*wording.LIMITS, "if_version"),
    "add_todo": ("text",),
    "complete_todo": ("todo_id",),
    "drop_todo": ("todo_id",),
    "reject_turn": ("turn", "note"),
}
_POOL_ACTIONS = {"set_pool": (*wording.LIMITS, "if_version")}
_TRIGGER_ACTIONS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("pause_trigger", "resume_trigger", "run_trigger", "remove_trigger"), ()
)

router = APIRouter(include_in_schema=False)


def _fields(body: RawBody) -> dict[str, str]:
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Form = Annotated[dict[str, str], Depends(_fields)]
SignedIn = Annotated[Caller, Depends(access.require_session)]


def _sender(caller: SignedIn, form: Form) -> Caller:
    if not access.same_secret(form.get("csrf", ""), caller.csrf):
        raise HTTPException(403, "This form is not from your session. Reload the page")
    return caller


Sender = Annotated[Caller, Depends(_sender)]


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return render(request, "sign_in.html", back="/", name="", error="")


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    name, response = one_line(form.get("name", ""), 60), RedirectResponse(_back(form), 303)
    try:
        access.sign_in(request, response, form.get("token", ""), name)
    except HTTPException as refusal:
        shown = {"back": _back(form), "name": name, "error": refusal.detail}
        page = render(request, "sign_in.html", refusal.status_code, **shown)
        page.headers.update(refusal.headers or {})
        return page
    return response


@router.post("/sign-out")
def sign_out(request: Request, _: Sender) -> Response:
    response = RedirectResponse("/sign-in", 303)
    access.sign_out(request, response)
    return response


@router.post("/goals/{goal_id}")
def act_on_goal(request: Request, client: Reader, by: Sender, goal_id: str, form: Form) -> Response:
    # A gate's one text field is the note of an answer, or else a message.
    form.setdefault("text", form.get("note", ""))
    if form.get("do") == "approve" and "is_question" in form and not form["text"].strip():
        raise HTTPException(422, f"{goal_id}: Write your answer first")
    return _act(request, client, by, form, _GOAL_ACTIONS, goal_id=goal_id)


@router.post("/pools/{name}")
def act_on_pool(request: Request, client: Reader, by: Sender, name: str, form: Form) -> Response:
    return _act(request, client, by, form, _POOL_ACTIONS, name=name)


@router.post("/triggers/{name}")
def act_on_trigger(request: Request, client: Reader, by: Sender, name: str, form: Form) -> Response:
    return _act(request, client, by, form, _TRIGGER_ACTIONS, trigger_id=name)


@router.post("/tokens/{name}")
def act_on_token(request: Request, client: Reader, by: Sender, name: str, form: Form) -> Response:
    return _act(request, client, by, form, {"revoke_token": ()}, name=name)


def _act(
    request: Request,
    client: Client,
    by: Caller,
    form: dict[str, str],
    actions: dict[str, tuple[str, ...]],
    **subject: str,
) -> Response:
    if (action := form.get("do", "")) not in actions:
        raise BadInput.at("do", f"use one of {', '.join(actions)}")
    # An empty limit is one that is left as it is.
    given = [f for f in actions[action] if form.get(f) or f not in (*wording.LIMITS, "if_version")]
    try:
        result = by.perform(client, action, **subject, **{f: form.get(f, "") for f in given})
    except BadInput as error:
        raise type(error)(": ".join((*subject.values(), wording.refusal(error)))) from None
    if request.headers.get("accept") == "application/json":
        return JSONResponse({"note": printable(wording.outcome(action, result))})
    return RedirectResponse(_back(form), 303)


@router.post("/goals/{goal_id}/land")
def land(request: Request, client: Reader, by: Sender, goal_id: str, form: Form) -> Response:
    """Land the goal, and answer with the checks' output as it is printed."""
    by.require("land")
    choices = {"squash": "squash" in form, "if_version": form.get("if_version") or None}
    progress = _landing(client, by, goal_id=goal_id, **choices)
    if request.headers.get("accept") == "application/json":
        lines = (f"{json.dumps(news)}\n" for news in progress)
    else:
        lines = (f"{news['output']}{news.get('verdict', '')}" for news in progress)
    return StreamingResponse(lines, media_type="text/plain", headers={"X-Accel-Buffering": "no"})


def _landing(client: Client, by: Caller, **arguments: Any) -> Iterator[dict[str, str]]:
    """Land in a thread of its own, which finishes even if the browser goes away."""
    printed: SimpleQueue[tuple[str, str]] = SimpleQueue()
    thread = ThreadPoolExecutor(1)
    arguments["on_output"] = lambda check, text: printed.put((check, text))
    landing = thread.submit(by.perform, client, "land", **arguments)
    landing.add_done_callback(lambda _: printed.put(("", "")))
    thread.shutdown(wait=False)
    last = ""
    for check, text in iter(printed.get, ("", "")):
        yield {"output": text if check == last else f"\n--- {check}\n{text}"}
        last = check
    try:
        end = landing.result()
    except LoopXError as error:
        end = {"landed": False, "reason": wording.refusal(error), "detail": "", "remedy": ""}
    if end["landed"]:
        verdict = f"Landed {end['goal_id']} on {end['base']}, at {end['commit'][:8]}."
    else:
        verdict = f"Not landed. {wording.sentence(end['reason'])}"
        verdict += "\nThe goal's page can hand it back to the agent." if end["remedy"] else ""
    detail = "" if last else printable(end["detail"])  # Else it repeats what the checks printed.
    yield {"output": f"{detail}\n", "verdict": verdict, "tone": "good" if end["landed"] else "bad"}


def _back(form: dict[str, str]) -> str:
    """Only ever one of these pages, so that a link cannot send a person to another site."""
    back = form.get("back", "")
    ours = r"/(new|admin|goals/[\w.-]+(/changes|/turns/[\w-]+)?)?(\?[!-~]*)?"
    return back if re.fullmatch(ours, back, re.ASCII) else "/"
