"""The outbox: notices that commits have written, until each is delivered or given up."""

import os

import msgspec

from loopx.model.change import Notice
from loopx.model.units import DAY, Millis
from loopx.state.alarms import notice_alarm
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

HEARD_FOR: Millis = 7 * DAY
SEND_GAP, SENDS_A_MINUTE = 250, 90
"""Lark takes five messages a second and a hundred a minute. These leave room for jitter."""


def add(batch: Batch, outbox: str, notice: Notice) -> Batch:
    notice_id = os.urandom(8).hex()
    batch.write("HSET", outbox, notice_id, encode(notice))
    return batch.do("alarm", notice_alarm(notice_id), 0)


def take(store: Store, notice_id: str, within: Millis) -> Notice | None:
    """Take a notice, for one of its hints. Its alarm rings again unless reset `within` that."""
    batch = Batch().do("even_if_full").do("take", notice_alarm(notice_id), within)
    taken, raw = store.run(batch.read("HGET", store.keys.outbox, notice_id)).results
    if not taken:
        return None
    try:
        return msgspec.json.decode(raw or b"", type=Notice)
    except msgspec.DecodeError:
        remove(store, notice_id)
        return None


def put_back(store: Store, notice_id: str, notice: Notice, retry_at: Millis) -> None:
    batch = Batch().do("even_if_full").write("HSET", store.keys.outbox, notice_id, encode(notice))
    store.run(batch.do("alarm", notice_alarm(notice_id), retry_at))


def remove(store: Store, notice_id: str) -> None:
    batch = Batch().write("HDEL", store.keys.outbox, notice_id)
    store.run(batch.do("alarm", notice_alarm(notice_id), "never"))


def waiting(store: Store) -> list[Notice]:
    stored = store.fetch("HVALS", store.keys.outbox)
    return sorted((msgspec.json.decode(raw, type=Notice) for raw in stored), key=lambda n: n.at)


def pace(store: Store, channel_id: str, longest: Millis) -> Millis | None:
    """Book the fleet's next send on a channel, and return the wait. None if over `longest`."""
    batch = Batch().do("even_if_full")
    batch.do("pace", store.keys.sends(channel_id), SEND_GAP, SENDS_A_MINUTE, longest)
    delay: Millis | None = store.run(batch).results[0]
    return delay


def was_heard(store: Store, message_id: str) -> bool:
    return store.fetch("ZSCORE", store.keys.heard, message_id) is not None


def answer(store: Store, message_id: str, notice: Notice) -> None:
    """Remember a chat message and queue its answer: both, and once."""
    batch = Batch().check("once", store.keys.heard, message_id)
    batch.do("remember", store.keys.heard, message_id, HEARD_FOR)
    store.run(add(batch, store.keys.outbox, notice))
