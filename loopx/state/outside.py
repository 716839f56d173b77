"""Reads what lies around goals: pools, other goals, folder guards and workers."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from loopx.model.budget import Pool
from loopx.model.change import folder_topic, goal_topic
from loopx.model.fleet import Outside, Worker
from loopx.model.goal import Goal, GoalStatus
from loopx.state import tombstones
from loopx.state.pools import decode_pool
from loopx.state.store import Batch, Store

_decode_worker = msgspec.json.Decoder(Worker).decode


class World(Struct):
    pools: dict[str, Pool | None] = {}
    statuses: dict[str, GoalStatus | None] = {}
    holders: dict[str, str | None] = {}
    workers: tuple[Worker, ...] = ()
    unchanged: Batch = msgspec.field(default_factory=Batch)
    """Checks that all of this still holds. Without them, a goal could sleep through a change."""

    def around(self, goal: Goal) -> Outside:
        pool, folder = goal.spec.quota.pool, guarded_folder(goal)
        statuses = ((other, self.statuses[other]) for other in goal.spec.after)
        return Outside(
            pool=self.pools[pool] if pool else None,
            dependencies={other: status for other, status in statuses if status is not None},
            folder_holder=self.holders[folder] if folder else None,
            workers=self.workers,
        )


def guarded_folder(goal: Goal) -> str:
    """The real folder that the goal works in or, until a worker has looked, the one it names."""
    return (goal.spec.workspace or "") if goal.state.folder is None else goal.state.folder


def read_world(store: Store, goals: Sequence[Goal], *, workers: bool) -> World:
    """Read what these goals depend on, in one round trip or none."""
    keys, world, batch = store.keys, World(), Batch()
    pools = {goal.spec.quota.pool for goal in goals if goal.spec.quota.pool}
    others = {other for goal in goals for other in goal.spec.after}
    folders = {folder for goal in goals if (folder := guarded_folder(goal))}
    for name in pools:
        batch.ask("pool", name)
    for other in others:
        batch.read("HGET", keys.goal(other), "status").read("HGET", keys.tombstones, other)
    for folder in folders:
        batch.read("HGET", keys.folders, folder_topic(folder))
    if workers:
        batch.ask("workers").read("HGET", keys.fleet, "joins")
    results = iter(store.run(batch).results if batch.reads else ())
    for name in pools:
        world.pools[name], revision = decode_pool(name, next(results))
        world.unchanged.expect(keys.pool(name), "revision", revision)
    for other in others:
        raw, pruned = next(results), next(results)
        world.statuses[other] = GoalStatus(raw.decode()) if raw else tombstones.status_of(pruned)
        world.unchanged.expect(keys.goal(other), "status", raw).expect(
            keys.tombstones, other, pruned
        )
    for folder in folders:
        world.holders[folder] = raw.decode() if (raw := next(results)) else None
        world.unchanged.expect(keys.folders, folder_topic(folder), raw)
    if workers:
        world.workers = decode_workers(next(results))
        world.unchanged.expect(keys.fleet, "joins", next(results))
    return world


def decode_workers(raw: list[bytes]) -> tuple[Worker, ...]:
    return tuple(_decode_worker(each) for each in raw if each)


def live_workers(store: Store) -> tuple[Worker, ...]:
    return decode_workers(store.run(Batch().ask("workers")).results[0])


def is_awaited(store: Store, goal_id: str) -> bool:
    return bool(store.fetch("EXISTS", store.keys.waiting(goal_topic(goal_id))))


def read_unfinished_links(store: Store, goals: Sequence[Goal]) -> dict[str, tuple[str, ...]]:
    """The `after` of these goals and of all that they wait for, for those that have not ended."""
    links = {goal.id: goal.spec.after for goal in goals if not goal.state.status.has_ended}
    seen = {goal.id for goal in goals}
    frontier = {other for after in links.values() for other in after} - seen
    while frontier:
        seen |= frontier
        batch = Batch()
        for other in frontier:
            batch.read("HMGET", store.keys.goal(other), "status", "after")
        found = {
            other: tuple(after.decode().split())
            for other, (status, after) in zip(frontier, store.run(batch).results, strict=True)
            if status is not None and not GoalStatus(status.decode()).has_ended
        }
        links |= found
        frontier = {other for after in found.values() for other in after} - seen
    return links
