"""Posts to the webhook of a Lark group's custom bot."""

import base64
import hmac
import time

import msgspec

from loopx.integrations import http
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.process.environment import redact
from loopx.service.notices.channel import Undelivered
from loopx.service.notices.wording import Letter
from loopx.settings import Settings

_TIMEOUT = 8 * SECOND


class _Answer(msgspec.Struct):
    code: int
    msg: str = ""


def send(settings: Settings, letter: Letter) -> None:
    assert settings.lark_webhook is not None
    text = letter.body
    if letter.in_chat and settings.lark_senders:
        text += f"\n\nOr say to the app:\n{letter.in_chat}"
    # Lark reads tags in a "text" message, and not in the text elements of a "post".
    post = {"title": letter.title, "content": [[{"tag": "text", "text": text}]]}
    message: dict[str, object] = {"msg_type": "post", "content": {"post": {"en_us": post}}}
    if settings.lark_secret:
        message |= _signature(settings.lark_secret)
    try:
        reply = http.request("POST", settings.lark_webhook, json=message, timeout=_TIMEOUT)
        if not reply.ok:
            raise Undelivered(f"HTTP {reply.status}")
        answer = msgspec.json.decode(reply.body, type=_Answer)
    except http.HttpError as error:
        raise Undelivered(f"unreachable ({error})") from None
    except msgspec.DecodeError:
        raise Undelivered("the answer is not Lark's. Check LOOPX_LARK_WEBHOOK") from None
    if answer.code != 0:  # A refusal comes with HTTP 200.
        raise Undelivered(f"refused with code {answer.code}: {one_line(redact(answer.msg))}")


def _signature(secret: str) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")
    return {"timestamp": timestamp, "sign": base64.b64encode(signed).decode()}
