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

LEASE_FIELDS = ("lease_until", "seen_at", "started", "usage")
FIELDS = ("schema", "revision", *LEASE_FIELDS, *codec.SECTIONS)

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
    turns: tuple[Turn, ...] = ()
    gated: bool = False
    polls: dict[str, Millis] = {}
    after: tuple[str, ...] = ()
    forge_at: Millis | None = None

    @classmethod
    def of(cls, goal: Goal) -> "Outline":
        status = goal.state.status
        is_polled = status is GoalStatus.ACTIVE and goal.spec.quota.compute > 0
        monitors = goal.monitors if is_polled else ()
        return cls(
            status,
            goal.tally.standing,
            tuple(goal.turns),
            not status.has_ended and bool(goal.open_gates),
            {m.id: alarm for m in monitors if (alarm := m.alarm) is not None},
            goal.spec.after,
            goal.forge_news_at,
        )


class Snapshot(Struct):
    """A transition edits `goal` in place, so one snapshot serves one attempt at a commit."""

    goal_id: str
    now: Millis
    goal: Goal | None = None
    revision: int | None = None
    schema: int = 1
    """The format that a release must know to write it. Unknown fields count as a later one."""
    sections: codec.Sections = {}
    outline: Outline = Outline()
    lease: Lease | None = None
    """That of the turn that runs alone."""
    rang_at: Millis | None = None
    """When its alarm rang, if no worker has dealt with that yet."""
    archive: Archive | None = None
    repeated: bool = False
    """The operation that it was read for has applied already."""

    @property
    def source_hash(self) -> str:
        return codec.source_hash(self.sections) if self.goal else "sha256:none"


def decode_snapshot(goal_id: str, now: Millis, values: list[Any]) -> Snapshot:
    schema, revision, lease, raw = values[0], values[1], values[2:6], values[6:]
    if revision is None:
        return Snapshot(goal_id, now)
    sections = dict(zip(codec.SECTIONS, raw, strict=True))
    goal = codec.decode_goal(goal_id, schema := int(schema), sections)
    if codec.has_unknown_fields(goal, sections):
        schema = max(schema, codec.SCHEMA + 1)
    outline = Outline.of(goal)
    return Snapshot(
        goal_id, now, goal, int(revision), schema, sections, outline, decode_lease(lease)
    )


def decode_lease(values: list[Any]) -> Lease | None:
    until, seen_at, started, usage = values
    if until is None:
        return None
    seen = msgspec.json.decode(usage, type=Usage) if usage else Usage()
    return Lease(int(until), int(seen_at), started == b"1", seen)


def lease_field(name: str, turn: Turn) -> str:
    """Name a field of a turn's lease. Turns that run side by side each have their own."""
    return f"{name}:{turn.key}" if turn.beside else name


def decode_archive(definitions: list[bytes], closures: list[bytes]) -> Archive:
    return Archive(
        {todo_id: decode_definition(raw) for todo_id, raw in pairs(definitions).items()},
        {todo_id: decode_closure(raw) for todo_id, raw in pairs(closures).items()},
    )
