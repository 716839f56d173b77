"""A goal as the fields of a Redis hash. Each section is JSON, and is written only if it changed.

A goal is stored in the lowest format that it needs, so that older workers can take all they can.
"""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from loopx.errors import LoopXError, NewerFormat
from loopx.model.goal import Gate, Goal, GoalState, Journal, Tally, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import GoalSpec

SCHEMA = 2
"""The newest format of a goal that this release reads."""
POOL_SCHEMA = PREFERENCE_SCHEMA = EXPORT_SCHEMA = 1

Sections = dict[str, bytes]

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
_decode_wrapped_spec = msgspec.json.Decoder(tuple[GoalSpec]).decode

encode = msgspec.json.Encoder().encode


class Damaged(LoopXError):
    """A stored record does not fit its schema."""


UNREADABLE = (Damaged, NewerFormat)


def format_of(goal: Goal) -> int:
    """2 if a worker that knows only format 1 would do harm by ignoring a part of the goal."""
    spec, state, host = goal.spec, goal.state, goal.spec.host
    in_git = spec.accept_in == "checkout" or spec.sync or spec.land != "branch" or spec.parallel > 1
    checked = spec.protect_existing or spec.review or spec.metric
    guarded = (
        spec.sandbox
        or host.meter
        or host.kind == "acp"
        or (host.prices and host.prices.cache_write)
    )
    in_state = (
        state.branch or state.pull_request or state.beside or state.requests or state.queue[1:]
    )
    in_monitors = any(m.spec.expect or m.spec.headers or m.spec.secret for m in goal.monitors)
    return 2 if in_git or checked or guarded or in_state or in_monitors else 1


def encode_goal(goal: Goal) -> Sections:
    sections = {name: encode(getattr(goal, name)) for name in SECTIONS}
    if format_of(goal) > 1:
        # In a list, so that a release that knows only format 1 cannot even start a probe of it.
        sections["spec"] = b"[%b]" % sections["spec"]
    elif goal.state.queue:
        sections["state"] = encode(replace(goal.state, writeback=goal.state.queue[0], queue=[]))
    return sections


def decode_goal(goal_id: str, schema: int, sections: Sections) -> Goal:
    try:
        spec = sections["spec"]
        goal = Goal(
            goal_id,
            _decode_wrapped_spec(spec)[0] if spec[:1] == b"[" else _DECODERS["spec"].decode(spec),
            **{name: _DECODERS[name].decode(sections[name]) for name in SECTIONS[1:]},
        )
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        refuse_newer(f"the goal {goal_id}", schema)
        advice = f"Restore it from an export, or remove it: loopx goal remove {goal_id}"
        raise Damaged(f"The record of the goal {goal_id} is damaged ({error}). {advice}") from None
    if goal.state.writeback is not None:
        goal.state.queue, goal.state.writeback = [goal.state.writeback], None
    return goal


def has_unknown_fields(goal: Goal, sections: Sections) -> bool:
    """Whether decoding dropped anything, which writing the goal back would erase."""
    decode = msgspec.json.decode
    differing = (
        (raw, sections[name]) for name, raw in encode_goal(goal).items() if raw != sections[name]
    )
    return any(_lacks(decode(known), decode(stored)) for known, stored in differing)


def refuse_newer(what: str, schema: int, known: int = SCHEMA) -> None:
    """Refuse a record of a later format: writing it would lose the fields that decoding drops."""
    if schema > known:
        advice = f"this release knows format {known}. Upgrade LoopX here"
        raise NewerFormat(f"A later release wrote {what} in format {schema}, and {advice}")


def source_hash(sections: Sections) -> str:
    """Hash what a decision depends on, and not quiet polls, notes or totals."""
    decided_on = b"".join([sections[name] for name in _DECIDED_ON])
    return f"sha256:{hashlib.sha256(decided_on).hexdigest()}"


def _lacks(known: object, stored: object) -> bool:
    """An empty or zero value says no more than its absence does."""
    if isinstance(stored, dict) and isinstance(known, dict):
        return any(_lacks(known.get(key), value) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(known, list):
        return any(stored[len(known) :]) or any(map(_lacks, known, stored))
    return known is None and bool(stored)
