"""Preconditions: a version names what a person was shown, so that an action applies only to it.

Each `same_*` returns a check that runs inside the commit. With no version, the check passes.
"""

from collections.abc import Callable

import msgspec

from loopx.control_plane.todos.board import work_behind
from loopx.errors import Refused
from loopx.model.budget import Limits, Pool
from loopx.model.change import Change
from loopx.model.goal import Archive, Gate
from loopx.model.text import digest


def of_limits(limits: Limits) -> str:
    return digest(msgspec.json.encode(limits))


def of_gate(gate: Gate, text: str, behind: list[str]) -> str:
    """Digest a gate's question, the work behind it, and when it was asked."""
    return digest(msgspec.json.encode((text, sorted(behind), gate.opened_at)))


def require(shown: str | None, present: str | None, what: str) -> None:
    if shown is not None and shown != present:
        raise Refused.at("if_version", f"{what} has changed since it was shown. Look at it again")


def same_gate(shown: str | None, gate_id: str) -> Callable[[Change, Archive], None]:
    def check(change: Change, archive: Archive) -> None:
        # A gate that is gone has a better error of its own, which says who answered it.
        if shown is not None and (gate := change.goal.find_gate(gate_id)):
            text, behind = archive.definitions[gate_id].spec.text, work_behind(change.goal)(gate_id)
            require(shown, of_gate(gate, text, behind), f"the gate {gate_id} of {change.goal.id}")

    return check


def same_quota(shown: str | None) -> Callable[[Change, Archive], None]:
    return lambda change, _: require(
        shown, of_limits(change.goal.spec.quota), f"the budget of {change.goal.id}"
    )


def same_pool(shown: str | None, name: str) -> Callable[[Pool | None], None]:
    return lambda pool: require(shown, of_limits(pool.limits) if pool else None, f"the pool {name}")
