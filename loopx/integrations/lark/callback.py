"""Lark's event callback: proving that it is Lark's, and reading the command in a message."""

import base64
import hashlib
import hmac
import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, cast

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pydantic import BaseModel, Field, ValidationError

from loopx.errors import BadInput, ContractError
from loopx.model.units import HOUR, MINUTE, SECOND, Millis

OLDEST: Millis = 8 * HOUR
"""Lark sends an event again for up to 7.1 hours."""
CLOCK_SKEW: Millis = 5 * MINUTE
GRAMMAR = "Say one of:\ntell GOAL TEXT\napprove GOAL GATE [NOTE]\nreject GOAL GATE [NOTE]"

_MESSAGE_EVENT = "im.message.receive_v1"
_LEADING_MENTIONS = re.compile(r"(?:\s*@_(?:user_\d+|all))*\s*")
_TELL = re.compile(r"(tell)\s+(\S+)()\s+(.+)", re.IGNORECASE | re.DOTALL)
_ANSWER = re.compile(r"(approve|reject)\s+(\S+)\s+(\S+)\s*(.*)", re.IGNORECASE | re.DOTALL)

Verb = Literal["tell", "approve", "reject"]


class Untrusted(BadInput):
    """The callback cannot be shown to have come from Lark, lately."""


class Challenge(NamedTuple):
    value: str


class ChatMessage(NamedTuple):
    id: str
    sender: str
    """An open id."""
    written_at: Millis
    text: str
    """Without the mentions that it opens with. Empty unless it is a plain text message."""
    is_addressed: bool
    """It was sent to the app alone, or mentions someone, so silence would be no answer."""


class Command(NamedTuple):
    verb: Verb
    goal_id: str
    gate_id: str
    text: str


class _Sealed(BaseModel):
    encrypt: str


class _Header(BaseModel):
    token: str = ""
    event_type: str = ""


class _Callback(BaseModel):
    type: str = ""
    token: str = ""
    challenge: str = ""
    header: _Header = _Header()


class _UserId(BaseModel):
    open_id: str | None = None


class _Sender(BaseModel):
    sender_type: str
    sender_id: _UserId = _UserId()


class _Mention(BaseModel):
    key: str
    name: str = ""


class _Message(BaseModel):
    message_id: Annotated[str, Field(min_length=1, max_length=200)]
    create_time: int
    chat_type: str = ""
    message_type: str
    content: str
    mentions: list[_Mention] | None = None


class _Event(BaseModel):
    sender: _Sender
    message: _Message


class _MessageCallback(BaseModel):
    event: _Event


class _Text(BaseModel):
    text: str


def read_callback(
    body: bytes, headers: Mapping[str, str], encrypt_key: str, token: str, now: Millis
) -> Challenge | ChatMessage | None:
    """Verify a callback and read it. None for other events and bots. `headers` are lower case."""
    # Every failure gets the same words, so that a refusal tells nothing about the plaintext.
    untrusted = Untrusted(
        "The callback is not encrypted and signed with this fleet's LOOPX_LARK_ENCRYPT_KEY and "
        "LOOPX_LARK_VERIFICATION_TOKEN"
    )
    try:
        plain = _decrypt(_Sealed.model_validate_json(body).encrypt, encrypt_key)
        callback = _Callback.model_validate_json(plain)
    except ValueError:
        raise untrusted from None
    if not _same(callback.header.token or callback.token, token):
        raise untrusted
    if callback.type == "url_verification":  # Lark does not sign this one.
        return Challenge(callback.challenge)
    timestamp = headers.get("x-lark-request-timestamp", "")
    signed = f"{timestamp}{headers.get('x-lark-request-nonce', '')}{encrypt_key}".encode() + body
    if not _same(headers.get("x-lark-signature", ""), hashlib.sha256(signed).hexdigest()):
        raise untrusted
    _require_fresh(int(timestamp) * SECOND if re.fullmatch("[0-9]{1,12}", timestamp) else 0, now)
    return _read_message(plain, now) if callback.header.event_type == _MESSAGE_EVENT else None


def parse_command(text: str) -> Command | None:
    if not (found := _TELL.fullmatch(text) or _ANSWER.fullmatch(text)):
        return None
    return Command(cast(Verb, found[1].lower()), found[2], found[3], found[4])


def _read_message(plain: bytes, now: Millis) -> ChatMessage | None:
    try:
        event = _MessageCallback.model_validate_json(plain).event
        message = event.message
        is_text = message.message_type == "text"
        text = _Text.model_validate_json(message.content).text if is_text else ""
    except ValidationError as error:
        first = error.errors()[0]
        raise ContractError.at(
            ".".join(map(str, first["loc"])) or "content", first["msg"]
        ) from None
    if event.sender.sender_type != "user":
        return None
    _require_fresh(message.create_time, now)
    names = {mention.key: f"@{mention.name}" for mention in message.mentions or ()}
    text = _LEADING_MENTIONS.sub("", text, count=1).strip()
    return ChatMessage(
        message.message_id,
        event.sender.sender_id.open_id or "",
        message.create_time,
        re.sub(r"@_user_\d+", lambda found: names.get(found[0], found[0]), text),
        is_addressed=message.chat_type == "p2p" or bool(names),
    )


def _decrypt(encrypted: str, encrypt_key: str) -> bytes:
    raw, key = base64.b64decode(encrypted), hashlib.sha256(encrypt_key.encode()).digest()
    decryptor = Cipher(algorithms.AES(key), modes.CBC(raw[:16])).decryptor()
    unpadder = padding.PKCS7(128).unpadder()
    return unpadder.update(decryptor.update(raw[16:]) + decryptor.finalize()) + unpadder.finalize()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _require_fresh(moment: Millis, now: Millis) -> None:
    if not now - OLDEST <= moment <= now + CLOCK_SKEW:
        raise Untrusted("The callback is over 8 hours old, or this server's clock is wrong")
