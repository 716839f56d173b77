"""The fleet as a whole: its indexes of goals, its counters and its refused commands."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from loopx.model.action import Standing
from loopx.model.fleet import Worker
from loopx.model.units import Millis
from loopx.state.codec import encode
from loopx.state.outside import decode_workers
from loopx.state.store import Batch, Store, pairs

BEAT_STAMP = "beat_at"
STAND_IN_STAMP = "stand_in_at"
REFUSALS_KEPT = 20
DELAY_BUCKETS: tuple[Millis, ...] = (5, 25, 100, 500, 2_000, 10_000, 60_000, 600_000)
"""How long turns waited for a slot is counted under the first of these that it fits."""


class FleetState(Struct, frozen=True):
    now: Millis
    standings: dict[Standing, int]
    gated: int
    workers: tuple[Worker, ...]
    beat_at: Millis | None
    counters: dict[str, int]
    refusals: list[dict[str, Any]]
    undelivered: int


def read_fleet(store: Store) -> FleetState:
    keys, batch = store.keys, Batch()
    batch.ask("workers").read("HGET", keys.fleet, BEAT_STAMP).read("HGETALL", keys.counters)
    batch.read("LRANGE", keys.refusals, 0, -1).read("HLEN", keys.outbox).read("ZCARD", keys.gated)
    for standing in Standing:
        batch.read("ZCARD", keys.standing(standing))
    reply = store.run(batch)
    workers, beat_at, counters, refusals, undelivered, gated, *counts = reply.results
    return FleetState(
        now=reply.now,
        standings=dict(zip(Standing, counts, strict=True)),
        gated=gated,
        workers=decode_workers(workers),
        beat_at=None if beat_at is None else int(beat_at),
        counters={name: int(count) for name, count in pairs(counters).items()},
        refusals=[msgspec.json.decode(raw) for raw in refusals],
        undelivered=undelivered,
    )


def goal_ids(store: Store, standing: Standing | None = None) -> list[str]:
    """Every goal, or those that stand so, newest first."""
    return page_of_goal_ids(store, standing, 0, 2**31)[0]


def page_of_goal_ids(
    store: Store, standing: Standing | None, offset: int, limit: int
) -> tuple[list[str], int]:
    """One page of `goal_ids`, and how many there are in all."""
    index = store.keys.goals if standing is None else store.keys.standing(standing)
    batch = Batch().read("ZREVRANGE", index, offset, offset + limit - 1 if limit else 0)
    found, total = store.run(batch.read("ZCARD", index)).results
    return [goal_id.decode() for goal_id in found[:limit]], total


def batches_of_ids(
    store: Store, index: str, since: Millis = 0, until: Millis | str = "+inf", size: int = 100
) -> Iterator[list[str]]:
    """Walk an index of goals by time, oldest first. Goals may come and go between batches."""
    tied: set[bytes] = set()
    while True:
        limit = ("LIMIT", 0, size + len(tied))
        flat = store.fetch("ZRANGEBYSCORE", index, since, until, "WITHSCORES", *limit)
        times = {name: int(float(at)) for name, at in zip(flat[::2], flat[1::2], strict=True)}
        if not (fresh := [name for name in times if name not in tied]):
            return
        yield [name.decode() for name in fresh]
        since = times[fresh[-1]]
        tied = {name for name, at in times.items() if at == since}


def gated_goal_ids(store: Store, most: int) -> list[str]:
    """The goals with an open gate, longest waiting first."""
    return [goal_id.decode() for goal_id in store.fetch("ZRANGE", store.keys.gated, 0, most - 1)]


def record_refusal(store: Store, task: str, goal_id: str | None, error: str) -> None:
    refusal = {"at": store.now(), "task": task, "goal_id": goal_id, "error": error}
    batch = Batch().write("RPUSH", store.keys.refusals, encode(refusal))
    store.run(batch.write("LTRIM", store.keys.refusals, -REFUSALS_KEPT, -1))
