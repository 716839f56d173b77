"""Applying an observation to the ledger, and keeping its record. Polls and feeds share both."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.goals import commands, ending
from loopx.control_plane.goals.document import Document, goal_document
from loopx.control_plane.goals.reconcile import reconcile, schedule
from loopx.control_plane.monitors import observations
from loopx.control_plane.monitors.observations import Observation, Polled
from loopx.control_plane.quota.monitor_poll import (
    RunFilesError,
    _find_monitor_poll_turn,
    record_quota_monitor_poll_for_decision,
)
from loopx.control_plane.quota.monitor_poll_event import require_source
from loopx.control_plane.quota.monitor_poll_policy import DEFAULT_SOURCE
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.scheduler.monitor_todo import is_overdue, resolve_monitor
from loopx.errors import Refused
from loopx.model.change import Change
from loopx.model.goal import Archive, Goal
from loopx.model.monitor import Monitor
from loopx.model.spec import MonitorMode, TodoKind
from loopx.model.units import format_time
from loopx.service import arguments
from loopx.service.explain import plans
from loopx.service.transitions import attempts, require_goal
from loopx.state import codec, records
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot
from loopx.state.store import Conflict


class Report(Struct, frozen=True):
    """An observation, and what its record says about it."""

    seen: Observation
    todo_id: str | None = None
    target_key: str | None = None
    source: str = DEFAULT_SOURCE


def read_report(**given: object) -> Report:
    """Check and read the arguments of `Client.monitor_poll`."""

    def name(field: str) -> str | None:
        return None if given[field] is None else arguments.an_id(given[field], field)

    def text(field: str) -> str:
        return arguments.text(given[field], field, allow_empty=True)

    seen = Observation(
        result_hash=name("result_hash"),
        text=text("reason_summary"),
        material=arguments.flag(given["material_change"], "material_change"),
        next_todo=text("next_agent_todo"),
        from_outside=True,
        turn_instance_id=name("turn_instance_id"),
    )
    source = require_source(given["source"])
    return Report(seen, name("todo_id"), text("target_key") or None, source)


def apply_poll(
    ledger: Ledger, change: Change, monitor: Monitor, seen: Observation, by: str
) -> Polled:
    """Apply a poll. A quiet one wakes its goal only if that may be waiting for this very poll."""
    was_overdue, text = is_overdue(monitor, change.now), ""
    # Only an on-change monitor passes its own text on, to the todo that it adds.
    if monitor.spec.mode is MonitorMode.ON_CHANGE and observations.is_change(monitor, seen):
        known = ledger.definitions(change.goal.id, [monitor.id])
        if monitor.id not in known:
            raise Conflict  # The goal has just been removed.
        text = known[monitor.id].spec.text
    polled = observations.observe(change, monitor, text, seen, by)
    reconcile(change)
    if change.events or was_overdue:
        schedule(change)
    return polled


def feed(ledger: Ledger, goal_id: str, report: Report, by: str, *, execute: bool) -> Document:
    """Apply an observation from outside: the ledger first, so a repeat can finish the files."""
    turn_id = report.seen.turn_instance_id
    operation = Operation.named(f"poll/{turn_id}") if turn_id else Operation.fresh()
    for _ in attempts(goal_id):
        snapshot = ledger.read(goal_id, archive=True, operation=operation)
        change = Change(require_goal(snapshot), snapshot.now)
        identity = {"id": goal_id, "created_at": format_time(change.goal.state.created_at)}
        recorded = _find_monitor_poll_turn(_status(ledger, identity), goal_id, turn_id)
        if snapshot.repeated or recorded:
            return _replay(ledger, snapshot, report, recorded, execute)
        try:
            report_of, polled = _apply_report(ledger, snapshot, change, report, by)
            if execute and ledger.commit(snapshot, change, operation)[0].repeated and turn_id:
                continue
        except Conflict:
            continue
        try:
            return record(ledger, snapshot, change.goal, report_of, polled, execute=execute)
        except RunFilesError as error:
            raise RunFilesError(f"{error}. The ledger has the observation") from None
    raise AssertionError("attempts ends by raising")


def record(
    ledger: Ledger, read: Snapshot, after: Goal, report: Report, polled: Polled, *, execute: bool
) -> Document:
    """Build a poll's record, and with `execute` write it. `read` is the goal before the poll."""
    goal_id, seen = read.goal_id, report.seen
    before = codec.decode_goal(goal_id, codec.SCHEMA, read.sections)
    (plan,) = plans(ledger, [replace(read, goal=before)])
    definitions = ledger.definitions(goal_id, [report.todo_id] if report.todo_id else [])
    shown = goal_document(before, Archive(definitions), read.now, plan.source_hash)
    later = replace(plan, goal=after, source_hash=codec.source_hash(codec.encode_goal(after)))
    return record_quota_monitor_poll_for_decision(
        _build_quota_should_run_payload(decide(plan)),
        _status(ledger, shown),
        goal_id=goal_id,
        after_decision=lambda _: _build_quota_should_run_payload(decide(later)),
        execute=execute,
        source=report.source,
        todo_id=report.todo_id,
        target_key=report.target_key,
        result_hash=seen.result_hash,
        material_change=polled.changed,
        next_agent_todo=seen.next_todo or None,
        reason_summary=seen.text,
        turn_instance_id=seen.turn_instance_id,
        follow_up=polled.follow_up,
        generated_at=format_time(read.now),
    )


def _apply_report(
    ledger: Ledger, snapshot: Snapshot, change: Change, report: Report, by: str
) -> tuple[Report, Polled]:
    goal, seen = change.goal, report.seen
    ending.refuse_if_ended(goal)
    if report.todo_id is not None:
        _require_open_monitor(goal, snapshot.archive or Archive(), report.todo_id)
    monitor = resolve_monitor(goal, report.todo_id, report.target_key)
    if monitor is None:
        if goal.monitors and (seen.material or seen.result_hash):
            choices = ", ".join(each.id for each in goal.monitors[:10])
            raise Refused.at("todo_id", f"{goal.id} has several monitors. Name one of {choices}")
        polled = observations.observe_goal(change, seen, by)
        if change.events:
            reconcile(change)
            schedule(change)
        return report, polled
    if monitor.waits_for:
        waits = ", ".join(monitor.waits_for[:5])
        raise Refused.at("todo_id", f"{monitor.id} has not started. It starts after {waits}")
    return replace(report, todo_id=monitor.id), apply_poll(ledger, change, monitor, seen, by)


def _require_open_monitor(goal: Goal, archive: Archive, todo_id: str) -> None:
    if commands.require_todo(goal.id, archive, todo_id).kind is not TodoKind.MONITOR:
        raise Refused.at("todo_id", f"{todo_id} is not a monitor. See: loopx goal show {goal.id}")
    if (closure := archive.closures.get(todo_id)) is not None:
        raise Refused.at("todo_id", f"the monitor {todo_id} is {closure.status} already")


def _replay(
    ledger: Ledger, snapshot: Snapshot, report: Report, recorded: Document | None, execute: bool
) -> Document:
    """Answer a repeat as the first was answered: from its record, or else from the history."""
    goal = require_goal(snapshot)
    first = recorded["monitor_event"] if recorded else _change_in_history(ledger, goal, report)
    if first is None:
        monitor = resolve_monitor(goal, report.todo_id, report.target_key)
        report, polled = replace(report, todo_id=monitor.id if monitor else None), Polled()
    else:
        report, polled = replace(report, todo_id=first["todo_id"]), Polled(True, first["follow_up"])
    return record(ledger, snapshot, goal, report, polled, execute=execute)


def _change_in_history(ledger: Ledger, goal: Goal, report: Report) -> Document | None:
    events = reversed(records.read_history(ledger.store, goal.id, 0, None))
    wanted = report.seen.turn_instance_id
    return next((event for event in events if event.get("turn_instance_id") == wanted), None)


def _status(ledger: Ledger, goal: Document) -> dict[str, Any]:
    return {"runtime_root": str(ledger.store.settings.runtime_root), "goals": [goal]}
