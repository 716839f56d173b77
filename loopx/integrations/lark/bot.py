"""Posts to the webhook of a Lark group's custom bot."""

import base64
import hmac
import time

import msgspec

from loopx.errors import LoopXError
from loopx.integrations import http
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.process.environment import redact
from loopx.settings import Settings

_TIMEOUT = 8 * SECOND


class _Answer(msgspec.Struct):
    code: int
    msg: str = ""


def send(settings: Settings, title: str, text: str) -> None:
    """Post a message. Raises LoopXError, whose text is safe to log."""
    assert settings.lark_webhook is not None
    # Lark reads tags in a "text" message, and not in the text elements of a "post".
    post = {"title": title, "content": [[{"tag": "text", "text": text}]]}
    message: dict[str, object] = {"msg_type": "post", "content": {"post": {"en_us": post}}}
    if settings.lark_secret:
        message |= _signature(settings.lark_secret)
    try:
        reply = http.request("POST", settings.lark_webhook, json=message, timeout=_TIMEOUT)
        if not reply.ok:
            raise LoopXError(f"HTTP {reply.status}")
        answer = msgspec.json.decode(reply.body, type=_Answer)
    except msgspec.DecodeError:
        raise LoopXError("the answer is not Lark's. Check LOOPX_LARK_WEBHOOK") from None
    if answer.code != 0:  # A refusal comes with HTTP 200.
        raise LoopXError(f"refused with code {answer.code}: {one_line(redact(answer.msg))}")


def _signature(secret: str) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")
    return {"timestamp": timestamp, "sign": base64.b64encode(signed).decode()}
