"""The one way a goal changes: read it, apply a pure transition, and commit if it has not moved."""

import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct

from loopx.control_plane.goals.reconcile import reconcile, schedule
from loopx.errors import NotFound, Unavailable
from loopx.model.change import Change
from loopx.model.goal import Archive, Goal
from loopx.model.text import digest, one_line
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot
from loopx.state.store import Conflict

T = TypeVar("T")

_ATTEMPTS = 200


class Actor(Struct, frozen=True):
    """Who asks for a change, and the id of their request if they may send it again."""

    name: str
    request_id: str | None = None

    def operation(self, *action: object) -> Operation:
        """An id that is reused for a different action must not make that one vanish."""
        if not self.request_id:
            return Operation.fresh()
        request = msgspec.json.encode((self.request_id, action), order="sorted")
        return Operation.named(digest(request, 32))


def apply(
    ledger: Ledger,
    goal_id: str,
    operation: Operation,
    transition: Callable[[Change, Archive], T],
    *,
    archive: bool = False,
) -> T | None:
    """Returns what the transition returned, or None if the operation had applied before.

    The transition gets the goal's definitions and closures only if `archive` asks for them.
    """
    for _ in attempts(goal_id):
        snapshot = ledger.read(goal_id, archive=archive, operation=operation)
        if snapshot.repeated:
            return None
        change = Change(require_goal(snapshot), snapshot.now)
        result = transition(change, snapshot.archive or Archive())
        if try_commit(ledger, snapshot, change, operation):
            return result
    raise AssertionError("attempts ends by raising")


def try_commit(
    ledger: Ledger, snapshot: Snapshot, change: Change, operation: Operation | None
) -> bool:
    reconcile(change)
    if change.events:  # A change that is worth a look always has one.
        schedule(change)
    try:
        ledger.commit(snapshot, change, operation)
    except Conflict:
        return False
    return True


def attempts(goal_id: str) -> Iterator[int]:
    """For a loop that starts over after each conflict. The pauses let one writer get through."""
    for attempt in range(_ATTEMPTS):
        if attempt > 2:
            time.sleep(random.uniform(0, min(attempt, 50) / 1000))
        yield attempt
    raise Unavailable(f"The goal {goal_id} is changing too fast for this to apply. Try again")


def require_goal(snapshot: Snapshot) -> Goal:
    if snapshot.goal is None:
        raise no_such_goal(snapshot.goal_id)
    return snapshot.goal


def no_such_goal(goal_id: str) -> NotFound:
    return NotFound.at("goal_id", f'no goal has the id "{one_line(goal_id)}". See: loopx status')
