"""A goal as the fields of a Redis hash. Each section is JSON, and is written only if it changed."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from loopx.errors import LoopXError, NewerFormat
from loopx.model.goal import Gate, Goal, GoalState, Journal, Tally, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import GoalSpec

SCHEMA = 1

Sections = dict[str, bytes]

MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""By the schema that each upgrades from. One takes the sections as plain JSON, and returns them."""

_TYPES: dict[str, Any] = {
    "spec": GoalSpec,
    "state": GoalState,
    "work": list[Work],
    "gates": list[Gate],
    "monitors": list[Monitor],
    "journal": Journal,
    "tally": Tally,
}
SECTIONS = tuple(_TYPES)
_DECODERS = {name: msgspec.json.Decoder(kind) for name, kind in _TYPES.items()}
_DECIDED_ON = ("spec", "state", "work", "gates")

encode = msgspec.json.Encoder().encode


class Damaged(LoopXError):
    """A stored record does not fit its schema."""


UNREADABLE = (Damaged, NewerFormat)


def encode_goal(goal: Goal) -> Sections:
    return {name: encode(getattr(goal, name)) for name in SECTIONS}


def decode_goal(goal_id: str, schema: int, sections: Sections) -> Goal:
    try:
        if schema < SCHEMA:
            sections = _migrated(schema, sections)
        return Goal(goal_id, **{name: _DECODERS[name].decode(sections[name]) for name in SECTIONS})
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        refuse_newer(f"the goal {goal_id}", schema)
        advice = f"Restore it from an export, or remove it: loopx goal remove {goal_id}"
        raise Damaged(f"The record of the goal {goal_id} is damaged ({error}). {advice}") from None


def refuse_newer(what: str, schema: int) -> None:
    """Decoding drops the fields that it does not know, so writing such a record would lose them."""
    if schema > SCHEMA:
        known = f"this release knows format {SCHEMA}. Upgrade LoopX here"
        raise NewerFormat(f"A later release wrote {what} in format {schema}, and {known}")


def source_hash(sections: Sections) -> str:
    """Covers what a decision depends on, and leaves out quiet polls, notes and totals."""
    decided_on = b"".join([sections[name] for name in _DECIDED_ON])
    return f"sha256:{hashlib.sha256(decided_on).hexdigest()}"


def _migrated(schema: int, sections: Sections) -> Sections:
    plain = {name: msgspec.json.decode(raw) for name, raw in sections.items() if raw is not None}
    for version in range(schema, SCHEMA):
        plain = MIGRATIONS[version](plain)
    return {name: encode(value) for name, value in plain.items()}
