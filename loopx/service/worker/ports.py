"""The real effects behind the executor: a workspace, checks, a host and the ledger."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec.structs import replace

from loopx.control_plane.quota.decision import WorkLane
from loopx.control_plane.turn_driver.executor import Claim
from loopx.control_plane.turn_driver.follow_up import conversation_key
from loopx.control_plane.turn_driver.validation import Check, Stopped
from loopx.errors import Unavailable
from loopx.hosts.base import HostCall
from loopx.model.action import Action
from loopx.model.fleet import Preference
from loopx.model.host import HostReport, Obstacle
from loopx.model.limits import CHECK_OUTPUT_CHARS, SUMMARY_CHARS
from loopx.model.process import Ending, Finished, StopReason
from loopx.model.spec import Command, TodoSpec
from loopx.model.text import command_line, head, id_for_text, one_line, printable, tail
from loopx.model.turn import Chore, Outcome
from loopx.model.units import Millis, format_duration
from loopx.model.workspace import Opening, Workspace
from loopx.process import supervisor
from loopx.process.environment import allowed_environment, missing_program, redact
from loopx.service.prompt import build_request
from loopx.service.worker.programs import Programs
from loopx.service.worker.running import RunningTurn
from loopx.service.worker.runtime import Runtime

logger = logging.getLogger(__name__)


class TurnPorts:
    def __init__(
        self,
        runtime: Runtime,
        running: RunningTurn,
        claim: Claim,
        workspace: Workspace,
        todo: TodoSpec | None,
        preferences: Sequence[Preference],
        record_verdict: Callable[[Outcome], None],
    ) -> None:
        self.workspace, self.record_verdict = workspace, record_verdict
        self.reached_host = False
        self.host_time: Millis = 0
        self.check_time: Millis = 0
        self._runtime, self._running, self._claim = runtime, running, claim
        self._todo, self._preferences = todo, preferences
        self._host_output = b""
        self._programs = Programs(runtime, claim.goal, running)

    @property
    def stop_reason(self) -> StopReason | None:
        return self._running.runner.stop_reason

    def inspect(self) -> Obstacle | None:
        turn, spec = self._claim.turn, self._claim.goal.spec
        if turn.action is Action.REPLY:
            return None
        validators = (
            [] if turn.chore is Chore.ACCEPT else [spec.validate, self._claim.todo_validate]
        )
        for command in filter(None, (*validators, spec.accept)):
            if program := self._missing(command, may_come_later=command not in validators):
                fix = (
                    "Install it or correct the check. If a turn is to create it, say so in the todo"
                )
                return Obstacle(f"the check `{command_line(command)}` needs {program}", fix)
        has_checks = spec.accept or any(validators)
        return self.workspace.inspect(self._env) if has_checks else None

    def check(self, name: str, command: Command) -> Check:
        log, turn, timeout = (
            self._running.log,
            self._claim.turn,
            self._claim.goal.spec.check_timeout,
        )
        source, line = name.split()[-1], f"$ {head(command_line(command), 500)}"
        log.write(source, f"{line}\n".encode())
        about = {
            "GOAL_ID": self._running.goal_id,
            "TODO_ID": turn.todo_id or "",
            "TURN_KEY": turn.key,
        }
        began = supervisor.now()
        finished = self._programs.run_check(
            command,
            self.workspace,
            {**self._env, **{f"LOOPX_{key}": value for key, value in about.items()}},
            lambda data: log.write(source, data),
            is_setup=name == "setup",
        )
        self.check_time += supervisor.now() - began
        if name == "setup":
            del self._env  # It may have made the environment that the checks must use.
        if finished.ending is Ending.STOPPED:
            raise Stopped
        ending = _describe(finished, timeout)
        log.write(source, f"[{ending}]\n".encode())
        output = tail(printable(redact(finished.output)).strip(), CHECK_OUTPUT_CHARS)
        said = one_line(output.rpartition("\n")[2], 200)
        last_line = f"{said} ({ending})" if said else ending
        return Check(finished.ok, "\n".join(filter(None, (line, output, f"[{ending}]"))), last_line)

    def start(self) -> bool:
        """Make the start known to the ledger. False if the turn must not start after all."""
        try:
            if not self._running.started:
                self._runtime.mark_started(self._running)
        except Unavailable:
            return False
        return self.stop_reason is None

    def run_host(self, opening: Opening) -> HostReport:
        call, began = self._call(opening), supervisor.now()
        self.reached_host = True
        try:
            report = self._programs.run_host(call, self.workspace)
        except Exception as error:  # A third party's host must not keep its turn from settling.
            logger.exception("The %s host of %s crashed.", call.spec.kind, self._running.goal_id)
            failure = f"the {call.spec.kind} host crashed: {error!r}"
            report = HostReport(failure=failure, usage=self._running.usage)
        self.host_time = supervisor.now() - began
        self._running.usage = report.usage  # The final bill replaces any estimate.
        return self._without_known_todos(self._cleaned(report))

    @cached_property
    def _env(self) -> dict[str, str]:
        return self.workspace.environment(allowed_environment(self._claim.goal.spec.host.env))

    def _missing(self, command: Command, *, may_come_later: bool) -> str | None:
        """A program in the workspace is excused if some turn may be meant to write it."""
        folder = self.workspace.path
        program = missing_program(command, self._env, folder)
        if program and "/" in program and (folder / program).is_relative_to(folder):
            asked_for = f"{self._claim.goal.spec.objective} {self._claim.todo_text}"
            if may_come_later or os.path.basename(program) in asked_for:
                return None
        return program

    def _call(self, opening: Opening) -> HostCall:
        goal, turn, running = self._claim.goal, self._claim.turn, self._running
        lane = WorkLane(
            turn.action, "", turn.todo_id, turn.stall_step, uses_fallback=turn.uses_fallback
        )
        request = build_request(
            goal,
            lane,
            self._todo,
            self._preferences,
            turn_key=turn.key,
            allowance=turn.allowance,
            set_aside=opening.set_aside,
            held_missing=opening.held_missing,
        )
        journal = goal.journal
        resumes = journal.conversation_for == conversation_key(goal, turn)
        return HostCall(
            spec=goal.spec.host,
            request=request,
            workspace=self.workspace.path,
            env=self._env,
            allowance=turn.allowance,
            conversation=journal.conversation if resumes else None,
            runner=running.runner,
            log=self._log_host,
            report_usage=running.report_usage,
        )

    def _log_host(self, data: bytes) -> None:
        self._running.log.write("host", data)
        if self._claim.turn.action is Action.REPLY:
            self._host_output = (self._host_output + data)[-4 * SUMMARY_CHARS :]

    def _without_known_todos(self, report: HostReport) -> HostReport:
        """A todo that the goal has had is not added again, so proposing it is no progress."""
        if (result := report.result) is None or not result.todos:
            return report
        ids = [id_for_text(todo.text) for todo in result.todos]
        try:
            known = self._runtime.ledger.definitions(self._running.goal_id, ids)
        except Unavailable:
            return report  # Settling still leaves them out.
        new = tuple(todo for key, todo in zip(ids, result.todos, strict=True) if key not in known)
        return replace(report, result=replace(result, todos=new))

    def _cleaned(self, report: HostReport) -> HostReport:
        """With no secret in it. A reply with no summary is what the host printed."""
        if (result := report.result) is not None:
            printed = printable(redact(self._host_output.decode(errors="replace"))).strip()
            summary = redact(result.summary) or tail(printed, SUMMARY_CHARS)
            todos = tuple(replace(todo, text=redact(todo.text)) for todo in result.todos)
            result = replace(result, summary=summary, question=redact(result.question), todos=todos)
        failure = tail(printable(redact(report.failure)), 2 * CHECK_OUTPUT_CHARS)
        return replace(report, result=result, failure=failure)


def _describe(finished: Finished, timeout: Millis) -> str:
    if finished.ending is Ending.TIMED_OUT:
        return f"timed out after {format_duration(timeout)}"
    return "could not start" if finished.ending is Ending.NOT_STARTED else f"exit {finished.code}"
