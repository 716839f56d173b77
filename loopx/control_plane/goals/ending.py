"""How a goal ends, and how new work brings a complete one back."""

from loopx.control_plane.todos import board
from loopx.errors import Refused
from loopx.model.change import Change, NoticeKind
from loopx.model.goal import OBJECTIVE, Goal, GoalStatus, Phase
from loopx.model.text import one_line


def accept(change: Change, evidence: str) -> None:
    """Complete a goal whose work is accepted, unless that work has yet to land."""
    goal = change.goal
    if goal.spec.land == "merge":
        goal.state.phase, goal.journal.evidence, goal.journal.gap = Phase.LAND, evidence, ""
    else:
        complete(change, evidence)


def complete(change: Change, evidence: str) -> None:
    goal = change.goal
    _end(change, GoalStatus.COMPLETE)
    goal.state.phase, goal.state.drafts, goal.state.requests = Phase.ACCEPT, {}, []
    board.abandon_work(change, OBJECTIVE)  # A person can merge a pull request at any time.
    goal.state.ladders.pop(OBJECTIVE, None)
    goal.journal.evidence, goal.journal.gap, goal.journal.failure = evidence, "", None
    change.record("completed", summary="the goal is complete", detail=evidence)
    change.notify(NoticeKind.COMPLETE, one_line(goal.spec.objective), f"loopx report {goal.id}")


def cancel(change: Change, by: str) -> None:
    goal = change.goal
    if goal.state.status is GoalStatus.CANCELLED:
        return
    refuse_if_ended(goal)
    _end(change, GoalStatus.CANCELLED)
    change.record_intervention("cancelled", by)
    change.notify(NoticeKind.CANCELLED, f"Cancelled by {by}")


def reopen_if_complete(change: Change) -> None:
    state = change.goal.state
    if state.status is GoalStatus.COMPLETE:
        state.status, state.ended_at = GoalStatus.ACTIVE, None
        if state.branch is not None:
            state.branch.landed = state.branch.unlanded = ""
        change.record("reopened", summary="there is more to do or to prove")


def refuse_if_ended(goal: Goal) -> None:
    if goal.state.status is GoalStatus.COMPLETE:
        advice = f'New work reopens it: loopx todo add {goal.id} "..."'
        raise Refused.at("goal_id", f"{goal.id} is complete. {advice}")
    refuse_if_cancelled(goal)


def refuse_if_cancelled(goal: Goal) -> None:
    if goal.state.status is GoalStatus.CANCELLED:
        advice = f"To start afresh, add it again after: loopx goal remove {goal.id}"
        raise Refused.at("goal_id", f"{goal.id} was cancelled. {advice}")


def _end(change: Change, status: GoalStatus) -> None:
    change.goal.state.status, change.goal.state.ended_at = status, change.now
