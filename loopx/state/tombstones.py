"""What is left of a pruned goal: enough for `after`, for triggers, and to find its folders."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from loopx.model.budget import Spend
from loopx.model.goal import Goal, GoalState, GoalStatus
from loopx.model.spec import GoalSpec
from loopx.model.units import Millis
from loopx.state.codec import encode
from loopx.state.store import Batch, Store, pairs


class Tombstone(Struct, frozen=True, omit_defaults=True):
    status: GoalStatus
    spent: Spend
    created_at: Millis
    ended_at: Millis
    workspace: str | None = None
    isolation: str | None = None
    base: str | None = None
    forced: bool = False
    """Its work may be deleted even where it is on no branch."""

    @classmethod
    def of(cls, goal: Goal, *, forced: bool) -> "Tombstone":
        spec, state = goal.spec, goal.state
        place = (spec.workspace, spec.isolation, spec.base or state.base_branch or None)
        return cls(state.status, state.spent, state.created_at, state.ended_at or 0, *place, forced)

    def as_goal(self, goal_id: str) -> Goal:
        """A goal with only the fields that say where its files and refs are."""
        spec = GoalSpec(workspace=self.workspace, isolation=self.isolation, base=self.base)
        return Goal(goal_id, spec, GoalState(self.created_at, self.status))


_CHANGES = "prunings"
_decode = msgspec.json.Decoder(Tombstone).decode


def status_of(raw: bytes | None) -> GoalStatus | None:
    return _decode(raw).status if raw else None


def read(store: Store, goal_ids: Sequence[str]) -> dict[str, Tombstone]:
    """The tombstones of those of these goals that have one."""
    found = store.fetch("HMGET", store.keys.tombstones, *goal_ids) if goal_ids else []
    return {goal_id: _decode(raw) for goal_id, raw in zip(goal_ids, found, strict=True) if raw}


def scan(store: Store) -> Iterator[tuple[str, Tombstone]]:
    cursor = None
    while cursor != b"0":
        cursor, flat = store.fetch("HSCAN", store.keys.tombstones, cursor or 0, "COUNT", 500)
        yield from ((goal_id, _decode(raw)) for goal_id, raw in pairs(flat).items())


def save(store: Store, goal_id: str, tombstone: Tombstone) -> None:
    store.run(Batch().write("HSET", store.keys.tombstones, goal_id, encode(tombstone)))
    announce(store)


def announce(store: Store) -> None:
    """Count a change to the tombstones, so that each site looks at its files again."""
    store.run(Batch().do("even_if_full").write("HINCRBY", store.keys.fleet, _CHANGES, 1))


def changes(store: Store) -> int:
    return int(store.fetch("HGET", store.keys.fleet, _CHANGES) or 0)
