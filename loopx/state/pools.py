"""Budgets that goals share. Their counters are kept by lua/pools.lua."""

from collections.abc import Mapping
from typing import Any

from loopx.model.budget import Limits, Pool, Spend, Waiter
from loopx.model.change import pool_limits_topic
from loopx.state import codec
from loopx.state.store import Batch, Store, pairs


def set_pool(store: Store, name: str, limits: Mapping[str, int | None]) -> Pool:
    """Create a pool, or change the limits that are given. None takes a limit away."""
    key = store.keys.pool(name)
    codec.refuse_newer(f"the pool {name}", int(store.fetch("HGET", key, "schema") or 0))
    batch = Batch().write("HSET", key, "schema", codec.SCHEMA).write("HINCRBY", key, "revision", 1)
    for field, limit in limits.items():
        batch.write("HDEL", key, field) if limit is None else batch.write("HSET", key, field, limit)
    batch.write("SADD", store.keys.pools, name).do("wake_topic", pool_limits_topic(name))
    pool, _ = decode_pool(name, store.run(batch.ask("pool", name)).results[0])
    assert pool is not None
    return pool


def all_pools(store: Store) -> list[Pool]:
    names = sorted(name.decode() for name in store.fetch("SMEMBERS", store.keys.pools))
    batch = Batch()
    for name in names:
        batch.ask("pool", name)
    decoded = map(decode_pool, names, store.run(batch).results)
    return [pool for pool, _ in decoded if pool is not None]


def decode_pool(name: str, reply: list[Any]) -> tuple[Pool | None, int | None]:
    """The pool if it exists, and the revision of its limits."""
    flat, used, renews_at, *first = reply
    fields = {field: int(value) for field, value in pairs(flat).items()}
    if "revision" not in fields:
        return None, None

    def counters(kind: str) -> Spend:
        return Spend(*(fields.get(f"{kind}_{each}", 0) for each in Spend.__struct_fields__))

    limits = Limits(*(fields.get(each) for each in Limits.__struct_fields__))
    reserved, spent = counters("reserved"), counters("spent")
    waiter = Waiter(first[0].decode(), int(first[1]), Spend(*first[2])) if first else None
    pool = Pool(name, limits, Spend(*used), reserved, spent, renews_at, waiter)
    return pool, fields["revision"]
