"""A goal as it was read, with what a commit needs in order to write only the difference."""

from typing import Any

import msgspec
from msgspec import Struct

from loopx.model.action import Standing
from loopx.model.budget import Usage
from loopx.model.goal import Archive, Closure, Definition, Goal, GoalStatus
from loopx.model.turn import Turn
from loopx.model.units import Millis
from loopx.state import codec
from loopx.state.store import pairs

FIELDS = ("schema", "revision", "lease_until", "seen_at", "started", "usage", *codec.SECTIONS)

decode_definition = msgspec.json.Decoder(Definition).decode
decode_closure = msgspec.json.Decoder(Closure).decode


class Lease(Struct, frozen=True):
    until: Millis
    seen_at: Millis
    started: bool
    """Whether the turn had reached its host."""
    usage: Usage


class Outline(Struct, frozen=True):
    """The facts of a goal that other keys mirror."""

    status: GoalStatus | None = None
    standing: Standing | None = None
    turn: Turn | None = None
    gated: bool = False
    polls: dict[str, Millis] = {}
    after: tuple[str, ...] = ()

    @classmethod
    def of(cls, goal: Goal) -> "Outline":
        status = goal.state.status
        is_polled = status is GoalStatus.ACTIVE and goal.spec.quota.compute > 0
        monitors = goal.monitors if is_polled else ()
        return cls(
            status,
            goal.tally.standing,
            goal.state.turn,
            not status.has_ended and bool(goal.open_gates),
            {m.id: alarm for m in monitors if (alarm := m.alarm) is not None},
            goal.spec.after,
        )


class Snapshot(Struct):
    """A transition edits `goal` in place, so one snapshot serves one attempt at a commit."""

    goal_id: str
    now: Millis
    goal: Goal | None = None
    revision: int | None = None
    schema: int = codec.SCHEMA
    sections: codec.Sections = {}
    outline: Outline = Outline()
    lease: Lease | None = None
    rang_at: Millis | None = None
    """When its alarm rang, if no worker has dealt with that yet."""
    archive: Archive | None = None
    repeated: bool = False
    """The operation that it was read for has applied already."""

    @property
    def source_hash(self) -> str:
        return codec.source_hash(self.sections) if self.goal else "sha256:none"


def decode_snapshot(goal_id: str, now: Millis, values: list[Any]) -> Snapshot:
    schema, revision, lease_until, seen_at, started, usage, *raw = values
    if revision is None:
        return Snapshot(goal_id, now)
    sections = dict(zip(codec.SECTIONS, raw, strict=True))
    goal = codec.decode_goal(goal_id, int(schema), sections)
    if int(schema) < codec.SCHEMA:
        sections = codec.encode_goal(goal)
    snapshot = Snapshot(goal_id, now, goal, int(revision), int(schema), sections, Outline.of(goal))
    if lease_until is not None:
        seen = msgspec.json.decode(usage, type=Usage) if usage else Usage()
        snapshot.lease = Lease(int(lease_until), int(seen_at), started == b"1", seen)
    return snapshot


def decode_archive(definitions: list[bytes], closures: list[bytes]) -> Archive:
    return Archive(
        {todo_id: decode_definition(raw) for todo_id, raw in pairs(definitions).items()},
        {todo_id: decode_closure(raw) for todo_id, raw in pairs(closures).items()},
    )
