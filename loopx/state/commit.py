"""Turns a change into the steps of one compare-and-set commit."""

from msgspec import Struct

from loopx.errors import Refused
from loopx.model.budget import Spend
from loopx.model.change import Change, folder_topic, goal_topic, pool_room_topic
from loopx.model.goal import Goal
from loopx.model.turn import Turn
from loopx.model.units import DAY, MINUTE, Millis
from loopx.settings import Settings
from loopx.state import codec, outbox
from loopx.state.alarms import forge_alarm, poll_alarm, turn_alarm
from loopx.state.keys import Keys
from loopx.state.nonces import nonce
from loopx.state.snapshot import Outline, Snapshot, lease_field
from loopx.state.store import Batch, Value

MESSAGES_KEPT = 1000


class Operation(Struct, frozen=True):
    """Names a commit, so that sending it again applies it once."""

    id: str
    remembered: Millis

    @classmethod
    def fresh(cls) -> "Operation":
        """For retries within one call."""
        return cls(nonce(8), 10 * MINUTE)

    @classmethod
    def named(cls, request_id: str) -> "Operation":
        """For a request that its sender may repeat, hours later."""
        return cls(f"request/{request_id}", 7 * DAY)


class Commit:
    """The steps for one change. Callers add checks and reads of their own to `batch`."""

    def __init__(self, keys: Keys, settings: Settings, before: Snapshot, change: Change) -> None:
        codec.refuse_newer(f"the goal {before.goal_id}", before.schema)
        self.batch = Batch()
        self.sections = codec.encode_goal(change.goal)
        self.outline = Outline.of(change.goal)
        self.revision, self.schema = before.revision, codec.format_of(change.goal)
        older = [turn for turn in self.outline.turns if turn.format < self.schema]
        if older and before.revision is not None and self.schema > before.schema:
            problem = f"an older worker is running turn {older[0].key}, and could not settle it"
            raise Refused.at(
                "goal", f"{problem} after this change. Try again when that turn has ended"
            )
        self._keys, self._settings, self._before, self._change = keys, settings, before, change
        self._goal: Goal = change.goal

    def build(self, operation: Operation | None, *, started: bool = False) -> Batch:
        goal_id, batch = self._goal.id, self.batch
        operations = self._keys.part("operations", goal_id)
        if operation is not None:
            batch.check("once", operations, operation.id)
        batch.expect(self._keys.goal(goal_id), "revision", self._before.revision)
        old, new = self._before.outline.turns, self.outline.turns
        for turn in old:  # After a failover, a successor's claim can have the same revision.
            batch.expect(self._keys.goal(goal_id), lease_field("turn", turn), turn.key)
        if old and len(new) <= len(old):
            batch.do("even_if_full")
        batch.replicated = old != new
        self._write_goal()
        if operation is not None:
            batch.do("remember", operations, operation.id, operation.remembered)
        self._write_todos()
        self._write_lists()
        self._write_indexes()
        self._move_leases(started)
        self._set_alarms()
        return batch

    def _write_goal(self) -> None:
        before, goal = self._before, self._goal
        stored = before.sections
        fields: list[Value] = []
        for name, raw in self.sections.items():
            if raw != stored.get(name):
                fields += (name, raw)
        if not fields:
            return
        # Following the clock keeps a goal that is added again, or rolled back, from matching.
        self.revision = max((before.revision or 0) + 1, self._change.now * 1000)
        fields += ("revision", self.revision)
        if self.sections["spec"] != stored.get("spec"):
            fields += ("schema", self.schema, "after", " ".join(goal.spec.after))
        if self.outline.status is not before.outline.status:
            fields += ("status", goal.state.status.value)
        if self._change.events:
            fields += ("event_count", goal.tally.events)
        self.batch.write("HSET", self._keys.goal(goal.id), *fields)

    def _write_todos(self) -> None:
        change, goal_id = self._change, self._goal.id
        if change.reopened:
            self.batch.write_many("HDEL", self._keys.part("closed", goal_id), [*change.reopened])
        archive = change.archive
        for part, records in (("todos", archive.definitions), ("closed", archive.closures)):
            flat: list[Value] = []
            for todo_id, record in records.items():
                flat += (todo_id, codec.encode(record))
            self.batch.write_many("HSET", self._keys.part(part, goal_id), flat)

    def _write_lists(self) -> None:
        change, batch = self._change, self.batch
        for part, entries, kept in (
            ("history", change.events, self._settings.history_limit),
            ("inbox", change.messages, MESSAGES_KEPT),
        ):
            if entries:
                key = self._keys.part(part, self._goal.id)
                batch.write_many("RPUSH", key, [codec.encode(entry) for entry in entries])
                batch.write("LTRIM", key, -kept, -1)
        for notice in change.notices:
            outbox.add(batch, self._keys.outbox, notice)
        for name, count in change.counters.items():
            if count:
                batch.write("HINCRBY", self._keys.counters, name, count)

    def _write_indexes(self) -> None:
        old, new, goal, keys = self._before.outline, self.outline, self._goal, self._keys
        if old.status is None:
            self.batch.write("ZADD", keys.goals, goal.state.created_at, goal.id)
        if new.standing is not old.standing:
            if old.standing is not None:
                self.batch.write("ZREM", keys.standing(old.standing), goal.id)
            self.batch.write("ZADD", keys.standing(goal.tally.standing), goal.tally.since, goal.id)
        if new.gated and not old.gated:
            self.batch.write("ZADD", keys.gated, self._change.now, goal.id)
        elif old.gated and not new.gated:
            self.batch.write("ZREM", keys.gated, goal.id)
        if (new.status, new.after) != (old.status, old.after):  # Either can end a cycle.
            self.batch.do("wake_topic", goal_topic(goal.id))

    def _move_leases(self, started: bool) -> None:
        old = {turn.key: turn for turn in self._before.outline.turns}
        new = {turn.key: turn for turn in self.outline.turns}
        for key in old.keys() - new.keys():
            self._release(old[key])
        for key in new.keys() - old.keys():
            self._acquire(new[key], started)

    def _acquire(self, turn: Turn, started: bool) -> None:
        batch, goal_id = self.batch, self._goal.id
        if turn.folder:
            batch.expect(self._keys.folders, folder_topic(turn.folder), None)
            batch.write("HSET", self._keys.folders, folder_topic(turn.folder), goal_id)
        if turn.pool is not None:
            batch.check("pool_has_room", turn.pool, amounts(turn.reservation))
            batch.do("reserve", turn.pool, amounts(turn.reservation))
        batch.do("stop_waiting", goal_id)
        if turn.beside:  # The hint that led here is used up, and the next slot needs another.
            batch.do("alarm", turn_alarm(goal_id), "never")
        batch.do(
            "lease", goal_id, turn.key, int(turn.beside), self._settings.lease_ttl, int(started)
        )

    def _release(self, turn: Turn) -> None:
        """Give back what a turn had. Waiters are woken first, so that goals take turns."""
        batch = self.batch
        batch.do("end_lease", self._goal.id, turn.key, int(turn.beside))
        if turn.folder:
            batch.write("HDEL", self._keys.folders, folder_topic(turn.folder))
            batch.do("wake_topic", folder_topic(turn.folder))
        if turn.pool is not None:
            batch.do("release", turn.pool, amounts(turn.reservation), amounts(self._change.charged))
            batch.do("wake_topic", pool_room_topic(turn.pool))

    def _set_alarms(self) -> None:
        batch, goal, wake = self.batch, self._goal, self._change.wake
        old, new = self._before.outline.polls, self.outline.polls
        for monitor_id in old.keys() | new.keys():
            if old.get(monitor_id) != new.get(monitor_id):
                batch.do("alarm", poll_alarm(goal.id, monitor_id), self._when(new.get(monitor_id)))
        if (at := self.outline.forge_at) != self._before.outline.forge_at:
            batch.do("alarm", forge_alarm(goal.id), self._when(at))
        if self._before.revision is not None and self.schema != self._before.schema:
            for alarm in (turn_alarm(goal.id), *(poll_alarm(goal.id, each) for each in new)):
                batch.do("reroute", alarm)
        if wake is None or goal.state.turn is not None:  # Then the alarm is the lease's end.
            return
        batch.do("stop_waiting", goal.id)
        batch.do("alarm", turn_alarm(goal.id), self._when(wake.at))
        if wake.topics:
            topics = " ".join(wake.topics)
            batch.do("wait", goal.id, goal.state.served_at, amounts(wake.wants), topics)

    def _when(self, at: Millis | None) -> Value:
        """Write a time for Lua. "Now" is 0, as our estimate of the server's clock can run ahead."""
        return "never" if at is None else 0 if at <= self._change.now else at


def amounts(spend: Spend) -> str:
    return f"{spend.turns} {spend.tokens} {spend.micros}"
