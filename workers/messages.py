"""Celery's wire format, as far as LoopX reads and writes it itself."""

import json
import logging
import uuid
from typing import Any

logger = logging.getLogger(__name__)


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
    """Log why a message was dropped. Its body may be huge, or another application's secret."""
    logger.warning("Dropped a message: %s: %r", type(error).__name__, str(error)[:200])
