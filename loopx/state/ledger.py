"""The ledger: the truth about every goal, read as snapshots and written as commits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loopx.model.action import Standing
from loopx.model.change import Change, goal_topic
from loopx.model.goal import Definition, GoalStatus
from loopx.model.turn import Turn
from loopx.model.units import Millis
from loopx.state import codec
from loopx.state.alarms import forge_alarm, poll_alarm, turn_alarm
from loopx.state.commit import Commit, Operation
from loopx.state.keys import GOAL_PARTS
from loopx.state.snapshot import (
    FIELDS,
    LEASE_FIELDS,
    Lease,
    Snapshot,
    decode_archive,
    decode_definition,
    decode_lease,
    decode_snapshot,
    lease_field,
)
from loopx.state.store import Batch, Patience, Store

READ_AT_ONCE = 100


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store, self.keys = store, store.keys
        self.on_timer: Callable[[Millis], None] = lambda delay: None
        """Told how soon each alarm that this process sets will be due."""

    def read(
        self,
        goal_id: str,
        *,
        archive: bool = False,
        operation: Operation | None = None,
        patience: Patience | None = None,
    ) -> Snapshot:
        batch = self._reading(Batch(), goal_id, archive).ask("rang_at", turn_alarm(goal_id))
        if operation is not None:
            batch.check("once", self.keys.part("operations", goal_id), operation.id)
        reply = self.store.run(batch, patience)
        *results, rang_at = reply.results
        snapshot = _snapshot(goal_id, reply.now, results)
        snapshot.rang_at = None if rang_at is None else int(rang_at)
        snapshot.repeated = reply.repeated
        return snapshot

    def read_many(self, goal_ids: Sequence[str], *, archive: bool = False) -> Iterator[Snapshot]:
        """Read goals in batches, skipping any that is gone or that this release cannot read."""
        width = 3 if archive else 1
        for start in range(0, len(goal_ids), READ_AT_ONCE):
            chunk, batch = goal_ids[start : start + READ_AT_ONCE], Batch()
            for goal_id in chunk:
                self._reading(batch, goal_id, archive)
            reply = self.store.run(batch)
            for index, goal_id in enumerate(chunk):
                try:
                    results = reply.results[index * width : (index + 1) * width]
                    snapshot = _snapshot(goal_id, reply.now, results)
                except codec.UNREADABLE:
                    continue
                if snapshot.goal is not None:
                    yield snapshot

    def commit(
        self,
        before: Snapshot,
        change: Change,
        operation: Operation | None,
        *,
        extra: Batch | None = None,
        started: bool = False,
        patience: Patience | None = None,
    ) -> tuple[Snapshot, list[Any]]:
        """Apply a change if the goal is as it was read, or raise Conflict.

        `extra` adds steps to the same commit, and the results of its reads come back. `started`
        says that a turn claimed here counts as having reached its host.
        """
        commit = Commit(self.keys, self.store.settings, before, change)
        batch = commit.build(operation, started=started)
        if extra is not None:
            batch.checks += extra.checks
            batch.writes += extra.writes
            batch.reads += extra.reads
        reply = self.store.run(batch, patience)
        self._report_timers(change, before, commit)
        after = Snapshot(
            before.goal_id,
            reply.now,
            change.goal,
            commit.revision,
            commit.schema,
            sections=commit.sections,
            outline=commit.outline,
            repeated=reply.repeated,
        )
        return after, reply.results

    def remove(
        self,
        goal_id: str,
        revision: int | None,
        monitor_ids: Sequence[str],
        operation: Operation | None,
        tombstone: bytes | None = None,
    ) -> None:
        """Delete every key of a goal that has no turn. With no `revision`, whatever it is now."""
        keys = self.keys
        batch = Batch().do("even_if_full").do("stop_waiting", goal_id)
        if operation is not None:
            batch.check("once", keys.removals, operation.id)
            batch.do("remember", keys.removals, operation.id, operation.remembered)
        if revision is not None:
            batch.expect(keys.goal(goal_id), "revision", revision)
        batch.write("DEL", keys.goal(goal_id), *(keys.part(part, goal_id) for part in GOAL_PARTS))
        for index in (keys.goals, keys.gated, *map(keys.standing, Standing)):
            batch.write("ZREM", index, goal_id)
        polls = (poll_alarm(goal_id, each) for each in monitor_ids)
        for alarm in (turn_alarm(goal_id), forge_alarm(goal_id), *polls):
            batch.do("alarm", alarm, "never")
        batch.write("HDEL", keys.forge("watches"), goal_id)
        if tombstone is not None:
            batch.write("HSET", keys.tombstones, goal_id, tombstone)
        else:
            batch.write("HDEL", keys.tombstones, goal_id)
        scope = f"goal:{goal_id}"
        batch.write("DEL", keys.preferences(scope)).write("SREM", keys.scopes, scope)
        self.store.run(batch.do("wake_topic", goal_topic(goal_id)))

    def lease(self, goal_id: str, turn: Turn, patience: Patience | None = None) -> Lease | None:
        fields = (lease_field(name, turn) for name in LEASE_FIELDS)
        batch = Batch().read("HMGET", self.keys.goal(goal_id), *fields)
        return decode_lease(self.store.run(batch, patience).results[0])

    def has_removed(self, operation: Operation) -> bool:
        return self.store.run(Batch().check("once", self.keys.removals, operation.id)).repeated

    def drop_alarm(self, goal_id: str, alarm: str, revision: int | None) -> None:
        """Clear an alarm that has nothing behind it. Raises Conflict if the goal has changed."""
        batch = Batch().expect(self.keys.goal(goal_id), "revision", revision)
        self.store.run(batch.do("alarm", alarm, "never"))

    def status(self, goal_id: str) -> GoalStatus | None:
        raw = self.store.fetch("HGET", self.keys.goal(goal_id), "status")
        return None if raw is None else GoalStatus(raw.decode())

    def definitions(
        self, goal_id: str, todo_ids: Sequence[str], patience: Patience | None = None
    ) -> dict[str, Definition]:
        """Those of these todos that the goal has had, open or closed."""
        if not todo_ids:
            return {}
        batch = Batch().read("HMGET", self.keys.part("todos", goal_id), *todo_ids)
        found = zip(todo_ids, self.store.run(batch, patience).results[0], strict=True)
        return {todo_id: decode_definition(raw) for todo_id, raw in found if raw is not None}

    def _reading(self, batch: Batch, goal_id: str, archive: bool) -> Batch:
        batch.read("HMGET", self.keys.goal(goal_id), *FIELDS)
        if archive:
            batch.read("HGETALL", self.keys.part("todos", goal_id))
            batch.read("HGETALL", self.keys.part("closed", goal_id))
        return batch

    def _report_timers(self, change: Change, before: Snapshot, commit: Commit) -> None:
        old = before.outline.polls
        moments = [at for monitor, at in commit.outline.polls.items() if old.get(monitor) != at]
        if change.wake is not None and change.wake.at is not None:
            moments.append(change.wake.at)
        for at in moments:
            if at > change.now:
                self.on_timer(at - change.now)


def _snapshot(goal_id: str, now: Millis, results: list[Any]) -> Snapshot:
    snapshot = decode_snapshot(goal_id, now, results[0])
    if len(results) > 1:
        snapshot.archive = decode_archive(results[1], results[2])
    return snapshot
