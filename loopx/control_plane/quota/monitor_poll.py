"""Recording a monitor poll: an observation that spends no quota.

This is the record alone. `Client.monitor_poll` also applies the observation to the ledger.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from loopx.control_plane.quota.monitor_poll_event import (
    build_quota_monitor_poll_event,
    build_quota_monitor_target,
    render_monitor_poll_markdown,
)
from loopx.control_plane.quota.monitor_poll_files import RunFiles, index_entry
from loopx.control_plane.quota.monitor_poll_policy import DEFAULT_SOURCE, VALID_SLOT_SPEND_SOURCES
from loopx.control_plane.todos.todo_summary import Item, todo_item_is_monitor, todo_items
from loopx.errors import BadInput, ContractError, LoopXError, NotFound
from loopx.model.text import one_line

__all__ = [
    "VALID_SLOT_SPEND_SOURCES",
    "RunFilesError",
    "build_quota_monitor_poll_event",
    "build_quota_monitor_target",
    "record_quota_monitor_poll_for_decision",
]

Json = dict[str, Any]


class RunFilesError(LoopXError):
    """The runtime root could not be read or written."""


def record_quota_monitor_poll_for_decision(
    before: Mapping[str, Any],
    status_payload: Mapping[str, Any],
    *,
    goal_id: str,
    after_decision: Callable[[Json], Any] | None = None,
    render_markdown: Callable[[Json], str] = render_monitor_poll_markdown,
    execute: bool = False,
    source: str = DEFAULT_SOURCE,
    todo_id: str | None = None,
    target_key: str | None = None,
    result_hash: str | None = None,
    material_change: bool = False,
    next_agent_todo: str | None = None,
    reason_summary: str | None = None,
    turn_instance_id: str | None = None,
    follow_up: str | None = None,
    generated_at: str | None = None,
) -> Json:
    """Build the event of a poll made under the decision `before`, and with `execute`, store it.

    `after_decision` gets the status with the poll in its run history, and its answer is returned
    as `after`. A `turn_instance_id` that was recorded before returns that record.
    """
    _check_arguments(before, status_payload, goal_id, execute)
    event = build_quota_monitor_poll_event(
        {**before, "goal_id": goal_id},
        source=source,
        todo_id=todo_id,
        target_key=target_key,
        result_hash=result_hash,
        material_change=material_change,
        next_agent_todo=next_agent_todo,
        reason_summary=reason_summary,
        turn_instance_id=turn_instance_id,
        follow_up=follow_up,
        todo=_monitor_in(status_payload, goal_id, todo_id),
        generated_at=generated_at,
    )
    files = _run_files(status_payload, goal_id)
    if execute and files is None:
        raise ContractError.at(
            "runtime_root", "is required in the status, as the folder for the run files"
        )
    earlier = _find_monitor_poll_turn(status_payload, goal_id, turn_instance_id)
    record = earlier or {**event, "json_path": None, "markdown_path": None}
    if execute and files is not None and earlier is None:
        markdown = render_markdown(event)
        try:
            with files.locked():
                earlier = _find_monitor_poll_turn(status_payload, goal_id, turn_instance_id)
                record = earlier or files.write(event, markdown)
        except OSError as error:
            raise _files_error(files, error) from None
    status = _status_with_monitor_poll(status_payload, goal_id, record)
    return {
        "ok": True,
        "mode": "monitor-poll",
        **record,
        "index_path": str(files.index) if files and record["json_path"] else None,
        "dry_run": not execute,
        "appended": execute and earlier is None,
        "replayed": earlier is not None,
        "before": dict(before),
        "after": after_decision(status) if after_decision else None,
    }


def _find_monitor_poll_turn(
    status_payload: Mapping[str, Any], goal_id: str, turn_instance_id: str | None
) -> Json | None:
    """Find that poll's record, ignoring those of an earlier goal with the same id."""
    if not turn_instance_id or (files := _run_files(status_payload, goal_id)) is None:
        return None
    created_at = (_goal_in(status_payload, goal_id) or {}).get("created_at")
    try:
        return files.find(turn_instance_id, str(created_at or ""))
    except OSError as error:
        raise _files_error(files, error) from None


def _status_with_monitor_poll(
    status_payload: Mapping[str, Any], goal_id: str, record: Mapping[str, Any]
) -> Json:
    """Copy the status, with this poll as the newest of the goal's `run_history`."""
    entry, history = index_entry(record), status_payload.get("run_history") or {}
    runs = [run for run in history.get(goal_id, ()) if run != entry]
    return {**status_payload, "run_history": {**history, goal_id: [*runs, entry]}}


def _check_arguments(before: object, status: object, goal_id: object, execute: object) -> None:
    if not isinstance(before, Mapping) or not isinstance(status, Mapping):
        raise ContractError("The decision and the status must each be an object")
    if not isinstance(goal_id, str):
        raise BadInput.at("goal_id", "must be text")
    if not isinstance(execute, bool):
        raise BadInput.at("execute", "must be true or false")
    if before.get("goal_id", goal_id) != goal_id:
        raise ContractError.at("goal_id", "is not the goal that the decision was made for")
    if before.get("ok") is False or (status.get("goals") and not _goal_in(status, goal_id)):
        raise NotFound.at("goal_id", f'no goal has the id "{one_line(goal_id)}"')


def _goal_in(status: Mapping[str, Any], goal_id: str) -> Item | None:
    goals = (goal for goal in status.get("goals") or () if isinstance(goal, Mapping))
    return next((goal for goal in goals if goal.get("id") == goal_id), None)


def _monitor_in(status: Mapping[str, Any], goal_id: str, todo_id: str | None) -> Item | None:
    """Find the monitor that was polled. None if the status does not list the goal's todos."""
    items = todo_items(_goal_in(status, goal_id) or {})
    if todo_id is None or not items:
        return None
    for item in items:
        if item.get("id") == todo_id and todo_item_is_monitor(item):
            return item
    raise NotFound.at("todo_id", f'{goal_id} has no monitor "{one_line(str(todo_id))}"')


def _run_files(status: Mapping[str, Any], goal_id: str) -> RunFiles | None:
    root = status.get("runtime_root")
    return RunFiles(root, goal_id) if root and isinstance(root, str | os.PathLike) else None


def _files_error(files: RunFiles, error: OSError) -> RunFilesError:
    problem = f"The run files in {files.folder} cannot be kept: {error.strerror}"
    return RunFilesError(f"{problem}. Check LOOPX_RUNTIME_ROOT")
