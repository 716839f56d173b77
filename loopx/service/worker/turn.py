"""The real effects behind `executor.execute_turn`: a lease, a workspace, checks and a host."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.quota.decision import Decision, WorkLane
from loopx.control_plane.turn_driver.executor import execute_turn
from loopx.control_plane.turn_driver.follow_up import conversation_key
from loopx.errors import Unavailable
from loopx.hosts.base import HostCall
from loopx.model.action import Action
from loopx.model.host import HostReport, Obstacle
from loopx.model.limits import CHECK_OUTPUT_CHARS, MESSAGE_BYTES, SUMMARY_CHARS
from loopx.model.process import StopReason
from loopx.model.text import head, id_for_text, one_line, printable, tail
from loopx.model.turn import Chore, LoopXTurnResultKind, Outcome
from loopx.model.units import Millis
from loopx.model.workspace import Opening
from loopx.process import supervisor
from loopx.process.environment import allowed_environment, redact
from loopx.service.prompt import build_request
from loopx.service.worker import placement
from loopx.service.worker.checker import Checker
from loopx.service.worker.lease import Lease
from loopx.service.worker.programs import Programs
from loopx.service.worker.runtime import Runtime
from loopx.state.snapshot import Snapshot
from loopx.state.store import Batch
from loopx.workspaces.location import Location

logger = logging.getLogger(__name__)


def take_turn(
    runtime: Runtime, snapshot: Snapshot, decision: Decision, location: Location, unchanged: Batch
) -> dict[str, Any]:
    """Run a turn or chore here. Returns what Flower shows. Raises Conflict or StaleEnvelope."""
    shown: dict[str, Any] = {}

    @contextmanager
    def claim(decision: Decision) -> Iterator[TurnPorts]:
        if location.branch and snapshot.goal is not None:
            snapshot.goal.branch()  # An older worker would ruin its private repository.
        lease = Lease(runtime, snapshot, decision, unchanged)
        turn = lease.claim.turn
        action = (turn.chore or turn.action).value
        shown.update(todo=turn.todo_id, goal=snapshot.goal_id, turn=turn.key, action=action)
        with runtime.holding(lease.running):
            yield TurnPorts(runtime, lease, location)

    # Flower clips this in its list, where the task's arguments name the goal already.
    return {"result": execute_turn(decision, claim), **shown}


class TurnPorts(Checker):
    def __init__(self, runtime: Runtime, lease: Lease, location: Location) -> None:
        self.claim, running = lease.claim, lease.running
        goal, todo = self.claim.goal, self.claim.todo
        workspace = placement.workspace_of(
            runtime.settings, location, goal, running.turn, running.runner
        )
        super().__init__(
            goal, running, Programs(runtime, goal, running), workspace, todo.text if todo else ""
        )
        self.record_verdict, self.are_queued = lease.record_verdict, lease.are_queued
        self._runtime, self._lease = runtime, lease
        self._host_time: Millis | None = None
        self._host_output = b""

    @property
    def stop_reason(self) -> StopReason | None:
        return self._running.runner.stop_reason

    def inspect(self) -> Obstacle | None:
        spec, todo = self._goal.spec, self.claim.todo
        if self.claim.turn.chore is Chore.ACCEPT:
            return self.inspect_checks([])
        metric = spec.metric.command if spec.metric else None
        return self.inspect_checks([spec.validate, todo.validate if todo else None, metric])

    def start(self) -> bool:
        try:
            if not self._running.started:
                self._runtime.mark_started(self._running)
        except Unavailable:
            return False
        return self.stop_reason is None

    def run_host(self, opening: Opening, patch: str) -> HostReport:
        call, began = self._call(opening, patch), supervisor.now()
        try:
            report = self.programs.run_host(call, self.workspace)
        except Exception as error:  # A third party's host must not keep its turn from settling.
            logger.exception("The %s host of %s crashed.", call.spec.kind, self._goal.id)
            failure = f"the {call.spec.kind} host crashed: {error!r}"
            report = HostReport(failure=failure, usage=self._running.usage)
        self._host_time = supervisor.now() - began
        self._running.usage = report.usage  # The final bill replaces any estimate.
        return self._without_known_todos(self._cleaned(report))

    def crashed(self, error: Exception) -> Outcome:
        logger.error("Turn %s of %s crashed.", self.claim.turn.key, self._goal.id, exc_info=error)
        obstacle = Obstacle(f"the worker hit an error: {error!r}", "Its log has the traceback")
        reached_host = self._host_time is not None
        return Outcome(
            LoopXTurnResultKind.HOST_FAILURE,
            obstacle.problem,
            usage=self._running.usage,
            reached_host=reached_host,
            # Once the host has run, this is a failure like any other: charged and counted.
            obstacle=None if reached_host else obstacle,
        )

    def settle(self, outcome: Outcome) -> str:
        denials = tuple(one_line(denial, 400) for denial in self.programs.denials[:10])
        times = {"host_time": self._host_time or 0, "check_time": self.check_time}
        return self._lease.settle(
            replace(outcome, denials=denials, needed=self.programs.needed, **times)
        )

    def _call(self, opening: Opening, patch: str) -> HostCall:
        goal, turn, running = self._goal, self.claim.turn, self._running
        lane = WorkLane(
            turn.action,
            "",
            turn.todo_id,
            turn.stall_step,
            uses_fallback=turn.uses_fallback,
            reviews=turn.reviews,
            slot=turn.slot,
        )
        request = build_request(
            goal,
            lane,
            self.claim.todos,
            self._lease.preferences,
            turn_key=turn.key,
            allowance=turn.allowance,
            opening=opening,
            patch=patch,
        )
        notes, host = goal.own_draft(turn.subject) or goal.journal, goal.host_of(turn.reviews)
        resumes = not turn.reviews and notes.conversation_for == conversation_key(goal, turn)
        env = self.environment(self.workspace)
        return HostCall(
            spec=host,
            request=request,
            workspace=self.workspace.path,
            env={**allowed_environment(host.env), **env} if turn.reviews else env,
            allowance=turn.allowance,
            conversation=notes.conversation if resumes else None,
            runner=running.runner,
            log=self._log_host,
            report_usage=running.report_usage,
        )

    def _log_host(self, data: bytes) -> None:
        self.log("host", data)
        if self.claim.turn.action is Action.REPLY:
            self._host_output = (self._host_output + data)[-MESSAGE_BYTES:]

    def _without_known_todos(self, report: HostReport) -> HostReport:
        """Leave out the todos that the goal has had: proposing one again is no progress."""
        if (result := report.result) is None or not result.todos:
            return report
        ids = [id_for_text(todo.text) for todo in result.todos]
        try:
            known = self._runtime.ledger.definitions(self._goal.id, ids)
        except Unavailable:
            return report  # Settling still leaves them out.
        new = tuple(todo for key, todo in zip(ids, result.todos, strict=True) if key not in known)
        return replace(report, result=replace(result, todos=new))

    def _cleaned(self, report: HostReport) -> HostReport:
        """Take the secrets out. A reply with no summary is what the host printed."""
        if (result := report.result) is not None:
            printed = printable(redact(self._host_output.decode(errors="replace"))).strip()
            longest = MESSAGE_BYTES if self.claim.turn.only_reads else SUMMARY_CHARS
            summary = head(redact(result.summary), longest) or printed
            todos = tuple(replace(todo, text=redact(todo.text)) for todo in result.todos)
            result = replace(result, summary=summary, question=redact(result.question), todos=todos)
        failure = tail(printable(redact(report.failure)), 2 * CHECK_OUTPUT_CHARS)
        return replace(report, result=result, failure=failure)
