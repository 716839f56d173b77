"""One turn from claim to settle. Everything in between happens under its lease."""

import logging
import os
import time
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.goals.reconcile import mark_running, reconcile, schedule
from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.goal_boundary import goal_boundary
from loopx.control_plane.turn_driver import claim as claiming
from loopx.control_plane.turn_driver import executor
from loopx.control_plane.turn_driver.settlement import settle
from loopx.errors import LeaseLost
from loopx.model.change import Change
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.text import id_for_text
from loopx.model.turn import Chore, LoopXTurnResultKind, Outcome, Turn
from loopx.process.environment import redact
from loopx.process.runner import LeasedRunner
from loopx.service.lifecycle import stall_limits
from loopx.service.transitions import attempts, require_goal
from loopx.service.worker.ports import TurnPorts
from loopx.service.worker.running import RunningTurn, TurnLog
from loopx.service.worker.runtime import Runtime
from loopx.state import memory, records
from loopx.state.commit import Operation
from loopx.state.fleet import DELAY_BUCKETS
from loopx.state.snapshot import Snapshot, decode_definition
from loopx.state.store import Batch, Conflict
from loopx.workspaces.factory import workspace_for
from loopx.workspaces.location import Location

logger = logging.getLogger(__name__)

_LAST_TRIES_SECONDS = 5


class TurnRun:
    def __init__(self, runtime: Runtime, snapshot: Snapshot, location: Location) -> None:
        self._runtime, self._ledger, self._location = runtime, runtime.ledger, location
        self._goal_id = snapshot.goal_id
        self._latest: Snapshot | None = snapshot
        """The goal as this turn last committed it, which usually saves reading it again."""
        self._give_up_at: float | None = None

    def run(self, decision: Decision, unchanged: Batch) -> dict[str, Any]:
        """Raises Conflict or StaleEnvelope if the claim fails. Returns what Flower shows."""
        running, ports, claim = self._claim(decision, unchanged)
        turn = claim.turn
        shown = {"todo": turn.todo_id, "goal": self._goal_id, "turn": turn.key}
        with self._runtime.holding(running):
            outcome = self._execute(claim, ports, running)
            try:
                result = self._settle(running, outcome)
            except LeaseLost as error:
                logger.warning("%s, so its result is refused.", error)
                result = "lease_lost"
        # Flower clips this in its list, where the task's arguments name the goal already.
        return {"result": result, **shown, "action": (turn.chore or turn.action).value}

    def _claim(
        self, decision: Decision, extra: Batch
    ) -> tuple[RunningTurn, TurnPorts, executor.Claim]:
        runtime, before, store = self._runtime, self._latest, self._runtime.store
        assert before is not None
        goal = require_goal(before)
        change = Change(goal, store.now())
        claimant = claiming.Claimant(runtime.me.name, runtime.me.site, os.urandom(4).hex())
        route = claiming.claim(change, decision, before.source_hash, claimant)
        turn = goal.state.turn
        assert turn is not None
        mark_running(change)
        if before.rang_at is not None and turn.chore is None:
            _count_queue_delay(change, change.now - before.rang_at)
        extra.read("HGET", store.keys.part("todos", goal.id), turn.todo_id or "")
        memory.ask_for(extra, store, goal_boundary(goal).memory_scopes)
        started = turn.chore is None and self._starts_at_once(goal)
        runner = LeasedRunner(runtime.run_deadline)
        self._latest, (raw_todo, *recalled) = self._ledger.commit(
            before, change, Operation.fresh(), extra=extra, started=started, patience=self._patient
        )
        running = RunningTurn(goal.id, turn, runner, TurnLog(turn.key), started)
        todo = decode_definition(raw_todo).spec if raw_todo else None
        text, validate = (todo.text, todo.validate) if todo else ("", None)
        claim = executor.Claim(goal, turn, route, text, validate)
        ports = TurnPorts(
            runtime,
            running,
            claim,
            workspace_for(self._location, goal.spec, turn.key, runner),
            todo,
            memory.live(recalled, change.now),
            lambda outcome: self._record_verdict(turn, outcome),
        )
        return running, ports, claim

    def _starts_at_once(self, goal: Goal) -> bool:
        """With nothing to prepare, the claim itself can say that the host has started."""
        return not (goal.spec.workspace or goal.spec.setup or goal.spec.protect)

    def _execute(self, claim: executor.Claim, ports: TurnPorts, running: RunningTurn) -> Outcome:
        writeback = claim.goal.state.writeback
        try:
            if claim.turn.chore is Chore.WRITEBACK and writeback is not None:
                return executor.execute_writeback(claim, writeback, ports)
            if claim.turn.chore is Chore.ACCEPT:
                return executor.execute_acceptance(claim, ports)
            outcome = executor.execute_turn(claim, ports)
        except Exception as error:  # Settle whatever happens, or the goal waits out its lease.
            logger.exception("Turn %s of %s crashed.", claim.turn.key, self._goal_id)
            obstacle = Obstacle(f"the worker hit an error: {error!r}", "Its log has the traceback")
            outcome = Outcome(
                LoopXTurnResultKind.HOST_FAILURE,
                obstacle.problem,
                usage=running.usage,
                reached_host=ports.reached_host,
                # Once the host has run, this is a failure like any other: charged and counted.
                obstacle=None if ports.reached_host else obstacle,
            )
        return replace(outcome, host_time=ports.host_time, check_time=ports.check_time)

    def _record_verdict(self, turn: Turn, outcome: Outcome) -> None:
        self._commit(lambda change: claiming.record_verdict(change, turn, _redacted(outcome)))

    def _settle(self, running: RunningTurn, outcome: Outcome) -> str:
        outcome, store, extra = _redacted(outcome), self._runtime.store, Batch()
        proposed = (
            [id_for_text(todo.text) for todo in outcome.result.todos] if outcome.result else []
        )

        def transition(change: Change) -> None:
            known = self._ledger.definitions(self._goal_id, proposed, self._patient)
            settle(change, running.turn, outcome, stall_limits(store.settings), known)
            reconcile(change)
            schedule(change)

        with running.log.sending:
            for chunk in running.log.drain(final=True):
                records.append_log(extra, store, self._goal_id, chunk)
            change = self._commit(transition, extra)
        receipts = (event["result_kind"] for event in change.events if "result_kind" in event)
        return str(next(receipts, outcome.result_kind))

    def _commit(self, transition: Callable[[Change], None], extra: Batch | None = None) -> Change:
        """Waits out an outage, as the work is paid for. Raises LeaseLost."""
        operation = Operation.fresh()
        for _ in attempts(self._goal_id):
            before = self._latest or self._ledger.read(self._goal_id, patience=self._patient)
            self._latest = None
            if before.goal is None:
                raise LeaseLost(f"The goal {self._goal_id} was removed")
            change = Change(before.goal, self._runtime.store.now())
            transition(change)
            try:
                self._latest, _reads = self._ledger.commit(
                    before, change, operation, extra=extra, patience=self._patient
                )
            except Conflict:
                continue
            return change
        raise AssertionError("attempts ends by raising")

    def _patient(self) -> bool:
        """For as long as this worker stays, and a little longer."""
        if self._give_up_at is None and self._runtime.out_of_grace.is_set():
            self._give_up_at = time.monotonic() + _LAST_TRIES_SECONDS
        return self._give_up_at is None or time.monotonic() < self._give_up_at


def _redacted(outcome: Outcome) -> Outcome:
    if outcome.sealed is not None:
        outcome = replace(outcome, sealed=replace(outcome.sealed, diff=redact(outcome.sealed.diff)))
    return replace(outcome, writeback_error=redact(outcome.writeback_error))


def _count_queue_delay(change: Change, delay: int) -> None:
    bucket = (*DELAY_BUCKETS, "inf")[bisect_left(DELAY_BUCKETS, delay)]
    change.counters |= {f"delay:{bucket}": 1, "delay:sum": max(delay, 0)}
