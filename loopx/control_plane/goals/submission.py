"""Submitting a goal: the first time, again unchanged, or edited."""

import msgspec
from msgspec.structs import asdict, replace

from loopx.control_plane.goals import ending
from loopx.control_plane.goals.listed_todos import update_todos
from loopx.control_plane.todos import board, gates
from loopx.model.budget import Quota, Usage
from loopx.model.change import Change
from loopx.model.goal import OBJECTIVE, Archive, Goal, GoalState, Phase, Tally, TodoStatus
from loopx.model.monitor import Monitor
from loopx.model.spec import ACCEPT_GATE, GoalSpec, Submission
from loopx.model.text import digest
from loopx.model.units import Millis


def new_goal(submission: Submission, now: Millis) -> Goal:
    """An empty goal, for `submit` to fill."""
    quota = submission.spec.quota
    state = GoalState(created_at=now, served_at=now, phase=Phase.PLAN, submitted_quota=quota)
    return Goal(submission.id, submission.spec, state, tally=Tally(since=now))


def submit(change: Change, archive: Archive, submission: Submission, by: str) -> None:
    """Fill or update the goal. Progress, spend, and what people and hosts added are kept."""
    goal, state = change.goal, change.goal.state
    fingerprint = digest(msgspec.json.encode(submission, order="sorted"), 32)
    if fingerprint == state.submitted:
        return
    change.record("updated" if state.submitted else "submitted", by=by)
    state.submitted = fingerprint
    old = goal.spec
    _update_spec(change, submission, by)
    was_open = {todo.id for todo in goal.open_todos()}
    update_todos(change, archive, submission.todos)
    has_new_todos = _gained_work(goal, was_open)
    has_plan = any(t.monitor is None or t.monitor.keeps_goal_open for t in submission.todos)
    if has_plan and (state.phase is Phase.PLAN or has_new_todos):
        state.phase = Phase.ACCEPT
    # With no todos, the objective is the work.
    is_new_work = goal.spec.objective != old.objective and not has_plan
    if is_new_work:
        state.phase = Phase.PLAN
        state.ladders.pop(OBJECTIVE, None)
    if is_new_work or has_new_todos or _needs_new_proof(old, goal.spec):
        ending.reopen_if_complete(change)


def _needs_new_proof(old: GoalSpec, new: GoalSpec) -> bool:
    delivers_more = new.land not in ("branch", old.land) or new.metric not in (None, old.metric)
    proves_more = new.accept_in == "checkout" != old.accept_in
    return (
        new.accept not in (None, old.accept)
        or new.place != old.place
        or delivers_more
        or proves_more
    )


def _gained_work(goal: Goal, was_open: set[str]) -> bool:
    gained = (todo for todo in goal.open_todos() if todo.id not in was_open)
    return any(not isinstance(todo, Monitor) or todo.keeps_goal_open for todo in gained)


def _update_spec(change: Change, submission: Submission, by: str) -> None:
    goal = change.goal
    old, new, state = goal.spec, submission.spec, goal.state
    goal.spec = replace(new, quota=_merged(old.quota, state.submitted_quota, new.quota))
    state.submitted_quota = new.quota
    state.health = state.veto = None
    if new.host != old.host:
        state.backoff, state.least_allowance = None, Usage()
    if (new.accept, new.accept_in) != (old.accept, old.accept_in):
        gates.try_accept_again(change, by)
        if state.phase is Phase.ACCEPT:
            state.ladders.pop(OBJECTIVE, None)
    if new.objective != old.objective and goal.find_gate(ACCEPT_GATE):
        board.close(change, ACCEPT_GATE, TodoStatus.DROPPED, by, "the objective has changed")
    if _measure(new) != _measure(old):
        state.metric = None
    if new.land != old.land and state.phase in (Phase.LAND, Phase.DELIVERED):
        state.phase = Phase.ACCEPT
    if new.parallel > 1 and state.held and goal.find_work(state.held_for):
        draft = goal.draft(state.held_for)  # Side by side, each todo keeps its own edits.
        draft.held, draft.unfinished = state.held, goal.journal.unfinished
        goal.give_up_held_edits()
    if new.place != old.place:
        state.folder = state.last_published = state.branch = state.metric = None
        state.queue, state.requests, state.drafts = [], [], {}
        goal.give_up_held_edits()


def _measure(spec: GoalSpec) -> object:
    """What the metric's scores mean. If it changes, they start again from a new baseline."""
    return spec.metric and (spec.metric.command, spec.metric.better)


def _merged(current: Quota, before: Quota, after: Quota) -> Quota:
    """Apply just the limits that the file has changed, so that `quota set` is not undone."""
    edited = {name: new for name, new in asdict(after).items() if new != getattr(before, name)}
    return replace(current, **edited)
