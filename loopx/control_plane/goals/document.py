"""A goal as JSON: the goal file's fields, plus its state. `quota.status_payload` reads it back."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from loopx.control_plane.goals import pull_request
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.should_run_packet import spend_document
from loopx.control_plane.turn_driver import queue_state
from loopx.model.budget import Limits, Pool, Waiter
from loopx.model.goal import Archive, Definition, Gate, Goal, GoalStatus, TodoStatus, Work
from loopx.model.monitor import Monitor
from loopx.model.spec import HostSpec, MonitorMode, MonitorSpec, TodoKind
from loopx.model.turn import Entry, MergeRequest, Turn
from loopx.model.units import Micros, Millis, exact_duration, format_time, usd

Document = dict[str, Any]


def goal_document(goal: Goal, archive: Archive, now: Millis, source_hash: str) -> Document:
    spec, state, quota = goal.spec, goal.state, goal.spec.quota
    still_open = {todo.id: todo for todo in goal.open_todos()}
    todos = [
        _todo(definition, still_open.get(definition.spec.id), archive)
        for definition in sorted(archive.definitions.values(), key=lambda each: each.position)
    ]
    document: Document = msgspec.to_builtins(
        {
            "id": goal.id,
            "objective": spec.objective,
            "status": state.status,
            "standing": goal.tally.standing,
            "created_at": format_time(state.created_at),
            "ended_at": time_or_none(state.ended_at),
            "workspace": spec.workspace,
            "own_folder": state.own_folder or None,
            "isolation": spec.isolation,
            "base": spec.base,
            "copy": list(spec.copy),
            "setup": _command(spec.setup),
            "validate": _command(spec.validate),
            "accept": _command(spec.accept) or "human",
            "check_timeout": exact_duration(spec.check_timeout),
            "protect": list(spec.protect),
            "after": list(spec.after),
            "accept_in": "checkout" if goal.accepts_in_checkout else "workspace",
            "protect_existing": list(spec.protect_existing),
            "sync": spec.sync,
            "land": spec.land,
            "parallel": spec.parallel,
            "sandbox": spec.sandbox is not None and _plain(asdict(spec.sandbox)),
            "review": spec.review and {**asdict(spec.review), "host": _host(spec.review.host)},
            "host": _host(spec.host),
            "quota": {
                **limits_document(quota),
                "compute": quota.compute,
                "replies": quota.replies,
                "pool": quota.pool,
                "provider": quota.provider,
            },
            "spent": spend_document(state.spent),
            "used": spend_document(budget.used(goal, now)),
            **progress_document(goal),
            "evidence": goal.journal.evidence,
            "todos": todos,
            "monitors": [todo for todo in todos if todo["kind"] == TodoKind.MONITOR],
            "gates": [todo for todo in todos if todo["kind"] == TodoKind.GATE],
            "source_hash": source_hash,
        }
    )
    # Through JSON, so that the document is the same whether or not it has been printed.
    internal = {"state": state, "order": [work.id for work in goal.work]}
    return {**document, "internal": _plain(internal)}


def progress_document(goal: Goal) -> Document:
    """What is running and queued, and what has become of the work."""
    state, running = goal.state, [_running(turn) for turn in goal.turns]
    queue = [*map(_request, state.requests), *(_entry(goal, entry) for entry in state.queue)]
    return {
        "running": running[0] if running else None,
        "running_turns": running,
        "queue": [] if state.status is GoalStatus.CANCELLED else queue,  # It will never move.
        "metric": _metric(goal),
        "pull_request": pull_request.document(goal),
        "landed": (state.branch and state.branch.landed) or None,
        "todos_dropped": state.dropped,
    }


def _running(turn: Turn) -> Document:
    return {
        "turn_key": turn.key,
        "todo_id": turn.todo_id,
        "action": (turn.chore or turn.action).value,
        "worker": turn.worker,
        "started_at": format_time(turn.started_at),
        "slot": turn.slot,
    }


def _entry(goal: Goal, entry: Entry) -> Document:
    return {
        "kind": "turn",
        "turn_key": entry.turn.key,
        "todo_id": entry.turn.todo_id,
        "commit": entry.outcome.sealed and entry.outcome.sealed.commit,
        "waits_for": queue_state.waits_for(goal, entry),
    }


def _request(request: MergeRequest) -> Document:
    return {
        "kind": request.kind.value,
        "turn_key": request.turn_key,
        "todo_id": request.todo_id,
        "commit": request.commit,
        "waits_for": "merge",
    }


def _metric(goal: Goal) -> Document | None:
    spec, state = goal.spec.metric, goal.state.metric
    if spec is None:
        return None
    return {
        **_plain(asdict(spec)),
        "baseline": state and state.baseline,
        "best": state and state.best,
        "scores": [asdict(score) for score in state.scores] if state else [],
    }


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def limits_document(limits: Limits) -> Document:
    return {
        "window": exact_duration(limits.window) if limits.window else "total",
        "turns": limits.turns,
        "tokens": limits.tokens,
        "usd": usd_or_none(limits.micros),
        "turn_tokens": limits.turn_tokens,
        "turn_usd": usd_or_none(limits.turn_micros),
    }


def pool_document(pool: Pool) -> Document:
    return {
        "name": pool.name,
        **limits_document(pool.limits),
        "used": spend_document(pool.used),
        "reserved": spend_document(pool.reserved),
        "spent": spend_document(pool.spent),
        "renews_at": time_or_none(pool.renews_at),
        "first_in_line": pool.first_in_line and _waiter(pool.first_in_line),
    }


def _waiter(waiter: Waiter) -> Document:
    return {
        "goal_id": waiter.goal_id,
        "served_at": format_time(waiter.served_at),
        "wants": spend_document(waiter.wants),
    }


def time_or_none(moment: Millis | None) -> str | None:
    return None if moment is None else format_time(moment)


def usd_or_none(micros: Micros | None) -> float | None:
    return None if micros is None else usd(micros)


def _command(command: str | tuple[str, ...] | None) -> str | list[str] | None:
    return list(command) if isinstance(command, tuple) else command


def _host(host: HostSpec) -> Document:
    prices = host.prices and {
        name: usd_or_none(price)
        for name, price in asdict(host.prices).items()
        if price is not None or name != "cache_write"
    }
    optional = {
        "command": _command(host.command),
        "callable": host.callable,
        "env": list(host.env),
        "model": host.model,
        "tools": _command(host.tools),
        "args": list(host.args),
        "prices": prices,
        "options": host.options,
        "meter": host.meter,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"kind": host.kind, "timeout": exact_duration(host.timeout), **given}


def _todo(definition: Definition, live: Work | Gate | Monitor | None, archive: Archive) -> Document:
    spec, closure = definition.spec, archive.closures.get(definition.spec.id)
    todo: Document = {
        "id": spec.id,
        "kind": spec.kind,
        "status": closure.status if closure else TodoStatus.OPEN,
        "text": spec.text,
        "priority": f"P{spec.priority}",
        "after": list(spec.after),
        "waits_for": list(live.waits_for) if live else [],
        "added_by": definition.added_by,
    }
    if spec.kind is TodoKind.WORK:
        todo |= {"validate": _command(spec.validate), "needs": list(spec.needs)}
        todo |= {"fallback": spec.fallback, "unchecked": bool(closure and closure.unchecked)}
    if spec.monitor is not None:
        todo |= _probe(spec.monitor, spec.text)
    if closure is not None:
        todo |= {
            "closed_by": closure.by,
            "closed_at": format_time(closure.at),
            "note": closure.note,
        }
    elif isinstance(live, Gate):
        todo |= {
            "cause": live.cause,
            "blocks": live.blocks,
            "opened_at": time_or_none(live.opened_at),
        }
    elif isinstance(live, Monitor):
        todo |= _polling(live)
    return todo


def _probe(spec: MonitorSpec, text: str) -> Document:
    return {
        "command": _command(spec.command),
        "url": spec.url,
        "file": spec.file,
        "every": exact_duration(spec.every) if spec.every else None,
        "cron": spec.cron,
        "timezone": spec.timezone,
        "timeout": exact_duration(spec.timeout),
        "on_change": text if spec.mode is MonitorMode.ON_CHANGE else None,
        "watch_only": spec.mode is MonitorMode.WATCH_ONLY,
    }


def _polling(monitor: Monitor) -> Document:
    return {
        "next_due_at": time_or_none(monitor.due_at),
        "interval": exact_duration(monitor.interval),
        "expires_at": time_or_none(monitor.expires_at),
        "polls": monitor.polls,
        "polled_at": time_or_none(monitor.polled_at),
        "result_hash": monitor.result_hash,
        "errors": monitor.errors,
        "error": monitor.error,
    }
