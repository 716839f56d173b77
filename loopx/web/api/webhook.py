"""A monitor's webhook, which takes an operator's token or the monitor's own secret."""

import hmac
import os
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool

from loopx.actions import Caller, Role
from loopx.client import Document
from loopx.errors import BadInput
from loopx.model.limits import OBSERVATION_CHARS
from loopx.model.text import digest, head, printable
from loopx.service import arguments
from loopx.state.ledger import Ledger
from loopx.web.access import Offered, access_of, refusal, require_token, same_secret
from loopx.web.api import shapes
from loopx.web.api.inputs import RawBody, Reader, RequestId

_BY_SECRET = Caller("webhook", Role.OPERATOR)
_ANY_BODY: Document = {"requestBody": {"content": {"*/*": {"schema": {}}}}}

router = APIRouter(prefix="/api", responses=shapes.PROBLEMS, tags=[Role.OPERATOR.value])


async def _sender(request: Request, goal_id: str, monitor_id: str, offered: Offered) -> Caller:
    signature = request.headers.get("x-hub-signature-256", "")
    has_proof = offered is not None or signature != ""
    if has_proof and (secret := await run_in_threadpool(_secret_of, request, goal_id, monitor_id)):
        signed = hmac.digest(os.fsencode(secret), await request.body(), "sha256").hex()
        is_signed = same_secret(signature, f"sha256={signed}")
        if is_signed or (offered and same_secret(offered.credentials, secret)):
            return _BY_SECRET
    if signature and offered is None:
        advice = "X-Hub-Signature-256: is not made with this monitor's secret, or it has none here"
        raise await run_in_threadpool(refusal, request, advice)
    caller = await run_in_threadpool(require_token, request, offered)
    caller.require("monitor_poll")
    return caller


def _secret_of(request: Request, goal_id: str, monitor_id: str) -> str | None:
    """From the monitor's definition, so that its sender is told when the monitor has closed."""
    try:
        goal_id, monitor_id = arguments.an_id(goal_id), arguments.an_id(monitor_id)
    except BadInput:
        return None
    known = Ledger(access_of(request).store).definitions(goal_id, [monitor_id]).get(monitor_id)
    variable = known and known.spec.monitor and known.spec.monitor.secret
    return os.environ.get(variable) if variable else None


@router.post("/goals/{goal_id}/monitors/{monitor_id}", openapi_extra=_ANY_BODY)
def feed_monitor(
    sender: Annotated[Caller, Depends(_sender)],
    client: Reader,
    goal_id: str,
    monitor_id: str,
    body: RawBody,
    request_id: RequestId,
    material_change: Annotated[
        bool, Query(description="False: only a body that differs from the last is a change.")
    ] = True,
) -> Document:
    """Take any body as an observation, which a follow-up todo quotes as data."""
    text = printable(head(body.decode(errors="replace"), OBSERVATION_CHARS)).strip()
    record: Document = sender._replace(request_id=request_id).perform(
        client,
        "monitor_poll",
        goal_id=goal_id,
        todo_id=monitor_id,
        result_hash=digest(body, 64),
        material_change=material_change,
        reason_summary=text or None,
        source="adapter",
        execute=True,
    )
    # The record describes the goal, which a secret gives no right to read.
    return {"ok": True} if sender is _BY_SECRET else record
