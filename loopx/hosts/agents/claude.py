"""The `claude` host: one `claude -p` for each turn."""

import json
from collections import Counter
from collections.abc import Mapping

from loopx.hosts.agents import claude_events as events
from loopx.hosts.agents.answer import answer_schema
from loopx.hosts.agents.lines import ConversationFile, convert, parse_json
from loopx.hosts.agents.program import check_program, home_of, worker_variables
from loopx.hosts.agents.run import AgentRun, beyond, cost, limited, troubled
from loopx.hosts.base import HostCall
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import StopReason
from loopx.model.spec import HostSpec
from loopx.model.text import one_line
from loopx.model.units import DOLLAR

DEFAULT_TOOLS = ("Bash", "Read", "Edit", "Write", "Glob", "Grep")
ANSWER_TOOL = "StructuredOutput"
VARIABLES = ("ANTHROPIC_", "CLAUDE_", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
CLOUD_VARIABLES = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_",),
}
WAITED_OUT = ("rate_limit", "server_error", "overloaded")
FIXES = {
    "authentication_failed": "Run `claude auth login` as the worker's user, "
    "or start the worker with ANTHROPIC_API_KEY set",
    "billing_error": "Add credit to the account that Claude Code uses",
    "model_not_found": "Set host.model to a model that the account can use",
}


class ClaudeHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        return check_program(spec.command or ("claude",), env, ClaudeRun.how_to_install)

    def run(self, call: HostCall) -> HostReport:
        env = claude_environment(call.env)
        run = ClaudeRun(call, env)
        run.resume(call.conversation)
        report = run.start()
        return ClaudeRun(call, env).start() if run.could_not_resume(report) else report


def claude_environment(allowed: Mapping[str, str]) -> dict[str, str]:
    """A cloud's credentials are passed on only if Claude Code is set to use that cloud."""
    # By default it retries a dead endpoint for minutes, while it holds a worker's slot.
    env = {"CLAUDE_CODE_MAX_RETRIES": "2", **worker_variables(*VARIABLES), **allowed}
    for switch, prefixes in CLOUD_VARIABLES.items():
        if env.get(switch, "").lower() in ("1", "true", "yes", "on"):
            env = worker_variables(*prefixes) | env
    return env


class ClaudeRun(AgentRun):
    name = "Claude Code"
    how_to_install = "Install Claude Code on the worker's PATH, or name it in host.command"
    how_to_answer = f"End the turn by calling the {ANSWER_TOOL} tool once, with your result."

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        super().__init__(call, env)
        home = home_of("CLAUDE_CONFIG_DIR", ".claude", env, call.workspace)
        self.file = ConversationFile(home / "projects", "*/{}.jsonl", self._on_file_line)
        self._responses: dict[str, Counter[str]] = {}
        self._streaming: dict[str | None, str] = {}
        self._streamed = Counter[str]()
        self._noted_micros = 0
        self._billed = Usage()
        self._result: events.Result | None = None
        self._api_error: tuple[str, str] | None = None
        self._resets_at: float | None = None

    def start(self) -> HostReport:
        spec, micros = self.call.spec, self.call.allowance.micros
        rules = DEFAULT_TOOLS if spec.tools is None else spec.tools
        tools = dict.fromkeys(rule.partition("(")[0] for rule in rules)
        arguments = [
            *("-p", "--output-format=stream-json", "--verbose", "--include-partial-messages"),
            *("--restricted", "--strict-mcp-config", "--permission-prompts=none"),
            "--permission-mode=acceptEdits",
            f"--json-schema={json.dumps(answer_schema(self.call.request, strict=False))}",
            f"--tools={','.join(tools)}",
            *(f"--allowedTools={rule}" for rule in rules),
        ]
        if spec.model:
            arguments.append(f"--model={spec.model}")
        if micros is not None:
            arguments.append(f"--max-budget-usd={max(micros, 1) / DOLLAR:.6f}")
        if self.resumed:
            arguments.append(f"--resume={self.resumed.id}")
        return self.execute(spec.command or ("claude",), [*arguments, *spec.args])

    def usage(self) -> Usage:
        """The program's own bill comes last. Until then, money is the best estimate at hand."""
        estimate = max(cost(self.call.spec.prices, **_by_price(self._streamed)), self._noted_micros)
        tokens = max(self._streamed.total(), self._billed.tokens)
        return Usage(tokens, self._billed.micros or estimate)

    def error_report(self) -> HostReport | None:
        result = self._result
        if result and result.subtype == "error_max_budget_usd":
            self.call.runner.stop(StopReason.OVER_ALLOWANCE)
            return HostReport(stopped=True)
        if self._api_error and self.answer is None:
            kind, message = self._api_error
            if kind in WAITED_OUT:
                return limited(message, self._resets_at if kind == "rate_limit" else None)
            if kind in FIXES:
                return troubled(f"{self.name}: {message}", FIXES[kind])
            return self.failed(f"failed: {message}")
        if result and result.is_error:
            return self.failed(f"failed: {result.result or ' '.join(result.errors or ())}")
        return None

    def on_event(self, data: object) -> None:
        output = convert({"event": data}, events.Output)
        match output and output.event:
            case events.System(subtype="init", session_id=session_id):
                self.began(session_id)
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
            self.is_ending = False
            self._streaming[agent] = event.message.id
            self._count(event.message.id, event.message.usage)
        elif agent in self._streaming:
            self._count(self._streaming[agent], event.usage)

    def _on_assistant(self, event: events.Assistant) -> None:
        blocks = event.message.blocks
        self._count(event.message.id, event.message.usage)
        if event.parent_tool_use_id is None:
            text = " ".join(block.text for block in blocks)
            self._api_error = (event.error, text) if event.error else None
        for block in blocks:
            if block.name == ANSWER_TOOL:
                self.is_ending = True
                self.log_answer(block.input)
            elif block.name:
                subject = next((v for v in block.input.values() if isinstance(v, str)), "")
                self.log(f"> {block.name} {one_line(subject, 400)}")
            else:
                self.log(block.text)

    def _on_tool_results(self, message: events.Message) -> None:
        for block in message.blocks:
            content = block.content or ""
            text = content if isinstance(content, str) else "\n".join(b.text for b in content)
            self.log_output(text)

    def _on_result(self, result: events.Result) -> None:
        self._result, self.is_ending = result, True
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
        """Several events repeat a response's usage, as it grows. Only the growth is new."""
        if tokens is None:
            return
        seen = self._responses.setdefault(response_id, Counter())
        now = Counter(
            fresh=(tokens.input_tokens or 0) + (tokens.cache_creation_input_tokens or 0),
            cached=tokens.cache_read_input_tokens or 0,
            output=tokens.output_tokens or 0,
        )
        self._streamed += now - seen
        seen |= now


def _by_price(tokens: Counter[str]) -> dict[str, int]:
    return {kind: tokens[kind] for kind in ("fresh", "cached", "output")}
