"""One start of an agent program: what is the same for all of them."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from loopx.errors import ContractError
from loopx.hosts.agents.answer import read_answer
from loopx.hosts.agents.lines import ConversationFile, Lines, parse_json
from loopx.hosts.agents.program import is_older, version_of, with_arguments
from loopx.hosts.agents.refusals import obstructed
from loopx.hosts.base import HostCall
from loopx.hosts.exchange import failure
from loopx.integrations.meter.prices import PICOS_IN_MICRO, PriceList, Tokens
from loopx.integrations.meter.services import Service
from loopx.model.budget import Usage
from loopx.model.host import Conversation, HostReport
from loopx.model.limits import CHECK_OUTPUT_CHARS, SUMMARY_CHARS
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command, Prices
from loopx.model.text import head, one_line, printable, tail
from loopx.model.units import Micros, format_duration
from loopx.process.environment import redact

GRACE_SECONDS = 5.0
"""How long a program that has given its result may take to exit."""
_MOST_DENIALS = 10
_SHELL_COULD_NOT_START = (126, 127)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Overdue(Exception):
    """Raised through the runner, which then kills the program."""


class AgentRun(ABC):
    """Supervises a program that prints JSON Lines. A subclass reads them into the attributes."""

    name: str
    how_to_install: ClassVar[str]

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        self.call = call
        self.env = env
        self.version = ""
        self.resumed: Conversation | None = None
        self.conversation_id = ""
        self.answer: object = None
        self.is_ending = False
        """The model's latest response was its answer, so there is nothing left to stop."""
        self.exit_by: float | None = None
        """When to end a program that has nothing more to do, on the monotonic clock."""
        self._denials: list[str] = []
        self._reported = Usage()
        self._stray_output = ""

    @abstractmethod
    def on_event(self, data: dict[str, object]) -> None:
        """Take one event from standard output."""

    @abstractmethod
    def usage(self) -> Usage:
        """Return what this start of the program has used so far."""

    @abstractmethod
    def error_report(self) -> HostReport | None:
        """Report how the turn ended, if the program's own events say that it went wrong."""

    @property
    def earlier_total(self) -> Usage:
        same = self.resumed and self.resumed.id == self.conversation_id
        return self.resumed.total if self.resumed and same else Usage()

    def supervise(self, command: Command, stdin: bytes | int) -> Finished:
        stdout, stderr = Lines(self._on_line), Lines(self._on_stray_line)
        try:
            finished = self.call.runner.run(
                command,
                cwd=self.call.workspace,
                env=self.env,
                timeout=self.call.spec.timeout,
                stdin=stdin,
                on_stdout=stdout.feed,
                on_stderr=stderr.feed,
                on_wait=self.on_wait,
            )
        except _Overdue:
            self.log(f"{self.name} did not exit by itself, and was ended")
            finished = Finished(Ending.EXITED, 0)
        stdout.end_line()
        stderr.end_line()
        return finished

    def on_wait(self) -> None:
        self._report_usage()
        if self.exit_by is not None and time.monotonic() >= self.exit_by:
            raise _Overdue

    def expect_exit(self) -> None:
        self.is_ending, self.exit_by = True, time.monotonic() + GRACE_SECONDS

    def report(self, finished: Finished) -> HostReport:
        report, usage = self._outcome(finished), self.usage()
        return replace(
            report,
            result=report.result and replace(report.result, usage=usage),
            usage=usage,
            version=self.version,
            # A failed turn's edits are set aside, so its conversation would mislead the next.
            conversation=None if report.failure else self._conversation(usage),
            denials=tuple(self._denials),
        )

    def failed(self, what: str) -> HostReport:
        return failure(f"{self.name} {what}", Usage(), "", self._stray_output)

    def denied(self, what: str, why: str) -> None:
        """Note a tool call that was not permitted, for the log and the turn's history."""
        text = f"{self.name} was denied {one_line(redact(what), 200)}: {why}"
        self.log(text)
        if text not in self._denials and len(self._denials) < _MOST_DENIALS:
            self._denials.append(text)

    def log(self, text: str, prefix: str = "") -> None:
        lines = printable(head(redact(text), SUMMARY_CHARS)).strip().splitlines()
        if lines:
            self.call.log("".join(f"{prefix}{line}\n" for line in lines).encode())

    def log_output(self, text: str) -> None:
        self.log(tail(redact(text), SUMMARY_CHARS), prefix="  | ")

    def log_answer(self, answer: object) -> None:
        if isinstance(answer, Mapping):
            word = answer.get("verdict") or answer.get("status")
            self.log(f"{word}: {answer.get('summary') or ''}")

    def _on_line(self, line: bytes) -> None:
        data = parse_json(line)
        if isinstance(data, dict):
            self.on_event(data)
            self._report_usage()
        else:
            self._on_stray_line(line)

    def _on_stray_line(self, line: bytes) -> None:
        text = head(redact(line.decode(errors="replace")), SUMMARY_CHARS)
        self._stray_output = tail(f"{self._stray_output}\n{text}", CHECK_OUTPUT_CHARS)
        self.log(text)

    def _report_usage(self) -> None:
        usage = self.usage()
        would_waste_the_answer = self.is_ending and self.call.allowance.is_exceeded_by(usage)
        if usage != self._reported and not would_waste_the_answer and not self.call.metered:
            self._reported = usage
            self.call.report_usage(usage)

    def _conversation(self, usage: Usage) -> Conversation | None:
        if not self.conversation_id:
            return self.resumed
        before = self.earlier_total
        total = Usage(before.tokens + usage.tokens, before.micros + usage.micros)
        return Conversation(self.conversation_id, total)

    def _outcome(self, finished: Finished) -> HostReport:
        if finished.ending is Ending.STOPPED or self.call.runner.stop_reason:
            return HostReport(stopped=True)
        has_answered = self.answer is not None and self.exit_by is not None
        if finished.ending is Ending.TIMED_OUT and not has_answered:
            limit = format_duration(self.call.spec.timeout)
            return self.failed(f"timed out after {limit} (host.timeout)")
        if finished.ending is Ending.NOT_STARTED or (
            finished.code in _SHELL_COULD_NOT_START and not self.conversation_id
        ):
            problem = f"{self.name} could not start: {finished.output}"
            return obstructed(problem, self.how_to_install)
        if report := self.error_report():
            return report
        if finished.ending is Ending.EXITED and finished.code:
            return self.failed(f"exited with status {finished.code}")
        try:
            return HostReport(result=read_answer(self.answer, self.call.request))
        except ContractError as error:
            return self.failed(f"gave no readable result: {error}")


class PromptRun(AgentRun):
    """A program that reads one prompt on standard input, and keeps a conversation file."""

    minimum_version: ClassVar[str]
    """An older one lacks an option that LoopX passes, or reports usage that it would misread."""
    how_to_answer: ClassVar[str]
    program: Command
    file: ConversationFile

    @abstractmethod
    def start(self) -> HostReport:
        """Build the arguments, and call `execute`."""

    @classmethod
    def take_turn(cls, call: HostCall, env: Mapping[str, str]) -> HostReport:
        """Resume the conversation if this machine has it whole, and otherwise start a new one."""
        run, known = cls(call, env), call.conversation
        if known and _UUID.fullmatch(known.id) and run.file.skip_history(known.id):
            run.resumed = known
        report = run._start_if_able()
        if run.resumed and report.failure and not run.conversation_id:
            return cls(call, env)._start_if_able()
        return report

    def find_obstacle(self) -> HostReport | None:
        """Look for what would make the turn useless, before anything is spent."""
        if not is_older(self.version, self.minimum_version):
            return None
        problem = f"{self.name} {self.version} is too old: LoopX needs {self.minimum_version}"
        return obstructed(problem, f"Upgrade {self.name} on the worker")

    def execute(self, *arguments: str, note: str = "") -> HostReport:
        parts = (self.call.request["prompt"], note, self.how_to_answer)
        prompt = "\n\n".join(filter(None, parts)) + "\n"
        command = with_arguments(self.program, *arguments)
        finished = self.supervise(command, prompt.encode(errors="replace"))
        self._read_file()
        return self.report(finished)

    def began(self, conversation_id: str) -> None:
        if _UUID.fullmatch(conversation_id) and not self.conversation_id:
            self.conversation_id = conversation_id

    def on_wait(self) -> None:
        self._read_file()
        super().on_wait()

    def _start_if_able(self) -> HostReport:
        self.version = version_of(self.program, self.minimum_version, self.call, self.env)
        if report := self.find_obstacle():
            return replace(report, version=self.version, conversation=self.call.conversation)
        return self.start()

    def _read_file(self) -> None:
        if self.conversation_id:
            self.file.catch_up(self.conversation_id)


def cost(tokens: Tokens, prices: Prices | None, model: str = "") -> Micros | None:
    """Price tokens, rounding up. With no `prices`, use the model's list price, if it is known."""
    picos = PriceList(prices).cost(tokens, model, Service("openai", "", "", ""), {})
    return None if picos is None else -(-picos // PICOS_IN_MICRO)


def beyond(total: Usage, earlier: Usage) -> Usage:
    """Subtract an earlier running total. One that went down was restarted, and is all new."""
    if total.tokens < earlier.tokens:
        return total
    return Usage(total.tokens - earlier.tokens, max(0, total.micros - earlier.micros))
