"""Whole records, out of a ledger and into another."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from loopx.model.budget import Usage
from loopx.model.change import Change, Notice, pool_limits_topic
from loopx.model.fleet import Preference
from loopx.model.goal import Archive, Message
from loopx.model.trigger import Trigger
from loopx.state import codec, memory, records, tombstones, triggers
from loopx.state.alarms import notice_alarm
from loopx.state.commit import Commit
from loopx.state.fleet import goal_ids
from loopx.state.ledger import Ledger
from loopx.state.records import LogChunk
from loopx.state.snapshot import FIELDS, Snapshot, decode_archive, decode_snapshot, lease_field
from loopx.state.store import Batch, Store, pairs
from loopx.state.tombstones import Tombstone


class Line(Struct, tag_field="kind", forbid_unknown_fields=True):
    """One line of an export."""


class Header(Line, tag="loopx-export"):
    schema: int


class GoalLine(Line, tag="goal"):
    id: str
    schema: int
    sections: dict[str, Any]
    archive: Archive
    history: list[dict[str, Any]]
    inbox: list[Message]
    log: list[LogChunk]
    turn_started: bool = False
    turn_usage: Usage = Usage()
    beside_usage: dict[str, Usage] | UnsetType = UNSET
    """By turn key, for those that ran side by side and had reached their hosts."""


class PoolLine(Line, tag="pool"):
    name: str
    fields: dict[str, int]
    marks: list[tuple[int, str]]


class PreferenceLine(Line, tag="preference"):
    preference: Preference


class NoticeLine(Line, tag="notice"):
    id: str
    notice: Notice


class TriggerLine(Line, tag="trigger"):
    trigger: Trigger


class TombstoneLine(Line, tag="tombstone"):
    id: str
    tombstone: Tombstone


class CountersLine(Line, tag="counters"):
    counters: dict[str, int]


class Footer(Line, tag="end"):
    """Tells a whole file from one that was cut short."""

    lines: int


AnyLine = (
    Header
    | GoalLine
    | PoolLine
    | PreferenceLine
    | NoticeLine
    | TriggerLine
    | TombstoneLine
    | CountersLine
    | Footer
)


def dump(store: Store) -> Iterator[Line]:
    """Yield every record, each read in one step. Pools follow goals, so as to miss no charge."""
    keys = store.keys
    for goal_id in reversed(goal_ids(store)):
        if (line := _goal_line(store, goal_id)) is not None:
            yield line
    for name in sorted(name.decode() for name in store.fetch("SMEMBERS", keys.pools)):
        yield _pool_line(store, name)
    yield from map(PreferenceLine, memory.stored(store))
    for notice_id, raw in sorted(pairs(store.fetch("HGETALL", keys.outbox)).items()):
        yield NoticeLine(notice_id, msgspec.json.decode(raw, type=Notice))
    yield from map(TriggerLine, triggers.read_all(store))
    yield from (TombstoneLine(*each) for each in tombstones.scan(store))
    counters = pairs(store.fetch("HGETALL", keys.counters))
    yield CountersLine({name: int(count) for name, count in sorted(counters.items())})


def restore_goal(ledger: Ledger, line: GoalLine, change: Change) -> None:
    """Store a goal. Nobody renews the lease of a turn that was running, so it settles as lost."""
    store, key = ledger.store, ledger.keys.goal(line.id)
    if (turn := change.goal.state.turn) is not None:  # Its folder may be another goal's by now.
        change.goal.state.turn = replace(turn, folder="")
    change.archive, change.events, change.messages = line.archive, line.history, line.inbox
    commit = Commit(ledger.keys, store.settings, Snapshot(line.id, change.now), change)
    batch = commit.build(None, started=line.turn_started)
    batch.checks = Batch().expect(key, "revision", None).checks  # It had its room already.
    if change.goal.state.turn is not None:
        batch.write("HSET", key, "usage", codec.encode(line.turn_usage))
    for turn in change.goal.state.beside:
        if line.beside_usage and turn.key in line.beside_usage:
            usage = codec.encode(line.beside_usage[turn.key])
            batch.write(
                "HSET", key, lease_field("started", turn), 1, lease_field("usage", turn), usage
            )
    for chunk in line.log:
        records.append_log(batch, store, line.id, chunk)
    store.run(batch)


def restore_pool(store: Store, line: PoolLine) -> None:
    """Raises Conflict if it exists."""
    key = store.keys.pool(line.name)
    batch = Batch().expect(key, "revision", None).write("SADD", store.keys.pools, line.name)
    _write_pool(store, batch, line, line.fields)


def restore_pool_spend(store: Store, line: PoolLine) -> None:
    """The pool keeps its own limits. Raises Conflict if it has spent anything itself."""
    spend = {f: n for f, n in line.fields.items() if f.startswith("spent_") or f == "forgotten_at"}
    _write_pool(store, Batch().expect(store.keys.pool(line.name), "spent_turns", None), line, spend)


def _write_pool(store: Store, batch: Batch, line: PoolLine, fields: dict[str, int]) -> None:
    key, marks = store.keys.pool(line.name), store.keys.pool_marks(line.name)
    batch.write_many("HSET", key, [part for field in fields.items() for part in field])
    batch.write_many("ZADD", marks, [part for mark in line.marks for part in mark])
    store.run(batch.do("wake_topic", pool_limits_topic(line.name)))


def restore_trigger(store: Store, line: TriggerLine) -> None:
    """Raises Conflict if it exists."""
    batch = Batch().expect(store.keys.triggers, line.trigger.template.id, None)
    store.run(triggers.put(batch, store, line.trigger))


def restore_notice(store: Store, line: NoticeLine) -> None:
    batch = Batch().write("HSETNX", store.keys.outbox, line.id, codec.encode(line.notice))
    store.run(batch.do("alarm", notice_alarm(line.id), 0))


def restore_counters(store: Store, line: CountersLine) -> None:
    batch = Batch()
    for name, count in line.counters.items():
        batch.write("HSETNX", store.keys.counters, name, count)
    store.run(batch)


def _goal_line(store: Store, goal_id: str) -> GoalLine | None:
    batch = Batch().read("HMGET", store.keys.goal(goal_id), *FIELDS)
    for part in ("todos", "closed"):
        batch.read("HGETALL", store.keys.part(part, goal_id))
    for part in ("history", "inbox", "log"):
        batch.read("LRANGE", store.keys.part(part, goal_id), 0, -1)
    reply = store.run(batch)
    fields, definitions, closures, history, inbox, log = reply.results
    snapshot = decode_snapshot(goal_id, reply.now, fields)
    if snapshot.goal is None:
        return None
    codec.refuse_newer(f"the goal {goal_id}", snapshot.schema)
    decode, lease = msgspec.json.decode, snapshot.lease
    others = ((turn.key, Ledger(store).lease(goal_id, turn)) for turn in snapshot.goal.state.beside)
    return GoalLine(
        goal_id,
        snapshot.schema,
        {name: decode(raw) for name, raw in snapshot.sections.items()},
        decode_archive(definitions, closures),
        [decode(event) for event in history],
        [decode(message, type=Message) for message in inbox],
        [decode(chunk, type=LogChunk) for chunk in log],
        bool(lease and lease.started),
        lease.usage if lease else Usage(),
        {key: each.usage for key, each in others if each and each.started} or UNSET,
    )


def _pool_line(store: Store, name: str) -> PoolLine:
    """Reservations are left out: each comes back with the turn that holds it."""
    batch = Batch().read("HGETALL", store.keys.pool(name))
    batch.read("ZRANGE", store.keys.pool_marks(name), 0, -1, "WITHSCORES")
    fields, marks = store.run(batch).results
    kept = {f: int(value) for f, value in pairs(fields).items() if not f.startswith("reserved_")}
    return PoolLine(name, kept, [(int(at), totals) for totals, at in pairs(marks).items()])
