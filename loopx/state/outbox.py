"""The outbox: notices that commits have written, until each is delivered or given up."""

import os

import msgspec

from loopx.model.change import Notice
from loopx.model.units import DAY, Millis
from loopx.state.alarms import notice_alarm
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

HEARD_FOR: Millis = 7 * DAY


def add(batch: Batch, outbox: str, notice: Notice) -> Batch:
    notice_id = os.urandom(8).hex()
    batch.write("HSET", outbox, notice_id, encode(notice))
    return batch.do("alarm", notice_alarm(notice_id), 0)


def take(store: Store, notice_id: str, hold: Millis) -> Notice | None:
    """The notice, for one of the hints that its alarm sent. After `hold` the alarm rings again."""
    batch = Batch().do("even_if_full").do("take", notice_alarm(notice_id), hold)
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


def was_heard(store: Store, message_id: str) -> bool:
    return store.fetch("ZSCORE", store.keys.heard, message_id) is not None


def answer(store: Store, message_id: str, notice: Notice) -> None:
    """Remember a chat message and queue its answer: both, and once."""
    batch = Batch().check("once", store.keys.heard, message_id)
    batch.do("remember", store.keys.heard, message_id, HEARD_FOR)
    store.run(add(batch, store.keys.outbox, notice))
