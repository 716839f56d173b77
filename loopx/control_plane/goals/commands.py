"""What people can do to a goal that is under way."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.goals import ending, pull_request
from loopx.control_plane.todos import board, gates, prerequisites
from loopx.control_plane.turn_driver import merge_queue
from loopx.errors import NotFound, Refused
from loopx.model import limits
from loopx.model.budget import Usage
from loopx.model.change import Change
from loopx.model.goal import FROM_FILE, Archive, GoalStatus, Message, TodoStatus
from loopx.model.spec import MonitorMode, TodoKind, TodoSpec
from loopx.model.text import one_line


def pause(change: Change, by: str) -> None:
    """Start no more turns. Those that are running finish and settle."""
    _switch(change, GoalStatus.PAUSED, "paused", by)


def resume(change: Change, by: str) -> None:
    _switch(change, GoalStatus.ACTIVE, "resumed", by)


def retry(change: Change, by: str) -> None:
    """Clear every timer and mark, and try `accept` again.

    A complete goal that failed to land goes back to work, starting with a merge of its base.
    """
    goal, state = change.goal, change.goal.state
    if state.status is GoalStatus.COMPLETE and state.branch and (base := state.branch.unlanded):
        ending.reopen_if_complete(change)
        merge_queue.request_merge(change, base, "the base's new commits")
    ending.refuse_if_ended(goal)
    if state.branch is not None and state.health is not None:
        state.branch.synced = state.branch.tried = ""
    state.backoff = state.wait = state.health = state.veto = None
    state.least_allowance = Usage()
    for entry in state.queue:
        entry.retry_at = 0
    for draft in state.drafts.values():
        draft.wait = None
    pull_request.retry(change)
    for monitor in goal.monitors:
        if monitor.errors:
            monitor.due_at = change.now
    gates.try_accept_again(change, by)
    change.record_intervention("retried", by)


def set_quota(change: Change, fields: Mapping[str, Any], by: str) -> None:
    spec = change.goal.spec
    quota = replace(spec.quota, **fields)
    if quota != spec.quota:
        change.goal.spec = replace(spec, quota=quota)
        change.record_intervention(
            "quota_set", by, summary=", ".join(fields).replace("micros", "usd")
        )


def add_todo(change: Change, archive: Archive, spec: TodoSpec, by: str) -> None:
    """Add a todo. Adding an open one again changes nothing, and a closed one is reopened."""
    ending.refuse_if_cancelled(change.goal)
    known = archive.definitions.get(spec.id)
    if known is not None and (known.spec.kind, known.spec.text) != (spec.kind, spec.text):
        raise Refused.at("id", f'another todo has the id "{spec.id}". Choose a different one')
    if known is not None and spec.id not in archive.closures:
        if known.spec != spec:
            fix = "To change it, pause the goal, drop it, and add it again with all its fields"
            if known.added_by == FROM_FILE:
                fix = "Change it in the goal file"
            raise Refused.at("id", f"{spec.id} is open, with other fields. {fix}")
        return
    for other in spec.after:
        monitor = require_todo(change.goal.id, archive, other, "after").monitor
        if monitor is not None and monitor.mode is not MonitorMode.WAIT:
            raise Refused.at("after", f"{other} never succeeds, so nothing can come after it")
    if known is not None:
        board.reopen(change, spec.id, archive.closures[spec.id].status)
    board.add_work(change, spec, by)
    if spec.after or known is not None:
        prerequisites.link(change, archive, change.goal.open_todos())
    change.record_intervention("todo_added", by, todo_id=spec.id, summary=one_line(spec.text))
    ending.reopen_if_complete(change)


def close_todo(change: Change, archive: Archive, todo_id: str, status: TodoStatus, by: str) -> None:
    goal = change.goal
    if require_todo(goal.id, archive, todo_id).kind is TodoKind.GATE:
        advice = f"Answer it with: loopx gate approve {goal.id} {todo_id}"
        raise Refused.at("todo_id", f"{todo_id} is a gate. {advice}")
    if (closure := archive.closures.get(todo_id)) is not None:
        if closure.status is status:
            return
        raise Refused.at("todo_id", f"{todo_id} is {closure.status} already")
    ending.refuse_if_cancelled(goal)
    goal.state.wait = None
    board.require_room_for_links(
        len(goal.waits_of(todo_id)) * len(board.waiting_for(goal, todo_id))
    )
    board.close(change, todo_id, status, by, unchecked=True)
    change.record_intervention(f"todo_{status}", by, todo_id=todo_id)


def send_message(change: Change, text: str, by: str) -> Message:
    goal = change.goal
    ending.refuse_if_ended(goal)
    if goal.state.unanswered >= limits.UNANSWERED_MESSAGES:
        waiting = f"{limits.UNANSWERED_MESSAGES} messages are waiting for a reply already"
        raise Refused.at("text", f"{waiting}. See: loopx why {goal.id}")
    message = Message(change.next_serial(), change.now, by, text)
    goal.state.unanswered += 1
    goal.journal.messages.append(message)
    change.messages.append(message)
    change.record_intervention("message", by, summary=one_line(text, 200))
    return message


def require_todo(goal_id: str, archive: Archive, todo_id: str, field: str = "todo_id") -> TodoSpec:
    if (definition := archive.definitions.get(todo_id)) is not None:
        return definition.spec
    near = get_close_matches(todo_id, archive.definitions, n=1)
    advice = f'Did you mean "{near[0]}"?' if near else f"See: loopx goal show {goal_id}"
    raise NotFound.at(field, f'{goal_id} has no todo "{one_line(todo_id)}". {advice}')


def _switch(change: Change, status: GoalStatus, event: str, by: str) -> None:
    ending.refuse_if_ended(change.goal)
    if change.goal.state.status is not status:
        change.goal.state.status, change.goal.state.pause_reason = status, ""
        change.record_intervention(event, by)
