"""Celery's wire format, as far as LoopX reads and writes it itself."""

import base64
import json
import logging
import uuid
from typing import Any

import kombu

logger = logging.getLogger(__name__)


class Hint(kombu.Message):
    """A message that was taken off its queue for good."""

    def __init__(self, raw: bytes) -> None:
        self._raw = envelope = json.loads(raw)
        properties = envelope.get("properties", {})
        is_encoded = properties.get("body_encoding") == "base64"
        super().__init__(
            body=base64.b64decode(envelope["body"]) if is_encoded else envelope["body"].encode(),
            content_type=envelope["content-type"],
            content_encoding="utf-8",
            headers=envelope["headers"],
            properties=properties,
            delivery_info=properties.get("delivery_info", {}),
        )

    def ack(self, multiple: bool = False) -> None:
        """Redis holds nothing to acknowledge."""

    def reject(self, requeue: bool = False) -> None:
        """Nor anything to reject."""


def encode_call(task: str, queue: str) -> str:
    """A protocol 2 message that calls a task with no arguments."""
    message_id = str(uuid.uuid4())
    envelope = {
        "headers": {"task": task, "id": message_id},
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "properties": {
            "delivery_tag": message_id,
            "delivery_info": {"exchange": "", "routing_key": queue},
        },
        "body": "[[],{},{}]",
    }
    return json.dumps(envelope)


def check_call(message: Any) -> None:
    """Raises unless the message is one that Celery can run, and then acknowledge."""
    if not all(isinstance(message.headers.get(name), str) for name in ("task", "id")):
        raise ValueError("it needs the headers task and id, of Celery's protocol 2")
    if message.content_type != "application/json":
        raise ValueError("its content type must be application/json")
    if message.headers.get("eta"):
        raise ValueError("countdown and eta are not supported, as Redis would deliver it again")
    match message.payload:
        case [list(), dict(), dict() | None]:
            return
    raise ValueError("its body must be [args, kwargs, options]")


def log_dropped(error: Exception) -> None:
    """The message itself stays out of the log: it may be huge, or another application's secret."""
    logger.warning("Dropped a message: %s: %r", type(error).__name__, str(error)[:200])
