"""The ledger's side of a turn: the commits that claim it, record its verdict and settle it."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from loopx.control_plane.goals.reconcile import mark_running, reconcile, schedule
from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.goal_boundary import goal_boundary
from loopx.control_plane.turn_driver import claim as claiming
from loopx.control_plane.turn_driver import queue_state
from loopx.control_plane.turn_driver.execution import Claim
from loopx.control_plane.turn_driver.settlement import settle
from loopx.errors import LeaseLost
from loopx.model.change import Change
from loopx.model.goal import GoalStatus
from loopx.model.text import id_for_text
from loopx.model.turn import Chore, Outcome
from loopx.model.units import format_usd
from loopx.process.environment import redact
from loopx.process.runner import LeasedRunner
from loopx.service.lifecycle import stall_limits
from loopx.service.prompt import named_todos
from loopx.service.transitions import attempts, require_goal
from loopx.service.worker.running import RunningTurn, TurnLog
from loopx.service.worker.runtime import Runtime
from loopx.state import codec, memory, records
from loopx.state.commit import Operation
from loopx.state.fleet import DELAY_BUCKETS
from loopx.state.nonces import nonce
from loopx.state.snapshot import Snapshot, decode_definition
from loopx.state.store import Batch, Conflict

T = TypeVar("T")

logger = logging.getLogger("loopx.turns")

_LAST_TRIES_SECONDS = 5


class Lease:
    """Making one claims the turn. That raises Conflict or StaleEnvelope if the goal has changed."""

    def __init__(
        self, runtime: Runtime, snapshot: Snapshot, decision: Decision, extra: Batch
    ) -> None:
        self._runtime, self._ledger, store = runtime, runtime.ledger, runtime.store
        self._give_up_at: float | None = None
        goal, me = require_goal(snapshot), runtime.me
        change = Change(goal, store.now())
        claimant = claiming.Claimant(me.name, me.site, nonce(4), codec.SCHEMA)
        turn = claiming.claim(change, decision, snapshot.source_hash, claimant)
        mark_running(change)
        if snapshot.rang_at is not None and turn.chore is None:
            _count_queue_delay(change, change.now - snapshot.rang_at)
        extra.read("HMGET", store.keys.part("todos", goal.id), turn.subject, *named_todos(goal))
        memory.ask_for(extra, store, goal_boundary(goal).memory_scopes)
        spec = goal.spec
        # With nothing to prepare, the claim itself can say that the host has started.
        prepares = (
            spec.workspace
            or spec.setup
            or spec.protect
            or spec.protect_existing
            or goal.state.suspect
        )
        started = turn.chore is None and not prepares
        runner = LeasedRunner(runtime.run_deadline)
        after, (raw_todos, *recalled) = self._ledger.commit(
            snapshot,
            change,
            Operation.fresh(),
            extra=extra,
            started=started,
            patience=self._patient,
        )
        self._latest: Snapshot | None = None if turn.beside else after
        """The goal as this turn last committed it, which usually saves reading it again."""
        todos = (decode_definition(raw).spec for raw in raw_todos if raw)
        self.claim = Claim(goal, turn, {todo.id: todo for todo in todos})
        self.preferences = memory.live(recalled, change.now)
        self.running = RunningTurn(goal.id, turn, runner, TurnLog(turn.key), started)
        self._log("Claimed", f"action={(turn.chore or turn.action).value}")

    def record_verdict(self, outcome: Outcome) -> bool:
        key, outcome = self.claim.turn.key, _redacted(outcome)
        return self._commit(lambda change: claiming.record_verdict(change, key, outcome))

    def are_queued(self, turn_keys: Sequence[str]) -> bool:
        goal = self._ledger.read(self.claim.goal.id, patience=self._patient).goal
        if goal is None or goal.state.status is GoalStatus.CANCELLED:
            return False
        claiming.leased_turn(goal, self.claim.turn.key)
        entries = map(goal.find_entry, turn_keys)
        return all(entry and queue_state.waits_for(goal, entry) == "merge" for entry in entries)

    def settle(self, outcome: Outcome) -> str:
        outcome, store, extra = _redacted(outcome), self._runtime.store, Batch()
        goal_id, turn, log = self.claim.goal.id, self.claim.turn, self.running.log

        def transition(change: Change) -> Change:
            merged = change.goal.state.queue if turn.chore is Chore.MERGE else ()
            results = (each.result for each in (outcome, *(entry.outcome for entry in merged)))
            proposed = [
                id_for_text(todo.text) for result in results if result for todo in result.todos
            ]
            known = self._ledger.definitions(goal_id, proposed, self._patient)
            settle(change, turn, outcome, stall_limits(store.settings), known)
            reconcile(change)
            schedule(change)
            return change

        try:
            with log.sending:
                for chunk in log.drain(final=True):
                    records.append_log(extra, store, goal_id, chunk)
                change = self._commit(transition, extra)
        except LeaseLost as error:
            logger.warning("%s, so its result is refused.", error)
            return "lease_lost"
        receipts = (event["result_kind"] for event in change.events if "result_kind" in event)
        result, cost = str(next(receipts, outcome.result_kind)), change.charged
        if outcome.is_behind:
            result = "behind_its_base"
        charged = f"turns={cost.turns} tokens={cost.tokens} cost={format_usd(cost.micros)}"
        self._log("Settled", f"result={result} {charged}")
        return result

    def _commit(self, transition: Callable[[Change], T], extra: Batch | None = None) -> T:
        """Apply a transition, waiting out an outage, as the work is paid for. Raises LeaseLost."""
        goal_id, operation = self.claim.goal.id, Operation.fresh()
        for _ in attempts(goal_id):
            before = self._latest or self._ledger.read(goal_id, patience=self._patient)
            self._latest = None
            if before.goal is None:
                raise LeaseLost(f"The goal {goal_id} was removed")
            change = Change(before.goal, self._runtime.store.now())
            result = transition(change)
            try:
                self._latest, _reads = self._ledger.commit(
                    before, change, operation, extra=extra, patience=self._patient
                )
            except Conflict:
                continue
            return result
        raise AssertionError("attempts ends by raising")

    def _patient(self) -> bool:
        """Whether to try Redis again: for as long as this worker stays, and a little longer."""
        if self._give_up_at is None and self._runtime.out_of_grace.is_set():
            self._give_up_at = time.monotonic() + _LAST_TRIES_SECONDS
        return self._give_up_at is None or time.monotonic() < self._give_up_at

    def _log(self, event: str, facts: str) -> None:
        turn = self.claim.turn
        logger.info(
            "%s goal=%s todo=%s turn=%s %s",
            event,
            self.claim.goal.id,
            turn.todo_id or "-",
            turn.key,
            facts,
        )


def _redacted(outcome: Outcome) -> Outcome:
    if outcome.sealed is not None:
        outcome = replace(outcome, sealed=replace(outcome.sealed, diff=redact(outcome.sealed.diff)))
    merges = tuple(replace(each, detail=redact(each.detail)) for each in outcome.merges)
    return replace(outcome, writeback_error=redact(outcome.writeback_error), merges=merges)


def _count_queue_delay(change: Change, delay: int) -> None:
    bucket = (*DELAY_BUCKETS, "inf")[bisect_left(DELAY_BUCKETS, delay)]
    change.counters |= {f"delay:{bucket}": 1, "delay:sum": max(delay, 0)}
