"""The `codex` host: one `codex exec` for each turn.

Its output gives usage only at the end, and errors only as prose. Its conversation file gives both
as data, as they happen.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from loopx.hosts.agents import codex_events as events
from loopx.hosts.agents.answer import answer_schema
from loopx.hosts.agents.lines import ConversationFile, convert, parse_json
from loopx.hosts.agents.program import check_program, home_of, worker_variables
from loopx.hosts.agents.run import AgentRun, beyond, cost, limited, troubled
from loopx.hosts.base import HostCall
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.spec import HostSpec
from loopx.model.text import one_line
from loopx.process.scratch import private_folder

VARIABLES = ("OPENAI_", "CODEX_", "AZURE_OPENAI_")
SETTINGS = (
    # A setting, so that `--sandbox` in host.args can override it.
    'sandbox_mode="workspace-write"',
    # A login shell resets PATH, and with it the project's virtual environment.
    "allow_login_shell=false",
    # Sub-agents spend in conversations of their own, where the meter would miss it.
    "agents.enabled=false",
    "features.unbounded_connection_retries=false",
)
DEFAULT_TOOLS = ("shell",)
TOOL_SETTINGS = {
    "shell": ("features.shell_tool", "false", "true"),
    "network": ("sandbox_workspace_write.network_access", "false", "true"),
    "web_search": ("web_search", '"disabled"', '"live"'),
}
"""For each tool: its setting, and the values for off and on."""

LIMITS = ("usage_limit_exceeded", "rate_limit_exceeded")
OUTAGES = (
    "server_overloaded",
    "internal_server_error",
    "http_connection_failed",
    "response_stream_connection_failed",
    "response_stream_disconnected",
    "response_too_many_failed_attempts",
)
# Codex files these two under the kind "other". They open its own message, before any quoted text.
DROPPED_CONNECTION = "stream disconnected before completion"
MISSING_KEY = "Missing environment variable"

LOG_IN = "Run `codex login` as the worker's user, or start the worker with CODEX_API_KEY set"
NO_PRICES = Obstacle(
    "The turn has a money limit, but Codex reports only tokens",
    "Give host.prices, with the `input` and `output` price of a million tokens",
)


class CodexHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        for tool in spec.tools or ():
            if tool not in TOOL_SETTINGS:
                fix = f"In host.tools, choose from {', '.join(TOOL_SETTINGS)}"
                return Obstacle(f'Codex has no tool "{one_line(tool)}"', fix)
        return check_program(spec.command or ("codex",), env, CodexRun.how_to_install)

    def run(self, call: HostCall) -> HostReport:
        if call.allowance.micros is not None and call.spec.prices is None:
            return HostReport(trouble=NO_PRICES, conversation=call.conversation)
        env = worker_variables(*VARIABLES) | dict(call.env)
        run = CodexRun(call, env)
        run.resume(call.conversation)
        report = run.start()
        return CodexRun(call, env).start() if run.could_not_resume(report) else report


class CodexRun(AgentRun):
    name = "Codex"
    how_to_install = "Install Codex on the worker's PATH, or name it in host.command"
    how_to_answer = "End the turn with your result as the final message, in the given JSON schema."

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        super().__init__(call, env)
        home = home_of("CODEX_HOME", ".codex", env, call.workspace)
        self.file = ConversationFile(home / "sessions", "*/*/*/rollout-*{}.jsonl", self._on_record)
        self._recorded = events.Tokens()
        self._running_total = events.Tokens()
        self._printed_error: events.Error | None = None
        self._recorded_error: events.Error | None = None
        self._resets_at: float | None = None

    def start(self) -> HostReport:
        spec = self.call.spec
        tools = DEFAULT_TOOLS if spec.tools is None else spec.tools
        switches = (
            f"{setting}={on if tool in tools else off}"
            for tool, (setting, off, on) in TOOL_SETTINGS.items()
        )
        with private_folder(outside=self.call.workspace) as folder:
            schema = Path(folder, "schema.json")
            schema.write_text(json.dumps(answer_schema(self.call.request, strict=True)))
            arguments = [
                *("exec", "--json", "--ignore-user-config", "--ignore-rules"),
                *("--skip-git-repo-check", f"--output-schema={schema}"),
                *(f"--config={setting}" for setting in (*SETTINGS, *switches)),
                *([f"--model={spec.model}"] if spec.model else ()),
                *spec.args,
                *(("resume", self.resumed.id) if self.resumed else ()),
                "-",
            ]
            return self.execute(spec.command or ("codex",), arguments)

    def usage(self) -> Usage:
        recorded = self._priced(self._recorded)
        if recorded.tokens:
            return recorded
        return beyond(self._priced(self._running_total), self.earlier_total)

    def error_report(self) -> HostReport | None:
        error = self._recorded_error or self._printed_error
        if error is None:
            return None
        status, message = error.http_status, error.message
        if error.kind == "unauthorized" or status in (401, 403) or message.startswith(MISSING_KEY):
            return troubled(f"{self.name}: {message}", LOG_IN)
        if error.kind in LIMITS or status == 429:
            return limited(message, self._resets_at)
        may_pass = status is None or status == 408 or status >= 500
        if (error.kind in OUTAGES and may_pass) or message.startswith(DROPPED_CONNECTION):
            return limited(message)
        return self.failed(f"failed: {message}")

    def on_event(self, data: object) -> None:
        match convert(data, events.Event):
            case events.Event(type="thread.started", thread_id=thread_id):
                self.began(thread_id)
            case events.Event(type="item.started", item=events.Item(command=command)) if command:
                self.log(f"> {one_line(command, 400)}")
            case events.Event(type="item.completed", item=events.Item() as item):
                self._on_item(item)
            case events.Event(type="turn.completed", usage=events.Tokens() as tokens):
                self._running_total, self.is_ending = tokens, True
            case events.Event(type="turn.failed", error=error):
                self._printed_error = error
            case events.Event(type="error", message=message):
                self.log(message)

    def _on_item(self, item: events.Item) -> None:
        if item.type == "agent_message":
            self.answer = parse_json(item.text)
            if isinstance(self.answer, dict):
                self.log_answer(self.answer)
                return
        self.log(item.text or item.message)
        self.log_output(item.aggregated_output or "")
        for change in item.changes:
            self.log(f"> {change.kind} {change.path}")

    def _on_record(self, line: bytes) -> None:
        record = convert(parse_json(line), events.Record)
        if record is None:
            return
        payload = record.payload
        if record.type == "token_usage_record" and payload.usage:
            self._recorded.input_tokens += payload.usage.input_tokens
            self._recorded.cached_input_tokens += payload.usage.cached_input_tokens
            self._recorded.output_tokens += payload.usage.output_tokens
        elif record.type == "response_item":
            self.is_ending = payload.role == "assistant"
        elif payload.type == "token_count" and payload.rate_limits:
            self._resets_at = payload.rate_limits.resets_at
        elif payload.type == "task_complete":
            self._recorded_error = payload.error

    def _priced(self, tokens: events.Tokens) -> Usage:
        cached, output = tokens.cached_input_tokens, tokens.output_tokens
        fresh = max(0, tokens.input_tokens - cached)
        micros = cost(self.call.spec.prices, fresh=fresh, cached=cached, output=output)
        return Usage(tokens.input_tokens + output, micros)
