"""Joins a decision to the scheduler: when to look at the goal again."""

from msgspec.structs import replace

from loopx.control_plane.quota.decision import Blocker, Cause
from loopx.model.change import Wake
from loopx.model.units import Millis

_BLOCK_ONE_TODO = (Cause.RUNNING, Cause.MERGE, Cause.BACKOFF, Cause.GATE, Cause.CAPABILITY)
"""While one of these decides, the end of another can let a different todo run."""


def next_look(now: Millis, blockers: tuple[Blocker, ...], reply_at: Millis | None) -> Wake:
    """Wait for the deciding blocker: until it lifts, most others make no difference."""
    if blockers[0].chore is not None:
        return Wake(now)
    wake, moments = blockers[0].wake, [reply_at, blockers[0].wake.at]
    if blockers[0].cause in _BLOCK_ONE_TODO:
        for other in (each for each in blockers[1:] if each.cause in _BLOCK_ONE_TODO):
            wake = replace(wake, topics=wake.topics or other.wake.topics)
            moments.append(other.wake.at)
    return replace(wake, at=min((at for at in moments if at is not None), default=None))
