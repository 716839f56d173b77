"""Budgets that goals share. Their counters are kept by lua/pools.lua."""

from collections.abc import Callable, Mapping
from typing import Any

from loopx.model.budget import Limits, Pool, Spend, Waiter
from loopx.model.change import pool_limits_topic
from loopx.state import codec
from loopx.state.store import Batch, Conflict, Store, pairs


def set_pool(
    store: Store,
    name: str,
    limits: Mapping[str, int | None],
    check: Callable[[Pool | None], None] | None = None,
) -> Pool:
    """Create a pool, or change the limits that are given. None takes a limit away.

    `check` sees the pool first, and may raise. The change applies only to the limits that it saw.
    """
    key, batch = store.keys.pool(name), Batch()
    schema, found = store.run(Batch().read("HGET", key, "schema").ask("pool", name)).results
    codec.refuse_newer(f"the pool {name}", int(schema or 0), codec.POOL_SCHEMA)
    if check is not None:
        seen, revision = decode_pool(name, found)
        check(seen)
        batch.expect(key, "revision", revision)
    batch.write("HSET", key, "schema", codec.POOL_SCHEMA).write("HINCRBY", key, "revision", 1)
    for field, limit in limits.items():
        batch.write("HDEL", key, field) if limit is None else batch.write("HSET", key, field, limit)
    batch.write("SADD", store.keys.pools, name).do("wake_topic", pool_limits_topic(name))
    try:
        pool, _ = decode_pool(name, store.run(batch.ask("pool", name)).results[0])
    except Conflict:
        return set_pool(store, name, limits, check)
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
