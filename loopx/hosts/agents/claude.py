"""The `claude` host: one `claude -p` for each turn."""

import json
from collections import Counter
from collections.abc import Mapping

from loopx.hosts.agents import claude_events as events
from loopx.hosts.agents import claude_setup as setup
from loopx.hosts.agents.answer import answer_schema
from loopx.hosts.agents.lines import ConversationFile, convert, parse_json
from loopx.hosts.agents.program import addresses_in, check_program, programs_of
from loopx.hosts.agents.refusals import refusal
from loopx.hosts.agents.run import PromptRun, beyond, cost
from loopx.hosts.base import HostCall, Needs
from loopx.integrations.meter.prices import Tokens
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import StopReason
from loopx.model.spec import HostSpec
from loopx.model.text import one_line
from loopx.model.units import DOLLAR
from loopx.process.environment import redact
from loopx.process.scratch import private_folder

ANSWER_TOOL = "StructuredOutput"
SERVICE, SIGN_IN = "api.anthropic.com:443", "platform.claude.com:443"
STATUSES = {"authentication_failed": 401, "rate_limit": 429, "server_error": 500, "overloaded": 529}
"""The HTTP status that a kind of error stands for, when it comes with none."""
LOG_IN = (
    "Run `claude auth login` as the worker's user, or start the worker with ANTHROPIC_API_KEY set"
)
MEND_THE_HELPER = (
    "Check that apiKeyHelper, in Claude Code's settings.json, prints a valid key with the host's"
    " variables and in its sandbox, or start the worker with ANTHROPIC_API_KEY set"
)


class ClaudeHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        return check_program(spec.command or ("claude",), env, ClaudeRun.how_to_install)

    def needs(self, spec: HostSpec, env: Mapping[str, str]) -> Needs:
        env = setup.makers_variables(env)
        return Needs(
            programs=programs_of(spec.command or ("claude",)),
            logins={"claude/.credentials.json": setup.claude_home(env) / ".credentials.json"},
            network=(*(addresses_in(env) or [SERVICE]), SIGN_IN),
            keys=("ANTHROPIC_API_KEY",),
        )

    def run(self, call: HostCall) -> HostReport:
        return ClaudeRun.take_turn(call, setup.environment(call))


class ClaudeRun(PromptRun):
    name = "Claude Code"
    minimum_version = "2.1.358"
    how_to_install = "Install Claude Code on the worker's PATH, or name it in host.command"
    how_to_answer = f"End the turn by calling the {ANSWER_TOOL} tool once, with your result."

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        super().__init__(call, env)
        self.program = call.spec.command or ("claude",)
        home = call.workspace / setup.claude_home(env)
        self.file = ConversationFile(
            home, "projects/*/{}.jsonl", self._on_file_line, within=call.state_folder
        )
        self._responses: dict[str, Counter[str]] = {}
        self._streaming: dict[str | None, str] = {}
        self._streamed = Counter[str]()
        self._noted_micros = 0
        self._billed = Usage()
        self._result: events.Result | None = None
        self._api_error: events.Assistant | None = None
        self._calls: dict[str, str] = {}
        self._resets_at: float | None = None

    def start(self) -> HostReport:
        call, spec, micros = self.call, self.call.spec, self.call.allowance.micros
        arguments = [
            *("-p", "--output-format=stream-json", "--verbose", "--include-partial-messages"),
            f"--json-schema={json.dumps(answer_schema(call.request, strict=False))}",
        ]
        if spec.model:
            arguments.append(f"--model={spec.model}")
        if micros is not None and not call.metered:
            arguments.append(f"--max-budget-usd={max(micros, 1) / DOLLAR:.6f}")
        if self.resumed:
            arguments.append(f"--resume={self.resumed.id}")
        note = setup.further_instructions(call.workspace)
        with private_folder(outside=call.workspace) as folder:
            arguments += setup.setup_arguments(call, folder)
            return self.execute(*arguments, *spec.args, note=note)

    def usage(self) -> Usage:
        """Return the program's own bill, and until that comes, the best estimate at hand."""
        prices = self.call.spec.prices
        estimate = max((prices and cost(Tokens(**self._streamed), prices)) or 0, self._noted_micros)
        tokens = max(self._streamed.total(), self._billed.tokens)
        return Usage(tokens, self._billed.micros or estimate)

    def error_report(self) -> HostReport | None:
        result = self._result
        if result and result.subtype == "error_max_budget_usd":
            self.call.runner.stop(StopReason.OVER_ALLOWANCE)
            return HostReport(stopped=True)
        if (error := self._api_error) and self.answer is None:
            message = " ".join(block.text for block in error.message.blocks)
            uses_helper = "apiKeyHelper" in setup.users_login(self.call.env)
            return refusal(
                f"{self.name}: {message}",
                status=error.api_error_status or STATUSES.get(error.error or ""),
                kind=f"{error.error} {error.api_error_type}",
                resets_at=self._resets_at,
                log_in=MEND_THE_HELPER if uses_helper else LOG_IN,
            ) or self.failed(f"failed: {message}")
        if result and result.is_error:
            return self.failed(f"failed: {result.result or ' '.join(result.errors or ())}")
        return None

    def on_event(self, data: dict[str, object]) -> None:
        output = convert({"event": data}, events.Output)
        match output and output.event:
            case events.System(subtype="init", session_id=session_id):
                self.began(session_id)
            case events.System(subtype="permission_denied") as denial:
                self._on_denial(denial)
            case events.System(content=str(notice)):
                self.log(notice)
            case events.Streamed() as streamed:
                self._on_streamed(streamed)
            case events.Assistant() as assistant:
                self._on_assistant(assistant)
            case events.ToolResults(message=message):
                self._on_tool_results(message)
            case events.RateLimitChanged(rate_limit_info=limit):
                self._resets_at = limit.resets_at if limit.status == "rejected" else None
            case events.Result() as result:
                self._on_result(result)

    def _on_streamed(self, streamed: events.Streamed) -> None:
        agent, event = streamed.parent_tool_use_id, streamed.event
        if event.message:
            self.is_ending, self.exit_by = False, None
            self._streaming[agent] = event.message.id
            self._count(event.message.id, event.message.usage)
        elif agent in self._streaming:
            self._count(self._streaming[agent], event.usage)

    def _on_assistant(self, event: events.Assistant) -> None:
        blocks = event.message.blocks
        self._count(event.message.id, event.message.usage)
        if event.parent_tool_use_id is None:
            self._api_error = event if event.error else None
        for block in blocks:
            if block.name == ANSWER_TOOL:
                self.is_ending = True
                self.log_answer(block.input)
            elif block.name:
                subject = next((v for v in block.input.values() if isinstance(v, str)), "")
                self._calls[block.id] = f"{block.name} {one_line(redact(subject), 400)}".strip()
                self.log(f"> {self._calls[block.id]}")
            else:
                self.log(block.text)

    def _on_denial(self, event: events.System) -> None:
        is_outside = "outside the working director" in event.decision_reason
        why = "it is outside the workspace" if is_outside else "no rule in host.tools allows it"
        self.denied(self._calls.get(event.tool_use_id, event.tool_name), why)

    def _on_tool_results(self, message: events.Message) -> None:
        for block in message.blocks:
            content = block.content or ""
            text = content if isinstance(content, str) else "\n".join(b.text for b in content)
            self.log_output(text)

    def _on_result(self, result: events.Result) -> None:
        self._result = result
        self.expect_exit()
        if result.structured_output is not None:
            self.answer = result.structured_output
        if result.model_usage_since_last_result is None:
            self._billed = beyond(events.total_of(result.running_total), self.earlier_total)
        else:
            new = events.total_of(result.model_usage_since_last_result)
            self._billed = Usage(self._billed.tokens + new.tokens, self._billed.micros + new.micros)

    def _on_file_line(self, line: bytes) -> None:
        entry = convert(parse_json(line), events.Attachment) if b"budget_usd" in line else None
        if entry and entry.attachment.type == "budget_usd":
            self._noted_micros = round(entry.attachment.used * DOLLAR)

    def _count(self, response_id: str, tokens: events.Tokens | None) -> None:
        """Add what is new in a response's usage, which several events repeat as it grows."""
        if tokens is None:
            return
        seen = self._responses.setdefault(response_id, Counter())
        now = Counter(
            fresh=tokens.input_tokens or 0,
            written=tokens.cache_creation_input_tokens or 0,
            cached=tokens.cache_read_input_tokens or 0,
            output=tokens.output_tokens or 0,
        )
        self._streamed += now - seen
        seen |= now
