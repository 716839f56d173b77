"""From todo, monitor and gate fields to their records, with the rules that span fields."""

from collections.abc import Iterator

from loopx.errors import Mistake
from loopx.inputs.goal_fields import GateFields, MonitorFields, TodoFields
from loopx.model.spec import MonitorMode, MonitorSpec, TodoKind, TodoSpec
from loopx.model.text import command_line, id_for_text, one_line
from loopx.model.units import MINUTE

_DEFAULT_INTERVAL = MINUTE
_PROBES = ("command", "url", "file")


def work_spec(todo: TodoFields) -> TodoSpec:
    return todo.record(TodoSpec, id=todo.id or _derived_id(todo.text))


def gate_spec(gate: GateFields) -> TodoSpec:
    return gate.record(
        TodoSpec,
        id=gate.id or _derived_id(gate.text),
        text=gate.text or f"Approve {gate.id}?",
        kind=TodoKind.GATE,
    )


def monitor_spec(monitor: MonitorFields) -> TodoSpec:
    probe = command_line(monitor.command or monitor.url or monitor.file or "")
    mode = _mode(monitor)
    verb = "Wait for" if mode is MonitorMode.WAIT else "Watch"
    text = monitor.on_change or monitor.text
    return monitor.record(
        TodoSpec,
        # Two probes may well share a text, so the probe is part of what names a monitor.
        id=monitor.id or _derived_id(f"{text or ''} {probe}".strip()),
        text=text or f"{verb} {one_line(probe or monitor.id or '')}",
        kind=TodoKind.MONITOR,
        monitor=monitor.record(
            MonitorSpec,
            mode=mode,
            every=monitor.every or (_DEFAULT_INTERVAL if probe and not monitor.cron else None),
            expires_after=monitor.expires.after,
            expires_at=monitor.expires.at,
        ),
    )


def work_mistakes(todo: TodoFields) -> Iterator[Mistake]:
    if todo.given("fallback") and not todo.given("needs"):
        yield Mistake("fallback", "is used only while no worker has what it needs. Add needs")


def gate_mistakes(gate: GateFields) -> Iterator[Mistake]:
    if not gate.given("id", "text"):
        yield Mistake("text", "is required. Write the question to approve")


def monitor_mistakes(monitor: MonitorFields) -> Iterator[Mistake]:
    probes, schedules = monitor.given(*_PROBES), monitor.given("every", "cron")
    for extra in probes[1:]:
        yield Mistake(extra, f"is a second probe, beside {probes[0]}. Keep one, or add a monitor")
    if len(schedules) > 1:
        yield Mistake("cron", "is a second schedule, beside every. Keep one")
    if schedules and not probes:
        yield Mistake(schedules[0], "has no probe to run. Add command, url or file")
    if monitor.given("timezone") and not monitor.given("cron"):
        yield Mistake("timezone", "applies only to a cron line. Add cron, or remove it")
    if not monitor.given("url"):
        for name in monitor.given("expect", "headers"):
            yield Mistake(name, "applies only to a url. Add url, or remove it")
    if monitor.given("on_change") and monitor.watch_only:
        yield Mistake("watch_only", "adds no todos, but on_change does. Keep one")
    if not monitor.given("id", "text", "on_change", *_PROBES):
        yield Mistake("id", "is required for a monitor with no probe and no text. Add it")


def _mode(monitor: MonitorFields) -> MonitorMode:
    if monitor.on_change:
        return MonitorMode.ON_CHANGE
    return MonitorMode.WATCH_ONLY if monitor.watch_only else MonitorMode.WAIT


def _derived_id(text: str | None) -> str:
    """Make an id from the text. It is empty only where the text was a reported mistake."""
    return id_for_text(text) if text else ""
