"""A person's rejection of a turn that counted."""

from loopx.control_plane.goals import ending
from loopx.control_plane.todos import board, prerequisites
from loopx.model.change import Change
from loopx.model.goal import Archive, Phase, Remark, TodoStatus
from loopx.model.spec import MADE_BY_LOOPX, TodoSpec
from loopx.model.turn import MergeRequest, RequestKind


def reject_turn(
    change: Change,
    archive: Archive,
    *,
    turn_key: str,
    todo_id: str | None,
    commit: str | None,
    note: str,
    by: str,
) -> str:
    """Ask for the turn's commit to be reverted, and reopen its work. Returns that todo's id."""
    goal, state = change.goal, change.goal.state
    ending.refuse_if_cancelled(goal)
    ending.reopen_if_complete(change)
    change.record_intervention(
        "turn_rejected", by, turn_key=turn_key, todo_id=todo_id, summary=note
    )
    goal.journal.verified = [
        each for each in goal.journal.verified if each.by != f"turn {turn_key}"
    ]
    if entry := goal.find_entry(turn_key):
        state.queue.remove(entry)
    todo_id = _reopen(change, archive, todo_id, note, by)
    goal.draft(todo_id).failure = Remark(f"{by} rejected the work of turn {turn_key}", note, by)
    state.phase, state.wait = Phase.ACCEPT, None
    if commit is not None:
        goal.branch()
        what = f"the revert of turn {turn_key}"
        state.requests.append(MergeRequest(RequestKind.REVERT, commit, what, turn_key, todo_id))
    return todo_id


def _reopen(change: Change, archive: Archive, todo_id: str | None, note: str, by: str) -> str:
    closure = archive.closures.get(todo_id or "")
    if todo_id is None or (closure and closure.status is TodoStatus.DROPPED):
        text = f"Go on with the objective, and heed why a turn was rejected\n\n{note}"
        return board.add_work(
            change, TodoSpec(f"rework{MADE_BY_LOOPX}{change.next_serial()}", text), by
        ).id
    if closure is not None:
        definition = archive.definitions[todo_id]
        board.reopen(change, todo_id, closure.status)
        board.add_work(change, definition.spec, by, before=next(iter(change.goal.work), None))
        change.archive.definitions[todo_id] = definition  # It keeps its place in the goal file.
        prerequisites.link(change, archive, change.goal.open_todos())
    return todo_id
