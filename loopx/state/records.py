"""Reads a goal's lists: its history, its messages and its log, and how its todos closed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from loopx.model.goal import Closure, Message
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

EVERYTHING = 2**31
_READ_AT_ONCE = 200


class Span(NamedTuple):
    """Entries of a list that are numbered between `after` and `before`, or the `latest` of them."""

    after: int = 0
    before: int | None = None
    latest: int | None = None


class LogChunk(Struct, frozen=True, array_like=True):
    turn_key: str
    source: str
    """The word "host", or the name of a check."""
    text: str


def append_log(batch: Batch, store: Store, goal_id: str, chunk: LogChunk) -> None:
    key = store.keys.part("log", goal_id)
    batch.do("log", goal_id, key, store.settings.log_limit, encode(chunk))


def read_log(store: Store, goal_id: str, span: Span) -> tuple[list[LogChunk], int, int]:
    """The chunks of a span, the number of its last, and how many the log has dropped."""
    raw, last, dropped = _read(store, goal_id, "log", "log_count", span)
    return [msgspec.json.decode(chunk, type=LogChunk) for chunk in raw], last, dropped


def read_history(
    store: Store, goal_id: str, after: int, latest: int | None, before: int | None = None
) -> list[dict[str, Any]]:
    raw, _, _ = _read(store, goal_id, "history", "event_count", Span(after, before, latest))
    return [msgspec.json.decode(event) for event in raw]


def newest_events(store: Store, goal_id: str) -> Iterator[dict[str, Any]]:
    """The history from its end backwards, read only as far as the caller goes."""
    before = None
    while events := read_history(store, goal_id, 0, _READ_AT_ONCE, before):
        yield from reversed(events)
        if len(events) < _READ_AT_ONCE:
            return
        before = events[0]["seq"]


def read_messages(store: Store, goal_id: str) -> list[Message]:
    raw = store.fetch("LRANGE", store.keys.part("inbox", goal_id), 0, -1)
    return [msgspec.json.decode(message, type=Message) for message in raw]


def read_closures(store: Store, goal_id: str) -> list[Closure]:
    raw = store.fetch("HVALS", store.keys.part("closed", goal_id))
    return [msgspec.json.decode(closure, type=Closure) for closure in raw]


def _read(
    store: Store, goal_id: str, part: str, counter: str, span: Span
) -> tuple[list[bytes], int, int]:
    key, most = store.keys.part(part, goal_id), EVERYTHING if span.latest is None else span.latest
    if span.before is None:
        batch = Batch().ask("after", goal_id, key, counter, span.after, most).read("LLEN", key)
        (total, raw), kept = store.run(batch).results
        return raw, total, total - kept
    # Places in the list are counted from its end, so they hold only while nothing is appended.
    total = 0
    while True:
        last = max(min(span.before - 1, total), 0)
        wanted, end = min(last - span.after, most), last - total - 1
        batch = Batch().read("HGET", store.keys.goal(goal_id), counter).read("LLEN", key)
        batch.read("LRANGE", key, *((end - wanted + 1, end) if wanted > 0 else (1, 0)))
        counted, kept, raw = store.run(batch).results
        if total == (total := int(counted or 0)):
            return raw if last > total - kept else [], last, total - kept
