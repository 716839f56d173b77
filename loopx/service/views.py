"""The ledger as JSON-ready documents, for the client, the command and the pages."""

from collections.abc import Sequence
from typing import Any

import msgspec

from loopx.control_plane.goals.document import (
    Document,
    goal_document,
    limits_document,
    pool_document,
    running_document,
    time_or_none,
)
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import QuotaPlan
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.should_run_packet import blocker_document, spend_document
from loopx.control_plane.quota.task_orchestration import standing_of
from loopx.control_plane.todos.todo_summary import build_todo_summary
from loopx.model.action import Standing
from loopx.model.goal import Archive, Gate, GateCause, Goal
from loopx.model.text import one_line
from loopx.model.units import SECOND, format_time, usd
from loopx.service.explain import plans
from loopx.service.transitions import require_goal
from loopx.state import fleet, pools, records
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot

BEAT_IS_LATE = 5 * SECOND


def goal(ledger: Ledger, goal_id: str) -> Document:
    snapshot = ledger.read(goal_id, archive=True)
    return _document(snapshot)


def status(ledger: Ledger) -> Document:
    """Everything that a decision on any goal needs."""
    snapshots = list(ledger.read_many(fleet.goal_ids(ledger.store)[::-1], archive=True))
    goals = []
    for snapshot, plan in zip(snapshots, plans(ledger, snapshots), strict=True):
        assert plan.around is not None
        outside = {"folder_holder": plan.around.folder_holder, "trouble": plan.around.obstacle}
        goals.append({**_document(snapshot), **msgspec.to_builtins(outside), **_verdict(plan)})
    return {**overview(ledger), "goals": goals}


def overview(ledger: Ledger) -> Document:
    """The fleet without its goals, at a cost that does not grow with them."""
    state, settings = fleet.read_fleet(ledger.store), ledger.store.settings
    counters = state.counters
    return {
        "runtime_root": str(settings.runtime_root),
        "namespace": settings.namespace,
        "now": format_time(state.now),
        "standings": {standing.value: count for standing, count in state.standings.items()},
        "goals_with_open_gates": state.gated,
        "workers": [
            {**msgspec.structs.asdict(worker), "capabilities": list(worker.capabilities)}
            for worker in state.workers
        ],
        "beat": {
            "alive": state.beat_at is not None and state.now - state.beat_at < BEAT_IS_LATE,
            "seconds_ago": None if state.beat_at is None else (state.now - state.beat_at) / SECOND,
        },
        "pools": [pool_document(pool) for pool in pools.all_pools(ledger.store)],
        "totals": {
            "turns": _counted(counters, "turns:"),
            "tokens": counters.get("tokens", 0),
            "usd": usd(counters.get("micros", 0)),
            "queue_delay_ms": _counted(counters, "delay:"),
        },
        "refused": [{**each, "at": format_time(each["at"])} for each in state.refusals],
        "undelivered_notices": state.undelivered,
    }


def goal_page(
    ledger: Ledger, standing: Standing | None, search: str, offset: int, limit: int
) -> Document:
    found = fleet.goal_ids(ledger.store, standing)
    if search:
        found = [goal_id for goal_id in found if search.lower() in goal_id.lower()]
    return {"total": len(found), "goals": summaries(ledger, found[offset : offset + limit])}


def summaries(ledger: Ledger, goal_ids: Sequence[str]) -> list[Document]:
    """One row for each goal: its progress, its budget, and why it is or is not running."""
    rows = []
    for plan in plans(ledger, list(ledger.read_many(goal_ids))):
        goal = plan.goal
        assert goal is not None
        quota = goal.spec.quota
        row = {
            "id": goal.id,
            "objective": one_line(goal.spec.objective, 200),
            "status": goal.state.status.value,
            "host": goal.spec.host.kind,
            "after": list(goal.spec.after),
            "todos_closed": goal.state.closed,
            "todos_open": len(goal.open_todos()),
            "quota": {**limits_document(quota), "compute": quota.compute, "pool": quota.pool},
            "spent": spend_document(goal.state.spent),
            "used": spend_document(budget.used(goal, plan.now)),
            "running": running_document(goal),
            "events": goal.tally.events,
        }
        rows.append(row | _verdict(plan))
    return rows


def open_gates(ledger: Ledger, goal_id: str | None, most: int) -> list[Document]:
    if goal_id is None:
        goals = [s.goal for s in ledger.read_many(fleet.gated_goal_ids(ledger.store, most))]
    else:
        goals = [require_goal(ledger.read(goal_id))]
    gates: list[Document] = []
    for goal in goals:
        if goal is None or goal.state.status.has_ended:
            continue
        shown = goal.open_gates[: most - len(gates)]
        texts = ledger.definitions(goal.id, [gate.id for gate in shown])
        gates += [
            gate_document(goal, gate, texts[gate.id].spec.text)
            for gate in shown
            if gate.id in texts
        ]
    return gates


def history(ledger: Ledger, goal_id: str, after: int, latest: int | None) -> list[Document]:
    events = records.read_history(ledger.store, goal_id, after, latest)
    return [{**event, "at": format_time(event["at"])} for event in events]


def logs(ledger: Ledger, goal_id: str, after: int) -> Document:
    chunks, cursor = records.read_log(ledger.store, goal_id, after)
    return {"cursor": cursor, "chunks": [msgspec.structs.asdict(chunk) for chunk in chunks]}


def inbox(ledger: Ledger, goal_id: str) -> list[Document]:
    snapshot = ledger.read(goal_id)
    goal = require_goal(snapshot)
    journal, is_spent = goal.journal, budget.reply_shortfall(goal, snapshot.now) is not None
    answered = max((message.number for message in journal.messages if message.is_reply), default=0)
    return [
        {
            "number": message.number,
            "kind": "reply" if message.is_reply else "message",
            "at": format_time(message.at),
            "by": message.by,
            "text": message.text,
            "answered": message.is_reply or message.number <= answered,
            "past_reply_limit": is_spent and not message.is_reply and message.number > answered,
        }
        for message in records.read_messages(ledger.store, goal_id)
    ]


def _document(snapshot: Snapshot) -> Document:
    goal = require_goal(snapshot)
    shown = goal_document(goal, snapshot.archive or Archive(), snapshot.now, snapshot.source_hash)
    return {**shown, "todo_summary": build_todo_summary(shown, format_time(snapshot.now))}


def _verdict(plan: QuotaPlan) -> Document:
    decision = decide(plan)
    return {
        "standing": standing_of(decision).value,
        "should_run": decision.should_run,
        "effective_action": decision.action,
        "reason": decision.reason,
        "blockers": [blocker_document(blocker) for blocker in decision.blockers],
    }


def gate_document(goal: Goal, gate: Gate, text: str) -> Document:
    journal = goal.journal
    failure = journal.failure if gate.cause is not GateCause.ACCEPTANCE else None
    return {
        "goal_id": goal.id,
        "id": gate.id,
        "cause": gate.cause.value,
        "text": text,
        "opened_at": time_or_none(gate.opened_at),
        "holds": [todo.id for todo in goal.open_todos() if gate.id in todo.waits_for][:20],
        "evidence": {
            "objective": one_line(goal.spec.objective, 300),
            "spent": spend_document(goal.state.spent),
            "verified": [{"todo": each.about, "summary": each.text} for each in journal.verified],
            "checks": journal.evidence,
            "failure": failure and {"summary": failure.about, "output": failure.text},
        },
    }


def _counted(counters: dict[str, int], prefix: str) -> dict[str, Any]:
    return {n.removeprefix(prefix): count for n, count in counters.items() if n.startswith(prefix)}
