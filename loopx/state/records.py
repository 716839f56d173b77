"""A goal's capped lists: its history, its messages and its log."""

from typing import Any

import msgspec
from msgspec import Struct

from loopx.model.goal import Message
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

EVERYTHING = 2**31


class LogChunk(Struct, frozen=True, array_like=True):
    turn_key: str
    source: str
    """The word "host", or the name of a check."""
    text: str


def append_log(batch: Batch, store: Store, goal_id: str, chunk: LogChunk) -> None:
    key = store.keys.part("log", goal_id)
    batch.do("log", goal_id, key, store.settings.log_limit, encode(chunk))


def read_log(store: Store, goal_id: str, after: int) -> tuple[list[LogChunk], int]:
    """The chunks that came after the first `after`, and how many there have been in all."""
    total, raw = _after(store, goal_id, "log", "log_count", after, EVERYTHING)
    return [msgspec.json.decode(chunk, type=LogChunk) for chunk in raw], total


def read_history(
    store: Store, goal_id: str, after: int, latest: int | None
) -> list[dict[str, Any]]:
    most = EVERYTHING if latest is None else latest
    _, raw = _after(store, goal_id, "history", "event_count", after, most)
    return [msgspec.json.decode(event) for event in raw]


def read_messages(store: Store, goal_id: str) -> list[Message]:
    raw = store.fetch("LRANGE", store.keys.part("inbox", goal_id), 0, -1)
    return [msgspec.json.decode(message, type=Message) for message in raw]


def _after(
    store: Store, goal_id: str, part: str, counter: str, seen: int, most: int
) -> tuple[int, list[bytes]]:
    batch = Batch().ask("after", goal_id, store.keys.part(part, goal_id), counter, seen, most)
    total, raw = store.run(batch).results[0]
    return total, raw
