"""What each entry of the merge queue waits for."""

from typing import Literal

from loopx.model.goal import GateCause, Goal
from loopx.model.turn import Entry
from loopx.model.units import Millis


def waits_for(goal: Goal, entry: Entry) -> Literal["person", "review", "merge"]:
    """Say what an entry waits for. If its todo has come to wait for anything, that is a person."""
    work, subject = goal.find_work(entry.turn.todo_id), entry.turn.subject
    if (work and work.waits_for) or any(gate.blocks == subject for gate in goal.gates):
        return "person"
    return "review" if goal.spec.review and entry.outcome.sealed and not entry.approved else "merge"


def ready_to_merge(goal: Goal, now: Millis) -> list[Entry]:
    return [e for e in goal.state.queue if e.retry_at <= now and waits_for(goal, e) == "merge"]


def next_to_review(goal: Goal, now: Millis) -> Entry | None:
    in_review = {turn.reviews for turn in goal.turns}
    unread = (e for e in goal.state.queue if e.turn.key not in in_review and e.retry_at <= now)
    return next((entry for entry in unread if waits_for(goal, entry) == "review"), None)


def stops_work(goal: Goal) -> bool:
    """Whether a new turn would start from a branch that is about to move, or that cannot.

    A turn that ran alone stays alone until it is merged, or a sibling could overtake its review.
    """
    if not goal.state.queue:
        return False
    moving = [entry for entry in goal.state.queue if waits_for(goal, entry) != "person"]
    if any(gate.cause is GateCause.WRITEBACK for gate in goal.gates):
        return True
    is_serial = goal.spec.parallel == 1
    return any(is_serial or entry.failures or not entry.turn.beside for entry in moving)
