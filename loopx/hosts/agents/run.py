"""One start of an agent program: what is the same for all of them."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec.structs import replace

from loopx.errors import ContractError
from loopx.hosts.agents.answer import read_answer
from loopx.hosts.agents.lines import ConversationFile, Lines, parse_json
from loopx.hosts.agents.program import version_of, with_arguments
from loopx.hosts.base import HostCall
from loopx.hosts.exchange import failure
from loopx.model.budget import Usage
from loopx.model.host import Conversation, HostReport, HostResult, HostStatus, Obstacle
from loopx.model.limits import CHECK_OUTPUT_CHARS, SUMMARY_CHARS
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command, Prices
from loopx.model.text import head, one_line, printable, tail
from loopx.model.units import DAY, SECOND, Micros, format_duration
from loopx.process.environment import redact

LONGEST_WAIT = 31 * DAY
SHELL_COULD_NOT_START = (126, 127)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class AgentRun(ABC):
    """A subclass reads its program's events into these attributes."""

    name: ClassVar[str]
    how_to_install: ClassVar[str]
    how_to_answer: ClassVar[str]
    file: ConversationFile

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        self.call = call
        self.env = env
        self.resumed: Conversation | None = None
        self.conversation_id = ""
        self.answer: object = None
        self.is_ending = False
        """The model's latest response was its answer, so there is nothing left to stop."""
        self._reported = Usage()
        self._stray_output = ""

    @abstractmethod
    def on_event(self, data: object) -> None:
        """Take one event from standard output."""

    @abstractmethod
    def usage(self) -> Usage:
        """What this start of the program has used so far."""

    @abstractmethod
    def error_report(self) -> HostReport | None:
        """How the turn ended, if the program's own events say that it went wrong."""

    @property
    def earlier_total(self) -> Usage:
        same = self.resumed and self.resumed.id == self.conversation_id
        return self.resumed.total if self.resumed and same else Usage()

    def resume(self, conversation: Conversation | None) -> None:
        """Carry on the conversation, if this machine has it."""
        known = conversation and _UUID.fullmatch(conversation.id)
        if conversation and known and self.file.skip_history(conversation.id):
            self.resumed = conversation

    def began(self, conversation_id: str) -> None:
        if _UUID.fullmatch(conversation_id) and not self.conversation_id:
            self.conversation_id = conversation_id

    def could_not_resume(self, report: HostReport) -> bool:
        return bool(self.resumed and report.failure and not self.conversation_id)

    def execute(self, program: Command, arguments: Sequence[str]) -> HostReport:
        call = self.call
        version = version_of(program, call, self.env)
        stdout, stderr = Lines(self._on_line), Lines(self._on_stray_line)
        finished = call.runner.run(
            with_arguments(program, *arguments),
            cwd=call.workspace,
            env=self.env,
            timeout=call.spec.timeout,
            stdin=f"{call.request['prompt']}\n\n{self.how_to_answer}\n".encode(errors="replace"),
            on_stdout=stdout.feed,
            on_stderr=stderr.feed,
            on_wait=self._meter,
        )
        stdout.end_line()
        stderr.end_line()
        self._read_file()
        report, usage = self._outcome(finished), self.usage()
        return replace(
            report,
            result=report.result and replace(report.result, usage=usage),
            usage=usage,
            version=version,
            # A failed turn's edits are set aside, so its conversation would mislead the next.
            conversation=None if report.failure else self._conversation(usage),
        )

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

    def _read_file(self) -> None:
        if self.conversation_id:
            self.file.catch_up(self.conversation_id)

    def _meter(self) -> None:
        self._read_file()
        self._report_usage()

    def _report_usage(self) -> None:
        usage = self.usage()
        would_waste_the_answer = self.is_ending and self.call.allowance.is_exceeded_by(usage)
        if usage != self._reported and not would_waste_the_answer:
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
        if finished.ending is Ending.TIMED_OUT:
            return self.failed(
                f"timed out after {format_duration(self.call.spec.timeout)} (host.timeout)"
            )
        if finished.ending is Ending.NOT_STARTED or (
            finished.code in SHELL_COULD_NOT_START and not self.conversation_id
        ):
            return troubled(f"{self.name} could not start: {finished.output}", self.how_to_install)
        if report := self.error_report():
            return report
        if not finished.ok:
            return self.failed(f"exited with status {finished.code}")
        try:
            return HostReport(result=read_answer(self.answer))
        except ContractError as error:
            return self.failed(f"gave no readable result: {error}")

    def failed(self, what: str) -> HostReport:
        return failure(f"{self.name} {what}", Usage(), "", self._stray_output)


def troubled(problem: str, fix: str) -> HostReport:
    return HostReport(trouble=Obstacle(one_line(redact(problem), 400), fix))


def limited(message: str, resets_at: float | None = None) -> HostReport:
    """`resets_at` is Unix time, so no time zone is involved. If it has passed, LoopX backs off."""
    wait = min(round(((resets_at or 0) - time.time()) * SECOND), LONGEST_WAIT)
    summary = one_line(redact(message), 400)
    return HostReport(
        HostResult(HostStatus.LIMITED, summary, retry_after=wait if wait > 0 else None)
    )


def cost(prices: Prices | None, *, fresh: int, cached: int, output: int) -> Micros:
    """Rounded up, so that a priced token is never free."""
    if prices is None:
        return 0
    cached_price = prices.input if prices.cached_input is None else prices.cached_input
    millionths = fresh * prices.input + cached * cached_price + output * prices.output
    return -(-millionths // 1_000_000)


def beyond(total: Usage, earlier: Usage) -> Usage:
    """A running total that went down was restarted, and is all new."""
    if total.tokens < earlier.tokens:
        return total
    return Usage(total.tokens - earlier.tokens, max(0, total.micros - earlier.micros))
