"""When a monitor is due, and when it is so late that work must wait for it."""

from datetime import datetime

from loopx.control_plane.scheduler.backoff import doubling
from loopx.model.goal import Goal
from loopx.model.monitor import Monitor
from loopx.model.spec import MonitorSpec
from loopx.model.units import LONGEST, MINUTE, SECOND, Millis


def next_poll(spec: MonitorSpec, after: Millis) -> Millis:
    """The time of the poll that follows one at `after`. So downtime is made up by one poll."""
    if spec.cron is None:
        return after + (spec.every or MINUTE)
    # Few goals have a cron line, and every command imports this module.
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    start = datetime.fromtimestamp(after // SECOND, ZoneInfo(spec.timezone))
    moments = (int(moment.timestamp()) * SECOND for moment in CronSim(spec.cron, start))
    # In the hour that repeats when clocks go back, the next match can lie in the past.
    return next((moment for moment in moments if moment > after), after + LONGEST)


def start_schedule(monitor: Monitor, now: Millis) -> None:
    monitor.started_at = now
    if monitor.spec.has_probe:
        monitor.due_at = next_poll(monitor.spec, now) if monitor.spec.cron else now
        monitor.interval = next_poll(monitor.spec, monitor.due_at) - monitor.due_at


def reschedule(monitor: Monitor, now: Millis, wait: Millis = 0) -> None:
    """Set the next poll: by the schedule, but after `wait` and any back-off from errors."""
    if not monitor.spec.has_probe:
        return
    due_at = next_poll(monitor.spec, now)
    monitor.interval = next_poll(monitor.spec, due_at) - due_at
    backoff = doubling(min(monitor.interval, MINUTE), monitor.errors + 1) if monitor.errors else 0
    monitor.due_at = max(due_at, now + backoff, now + wait)


def resolve_monitor(goal: Goal, todo_id: str | None, target_key: str | None) -> Monitor | None:
    """The open monitor that a poll is about: by its id, by its target, or as the only one."""
    if todo_id is not None:
        return goal.find_monitor(todo_id)
    named = [m for m in goal.monitors if target_key in {m.id, m.spec.url, m.spec.file} - {None}]
    candidates = named or goal.monitors
    return candidates[0] if len(candidates) == 1 else None


def is_due(monitor: Monitor, now: Millis) -> bool:
    return monitor.due_at is not None and monitor.due_at <= now


def is_overdue(monitor: Monitor, now: Millis) -> bool:
    return monitor.due_at is not None and now - monitor.due_at > monitor.interval


def monitor_debt(goal: Goal, priority: int, now: Millis) -> Monitor | None:
    """The overdue monitor that goes before work of this priority. After it, work goes next."""
    if goal.state.debt_paid:
        return None
    return next((m for m in goal.monitors if m.priority <= priority and is_overdue(m, now)), None)
