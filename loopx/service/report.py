"""Reports: what one goal cost over its life, and what the whole fleet did in a recent period."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from loopx.control_plane.goals.document import Document, progress_document
from loopx.control_plane.quota import remedies
from loopx.control_plane.quota.should_run_packet import spend_document
from loopx.model.action import Action, Standing
from loopx.model.goal import GateCause, Goal, GoalStatus, TodoStatus
from loopx.model.spec import TodoKind
from loopx.model.text import command_line, one_line
from loopx.model.turn import LoopXTurnResultKind
from loopx.model.units import SECOND, Millis, format_time
from loopx.service import branches, views
from loopx.service.transitions import require_goal
from loopx.state import fleet, records
from loopx.state.ledger import Ledger

DONE_SHOWN = 10
_REPORTED_AT_ANY_AGE = (Standing.RUNNING, Standing.THROTTLED, Standing.UNHEALTHY, Standing.BLOCKED)
_TIME_SPENT = {
    "working": (Standing.RUNNING,),
    "waiting": (Standing.READY, Standing.WAITING),
    "blocked": (
        Standing.GATED,
        Standing.THROTTLED,
        Standing.UNHEALTHY,
        Standing.BLOCKED,
        Standing.PAUSED,
    ),
}


def of_goal(ledger: Ledger, goal_id: str) -> Document:
    snapshot = ledger.read(goal_id, archive=True)
    goal, archive = require_goal(snapshot), snapshot.archive
    assert archive is not None
    tally, progress = goal.tally, progress_document(goal)
    unchecked = [
        todo_id
        for todo_id, closure in archive.closures.items()
        if closure.status is TodoStatus.DONE
        and closure.unchecked
        and archive.definitions[todo_id].spec.kind is TodoKind.WORK
    ]
    return {
        "goal_id": goal.id,
        "status": goal.state.status.value,
        "seconds": _end_to_end(goal, snapshot.now),
        "turn_seconds": _mean_turn(goal),
        "spent": spend_document(goal.state.spent),
        "results": {kind.value: count for kind, count in tally.results.items()},
        "refused_turns": tally.results.get(LoopXTurnResultKind.VALIDATION_FAILED, 0),
        "interventions": tally.interventions,
        "unchecked_todos": sorted(unchecked),
        "acceptance": {
            "check": command_line(goal.spec.accept or ("metric" if goal.spec.metric else "human")),
            "passed": goal.state.status is GoalStatus.COMPLETE,
            "evidence": goal.journal.gap or goal.journal.evidence,
        },
        "branch": branches.position(ledger.store.settings, goal),
        **{name: progress[name] for name in ("metric", "pull_request", "landed")},
        **_how_turns_were_checked(ledger, goal_id),
    }


def of_period(ledger: Ledger, period: Millis, limit: int) -> Document:
    """List those that need a person first, then those that finished, then by what they spent."""
    now = ledger.store.recent_now()
    since, totals = max(now - period, 0), Counter[str]()
    usd = 0.0
    first: list[Document] = []
    for goal_ids in _candidates(ledger, since):
        rows = [
            _in_period(ledger, row, since) for row in views.summaries(ledger, goal_ids, brief=True)
        ]
        rows = [row for row in rows if row["needs"] or row["running"] or row["recent"]["events"]]
        for row in rows:
            recent, spent = row["recent"], row["recent"]["spent"]
            totals.update(total=1, finished=recent["finished"], needs_person=bool(row["needs"]))
            totals.update(turns=spent["turns"], tokens=spent["tokens"])
            usd += spent["usd"]
        first = heapq.nsmallest(limit, first + rows, key=_by_importance)
    in_full = {row["id"]: row for row in views.summaries(ledger, [row["id"] for row in first])}
    return {
        "since": format_time(since),
        "now": format_time(now),
        **{name: int(totals[name]) for name in ("total", "finished", "needs_person")},
        "spent": {"turns": totals["turns"], "tokens": totals["tokens"], "usd": round(usd, 6)},
        "goals": [in_full[row["id"]] | row for row in first if row["id"] in in_full],
    }


def _candidates(ledger: Ledger, since: Millis) -> Iterator[list[str]]:
    """The goals that may belong in a report. One that slept through the period is never read.

    A turn changes its goal's standing, so the indexes by standing say who worked, and when.
    """
    keys, seen = ledger.keys, set[str]()
    indexes = {keys.standing(s): 0 if s in _REPORTED_AT_ANY_AGE else since for s in Standing}
    for index, start in {**indexes, keys.gated: 0}.items():
        for goal_ids in fleet.batches_of_ids(ledger.store, index, start):
            yield [goal_id for goal_id in goal_ids if goal_id not in seen]
            seen.update(goal_ids)


def _in_period(ledger: Ledger, row: Document, since: Millis) -> Document:
    """A goal's row, with what it did since that time and what it needs of a person."""
    events = takewhile(lambda e: e["at"] >= since, records.newest_events(ledger.store, row["id"]))
    turns, kinds, landing = _Turns(), Counter[str](), None
    for event in events:
        turns.add(event)
        kinds[event["kind"]] += 1
        if landing is None and event["kind"] in ("landed", "land_failed"):
            landing = event
    needs = [] if row["ended_at"] else _needs(ledger, row)
    if row["ended_at"] and landing and landing["kind"] == "land_failed":
        needs.append(
            {"reason": landing["summary"], "remedy": remedies.on_goal("retry", row["id"]).command}
        )
    recent = {
        "events": kinds.total(),
        "finished": kinds["completed"] > 0 and row["status"] == GoalStatus.COMPLETE,
        "spent": {"turns": turns.charged, "tokens": turns.tokens, "usd": round(turns.usd, 6)},
        "results": dict(turns.results),
        "done": turns.counted[:DONE_SHOWN][::-1],
        "done_total": len(turns.counted),
    }
    return {**row, "recent": recent, "needs": needs}


def _needs(ledger: Ledger, row: Document) -> list[Document]:
    """Each open gate, even while other work goes on, and each blocker that only a person lifts."""
    needs = [
        {"reason": blocker["reason"], "remedy": blocker["remedy"]}
        for blocker in row["blockers"]
        if blocker["needs_person"] and blocker["cause"] != "gate"
    ]
    goal = ledger.read(row["id"]).goal
    for gate in goal.open_gates[:DONE_SHOWN] if goal else ():
        asks = gate.cause is GateCause.QUESTION
        remedy = remedies.approve(row["id"], gate.id, needs_answer=asks).command
        needs.append({"reason": f"the gate {gate.id} asks: {gate.headline}", "remedy": remedy})
    return needs


def _by_importance(row: Document) -> tuple[object, ...]:
    recent = row["recent"]
    spent = recent["spent"]
    return not row["needs"], not recent["finished"], -spent["usd"], -spent["turns"], row["id"]


class _Turns:
    """Sums up the turns of a history, which it is given newest first."""

    def __init__(self) -> None:
        self.charged, self.tokens, self.usd = 0, 0, 0.0
        self.results, self.verdicts = Counter[str](), Counter[str]()
        self.counted: list[Document] = []
        """The turns whose work stands: validated, on the branch if there is one, not rejected."""
        self.rejected: list[str] = []
        self._merged: dict[str, str | None] = {}

    def add(self, event: Document) -> None:
        if event["kind"] == "turn_rejected":
            self.rejected.append(event["turn_key"])
        elif event["kind"] in views.MERGED:
            self._merged[event["turn_key"]] = event["commit"]
        elif event["kind"] == "turn":
            self._add_turn(event)

    def _add_turn(self, event: Document) -> None:
        key, usage = event["turn_key"], event["usage"]
        self.results[event["result_kind"]] += 1
        if event["charged"]:
            self.charged += 1
            self.tokens += usage["tokens"]
            self.usd += usage["usd"]
        self.verdicts[event.get("verdict", "")] += 1
        is_validated = LoopXTurnResultKind(event["result_kind"]).is_validated
        stands = key in self._merged or (is_validated and event.get("published", True))
        is_work = event["action"] not in (Action.REVIEW, Action.REPLY)
        if is_work and stands and key not in self.rejected:
            turn = {
                name: event.get(name) for name in ("turn_key", "todo_id", "unchecked", "changed")
            }
            commit = self._merged.get(key) or event["commit"]
            self.counted.append(
                {**turn, "summary": one_line(event["summary"], 200), "commit": commit}
            )


def _how_turns_were_checked(ledger: Ledger, goal_id: str) -> Document:
    turns = _Turns()
    for event in records.newest_events(ledger.store, goal_id):
        turns.add(event)
    counted = turns.counted[::-1]
    return {
        "unchecked_turns": [turn["turn_key"] for turn in counted if turn["unchecked"]],
        "unchanged_turns": [turn["turn_key"] for turn in counted if turn["changed"] is False],
        "rejected_turns": turns.rejected[::-1],
        "reviews": {"approved": turns.verdicts["approve"], "rejected": turns.verdicts["reject"]},
    }


def _end_to_end(goal: Goal, now: Millis) -> dict[str, float]:
    tally = goal.tally
    time = {**tally.time, tally.standing: tally.time.get(tally.standing, 0) + now - tally.since}
    parts = {name: sum(time.get(each, 0) for each in kinds) for name, kinds in _TIME_SPENT.items()}
    return {name: ms / SECOND for name, ms in {"total": sum(parts.values()), **parts}.items()}


def _mean_turn(goal: Goal) -> dict[str, float] | None:
    """The mean time from claim to settle. What is neither the host nor a check is LoopX's."""
    tally = goal.tally
    if not (turns := sum(tally.results.values())):
        return None
    own = max(tally.turn_time - tally.host_time - tally.check_time, 0)
    parts = {"mean": tally.turn_time, "host": tally.host_time, "checks": tally.check_time}
    seconds = {name: ms / turns / SECOND for name, ms in {**parts, "loopx": own}.items()}
    return {**seconds, "loopx_share": own / max(tally.turn_time, 1)}
