"""The ledger as JSON-ready documents, for the client, the command and the pages."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from loopx.control_plane.goals.document import (
    Document,
    goal_document,
    limits_document,
    pool_document,
    progress_document,
    time_or_none,
)
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import QuotaPlan
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.should_run_packet import blocker_document, spend_document
from loopx.control_plane.todos import board
from loopx.control_plane.todos.todo_summary import build_todo_summary
from loopx.errors import NotFound
from loopx.model.action import Standing
from loopx.model.budget import Pool
from loopx.model.goal import Archive, Gate, GateCause, Goal, TodoStatus
from loopx.model.text import one_line
from loopx.model.units import SECOND, format_time, usd
from loopx.service import branches, versions
from loopx.service.explain import plans
from loopx.service.transitions import require_goal
from loopx.state import fleet, pools, records
from loopx.state.ledger import Ledger
from loopx.state.records import Span
from loopx.state.snapshot import Snapshot

BEAT_IS_LATE = 5 * SECOND
DROPS_SHOWN = 50
MERGED = ("merged", "writeback")
"""The kinds of event that say that a turn's work has come through the merge queue."""


def goal(ledger: Ledger, goal_id: str) -> Document:
    snapshot = ledger.read(goal_id, archive=True)
    branch = branches.position(ledger.store.settings, require_goal(snapshot))
    return {**_document(snapshot), "branch": branch}


def every_goal(ledger: Ledger) -> Iterator[Document]:
    """Each goal in full, oldest first, with all that a decision on it needs."""
    listing = branches.Listing(ledger.store.settings)
    for goal_ids in fleet.batches_of_ids(ledger.store, ledger.keys.goals):
        snapshots = list(ledger.read_many(goal_ids, archive=True))
        for snapshot, plan in zip(snapshots, plans(ledger, snapshots), strict=True):
            assert plan.around is not None
            outside = {"folder_holder": plan.around.folder_holder, "trouble": plan.around.obstacle}
            yield {
                **_document(snapshot),
                **msgspec.to_builtins(outside),
                **_verdict(plan),
                "branch": listing.position(require_goal(snapshot)),
            }


def status_json(ledger: Ledger) -> Iterator[str]:
    """One JSON object: the overview, with a line for each of its "goals"."""
    yield json.dumps({**overview(ledger), "goals": []}).removesuffix("]}")
    for number, goal in enumerate(every_goal(ledger)):
        yield f"{',' if number else ''}\n{json.dumps(goal)}"
    yield "]}"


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
        "pools": [pool(each) for each in pools.all_pools(ledger.store)],
        "totals": {
            "turns": _counted(counters, "turns:"),
            "tokens": counters.get("tokens", 0),
            "usd": usd(counters.get("micros", 0)),
            "queue_delay_ms": _counted(counters, "delay:"),
        },
        "refused": [{**each, "at": format_time(each["at"])} for each in state.refusals],
        "undelivered_notices": state.undelivered,
    }


def pool(stored: Pool) -> Document:
    return {**pool_document(stored), "version": versions.of_limits(stored.limits)}


def goal_page(
    ledger: Ledger, standing: Standing | None, search: str, offset: int, limit: int, *, brief: bool
) -> Document:
    """One page of rows. Its "standings" count the goals that match `search`, of any standing."""
    store = ledger.store
    if search:

        def matching(standing: Standing | None) -> list[str]:
            return [each for each in fleet.goal_ids(store, standing) if needle in each.lower()]

        needle = search.lower()
        found, counts = matching(standing), {each: len(matching(each)) for each in Standing}
        page, total = found[offset : offset + limit], len(found)
    else:
        page, total = fleet.page_of_goal_ids(store, standing, offset, limit)
        counts = fleet.read_fleet(store).standings
    return {
        "total": total,
        "standings": {each.value: count for each, count in counts.items()},
        "goals": summaries(ledger, page, brief=brief),
    }


def summaries(ledger: Ledger, goal_ids: Sequence[str], *, brief: bool = False) -> list[Document]:
    """One row for each goal: its progress, its budget, and why it is or is not running."""
    rows, listing = [], branches.Listing(ledger.store.settings)
    snapshots = list(ledger.read_many(goal_ids))
    for snapshot, plan in zip(snapshots, plans(ledger, snapshots), strict=True):
        goal = require_goal(snapshot)
        quota = goal.spec.quota
        row: Document = {
            "id": goal.id,
            "objective": one_line(goal.spec.objective, 200),
            "status": goal.state.status.value,
            "ended_at": time_or_none(goal.state.ended_at),
            "workspace": goal.spec.workspace,
            "host": goal.spec.host.kind,
            "after": list(goal.spec.after),
            "todos_closed": goal.state.closed,
            "todos_open": len(goal.open_todos()),
            "quota": {**limits_document(quota), "compute": quota.compute, "pool": quota.pool},
            "quota_version": versions.of_limits(quota),
            "spent": spend_document(goal.state.spent),
            "used": spend_document(budget.used(goal, plan.now)),
            **progress_document(goal),
            "land_failed": bool(goal.state.branch and goal.state.branch.unlanded),
            "events": goal.tally.events,
        }
        for turn, shown in zip(goal.turns, row["running_turns"], strict=True):
            lease = ledger.lease(goal.id, turn) if turn.beside else snapshot.lease
            shown["lost"] = lease is not None and lease.until <= snapshot.now
        if not brief:  # From the closures, as the goal's own count misses an older worker's.
            closures = records.read_closures(ledger.store, goal.id) if goal.state.closed else []
            done = sum(closure.status is TodoStatus.DONE for closure in closures)
            row |= {"todos_done": done, "todos_dropped": len(closures) - done}
            row |= {"branch": listing.position(goal)}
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
        shown, work_behind = goal.open_gates[: most - len(gates)], board.work_behind(goal)
        behind = {gate.id: work_behind(gate.id) for gate in shown}
        for gate in shown:
            wanted = [gate.id, *behind[gate.id][:DROPS_SHOWN]]
            texts = {i: each.spec.text for i, each in ledger.definitions(goal.id, wanted).items()}
            if gate.id in texts:
                text = texts.pop(gate.id)
                consequences = {
                    "version": versions.of_gate(gate, text, behind[gate.id]),
                    "drop_ids": behind[gate.id],
                    "drops": [{"id": i, "text": one_line(each, 200)} for i, each in texts.items()],
                }
                gates.append(gate_document(goal, gate, text) | consequences)
    return gates


def history(ledger: Ledger, goal_id: str, span: Span) -> list[Document]:
    events = records.read_history(ledger.store, goal_id, span.after, span.latest, span.before)
    return [{**event, "at": format_time(event["at"])} for event in events]


def turn(ledger: Ledger, goal_id: str, named: str, field: str) -> Document:
    """Find a turn's event by its key or number, with its commit as it reached the branch."""
    merged: dict[str, str | None] = {}
    for event in records.newest_events(ledger.store, goal_id):
        key = event.get("turn_key") or ""
        if event["kind"] in MERGED:
            merged[key] = event["commit"]
        elif event["kind"] == "turn" and named in (key, key.partition("-")[0]):
            return {**event, "commit": merged.get(key) or event["commit"]}
    problem = f'{goal_id} has no turn "{one_line(named)}". See: loopx history {goal_id}'
    raise NotFound.at(field, problem)


def logs(ledger: Ledger, goal_id: str, span: Span) -> Document:
    chunks, last, dropped = records.read_log(ledger.store, goal_id, span)
    return {
        "start": last - len(chunks),
        "cursor": last,
        "dropped": dropped,
        "chunks": [msgspec.structs.asdict(chunk) for chunk in chunks],
    }


def inbox(ledger: Ledger, goal_id: str, span: Span) -> list[Document]:
    snapshot = ledger.read(goal_id)
    goal = require_goal(snapshot)
    journal, is_spent = goal.journal, budget.reply_shortfall(goal, snapshot.now) is not None
    answered = max((message.number for message in journal.messages if message.is_reply), default=0)
    waiting = "past_reply_limit" if is_spent else "waiting"
    unanswered = goal.state.status.value if goal.state.status.has_ended else waiting
    shown = [
        {
            "number": message.number,
            "kind": "reply" if message.is_reply else "message",
            "at": format_time(message.at),
            "by": message.by,
            "text": message.text,
            "answered": (is_answered := message.is_reply or message.number <= answered),
            "past_reply_limit": is_spent and not is_answered,
            "state": "answered" if is_answered else unanswered,
        }
        for message in records.read_messages(ledger.store, goal_id)
        if span.before is None or message.number < span.before
    ]
    return shown if span.latest is None else shown[max(len(shown) - span.latest, 0) :]


def _document(snapshot: Snapshot) -> Document:
    goal = require_goal(snapshot)
    shown = goal_document(goal, snapshot.archive or Archive(), snapshot.now, snapshot.source_hash)
    return {
        **shown,
        "quota_version": versions.of_limits(goal.spec.quota),
        "todo_summary": build_todo_summary(shown, format_time(snapshot.now)),
    }


def _verdict(plan: QuotaPlan) -> Document:
    decision = decide(plan)
    return {
        "standing": decision.standing.value,
        "should_run": decision.should_run,
        "effective_action": decision.action,
        "reason": decision.reason,
        "blockers": [blocker_document(blocker) for blocker in decision.blockers],
    }


def gate_document(goal: Goal, gate: Gate, text: str) -> Document:
    journal = goal.journal
    failure = goal.failure_of(gate.blocks) if gate.cause is not GateCause.ACCEPTANCE else None
    return {
        "goal_id": goal.id,
        "goal_status": goal.state.status.value,
        "id": gate.id,
        "cause": gate.cause.value,
        "text": text,
        "opened_at": time_or_none(gate.opened_at),
        "holds": [todo.id for todo in goal.open_todos() if gate.id in todo.waits_for][:20],
        "evidence": {
            "objective": one_line(goal.spec.objective, 300),
            "spent": spend_document(goal.state.spent),
            "verified": [
                {"todo": each.about, "summary": each.text, "unchecked": each.unchecked}
                for each in journal.verified
            ],
            "checks": journal.evidence,
            "failure": failure and {"summary": failure.about, "output": failure.text},
        },
    }


def _counted(counters: dict[str, int], prefix: str) -> dict[str, Any]:
    return {n.removeprefix(prefix): count for n, count in counters.items() if n.startswith(prefix)}
