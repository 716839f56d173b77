"""The route that Lark calls: a chat message becomes an inbox message, or a gate's answer."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse

from loopx.client import Client
from loopx.errors import BadInput, LoopXError, Refused, Unavailable
from loopx.integrations.lark import callback as lark
from loopx.model.limits import KB
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.service.notices.chat import Chat

BODY_BYTES = 512 * KB
ANSWER_SECONDS = 2.5
"""Lark waits 3 s, and then sends the event again."""

logger = logging.getLogger(__name__)


def router(client: Client) -> APIRouter:
    routes, settings, chat = APIRouter(), client.settings, Chat(client.settings)
    threads = ThreadPoolExecutor(4, "loopx-lark")  # Its own, so that busy pages cannot delay it.

    @routes.post("/lark/events", include_in_schema=False)
    async def lark_events(request: Request) -> JSONResponse:
        key, token = settings.lark_encrypt_key, settings.lark_verification_token
        if not (key and token):
            raise HTTPException(404, "Lark is not set up. See LOOPX_LARK_ENCRYPT_KEY")
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                body, now = await _body(request), int(time.time() * SECOND)
                event = lark.read_callback(body, request.headers, key, token, now)
                if isinstance(event, lark.Challenge):
                    return JSONResponse({"challenge": event.value})
                if event is None:
                    return JSONResponse(_outcome("ignored", "It is not a person's message"))
                handling = threads.submit(_handle, client, chat, event)
                return JSONResponse(await asyncio.wrap_future(handling))
        except BadInput as error:
            status = 401 if isinstance(error, lark.Untrusted) else 400
            return JSONResponse(_outcome("refused", str(error)), status)
        except (TimeoutError, Unavailable):
            return JSONResponse(_outcome("unavailable", "Send it again later"), 503)

    return routes


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise HTTPException(413, f"The body is over {BODY_BYTES // KB} KB")
    return bytes(body)


def _handle(client: Client, chat: Chat, message: lark.ChatMessage) -> dict[str, str]:
    """Each of these goes out with HTTP 200, or Lark would keep sending the message."""
    command = lark.parse_command(message.text)
    if command is None and not message.is_addressed:
        return _outcome("ignored", "It is not a command")
    if (name := dict(client.settings.lark_senders).get(message.sender)) is None:
        problem = f"{one_line(message.sender)} is not in LOOPX_LARK_SENDERS"
        logger.warning("Refused a Lark message: %s", problem)
        return _outcome("refused", problem)
    if chat.has_handled(message.id):
        return _outcome("refused", "This message has been handled already")
    try:
        if command is None:
            raise BadInput(f"That is not a command. {lark.GRAMMAR}")
        sender = client.acting_as(f"{name} (Lark)", f"lark/{message.id}")
        result, said = "applied", _apply(sender, command, message)
    except Unavailable:
        raise
    except LoopXError as error:
        result, said = "refused", str(error)
    chat.answer(message.id, f"{result.capitalize()} for {name}: {said}")
    return _outcome(result, said)


def _apply(client: Client, command: lark.Command, message: lark.ChatMessage) -> str:
    if command.verb == "tell":
        client.send_message(command.goal_id, command.text)
        return f"{command.goal_id} has the message"
    _refuse_if_opened_since(client, command, message)
    answer = client.approve if command.verb == "approve" else client.reject
    answer(command.goal_id, command.gate_id, command.text)
    return f"{command.verb} {command.goal_id} {command.gate_id}"


def _refuse_if_opened_since(
    client: Client, command: lark.Command, message: lark.ChatMessage
) -> None:
    """A message can come hours late, and must not accept work that its writer never saw."""
    for gate in client.gates(command.goal_id):
        if gate["id"] == command.gate_id:
            opened_at = datetime.fromisoformat(gate["opened_at"]).timestamp() * SECOND
            if opened_at > message.written_at + lark.CLOCK_SKEW:
                raise Refused(f"{gate['id']} opened after this answer was written. Answer again")


def _outcome(result: str, reason: str) -> dict[str, str]:
    return {"result": result, "reason": reason}
