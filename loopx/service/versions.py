"""Preconditions: a version names what a person was shown, so that an action applies only to it.

Each `same_*` returns a check that runs inside the commit. With no version, the check passes.
"""

from collections.abc import Callable

import msgspec

from loopx.errors import Refused
from loopx.model.budget import Limits, Pool
from loopx.model.change import Change
from loopx.model.goal import Archive, Gate, Goal
from loopx.model.text import digest


def of_limits(limits: Limits) -> str:
    return digest(msgspec.json.encode(limits))


def of_gate(gate: Gate, text: str, behind: list[str]) -> str:
    """A gate changes with its question, with the work behind it, and when it is asked again."""
    return digest(msgspec.json.encode((text, sorted(behind), gate.opened_at)))


def work_behind(goal: Goal) -> Callable[[str], list[str]]:
    """A function from a gate to all that waits for it, however indirectly: what Reject drops."""
    followers: dict[str, list[str]] = {}
    for todo in goal.open_todos():
        for other in todo.waits_for:
            followers.setdefault(other, []).append(todo.id)

    def behind(gate_id: str) -> list[str]:
        found, seen = [gate_id], {gate_id}
        for todo_id in found:
            fresh = [each for each in followers.get(todo_id, ()) if each not in seen]
            seen.update(fresh)
            found += fresh
        return found[1:]

    return behind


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
