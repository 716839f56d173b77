"""Triggers in Redis: one hash, in which each record changes by compare-and-set."""

from typing import NamedTuple

import msgspec

from loopx.model.trigger import Trigger
from loopx.model.units import Millis
from loopx.state.alarms import trigger_alarm
from loopx.state.codec import Damaged, encode
from loopx.state.store import Batch, Store, pairs


class Stored(NamedTuple):
    trigger: Trigger | None
    raw: bytes | None
    now: Millis

    def unchanged(self, store: Store, trigger_id: str) -> Batch:
        """A batch that meets a Conflict if the record is not as it was read."""
        return Batch().expect(store.keys.triggers, trigger_id, self.raw)


def read(store: Store, trigger_id: str) -> Stored:
    reply = store.run(Batch().read("HGET", store.keys.triggers, trigger_id))
    (raw,) = reply.results
    return Stored(None if raw is None else _decode(trigger_id, raw), raw, reply.now)


def read_all(store: Store) -> list[Trigger]:
    found = pairs(store.fetch("HGETALL", store.keys.triggers))
    return [_decode(trigger_id, raw) for trigger_id, raw in sorted(found.items())]


def write(batch: Batch, store: Store, trigger: Trigger) -> Batch:
    """Store the record, and leave its alarm as it is."""
    return batch.write("HSET", store.keys.triggers, trigger.id, encode(trigger))


def put(batch: Batch, store: Store, trigger: Trigger) -> Batch:
    """Store the record, and set its alarm: for its next run, or for a label's first poll."""
    at = "never" if trigger.paused else trigger.due_at or 0
    return write(batch, store, trigger).do("alarm", trigger_alarm(trigger.id), at)


def remove(batch: Batch, store: Store, trigger_id: str) -> Batch:
    batch.write("HDEL", store.keys.triggers, trigger_id)
    return batch.do("alarm", trigger_alarm(trigger_id), "never")


def _decode(trigger_id: str, raw: bytes) -> Trigger:
    try:
        return msgspec.json.decode(raw, type=Trigger)
    except msgspec.DecodeError as error:
        fix = f"Remove it, and add it again: loopx trigger remove {trigger_id}"
        raise Damaged(f"The trigger {trigger_id} is damaged ({error}). {fix}") from None
