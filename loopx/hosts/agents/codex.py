"""The `codex` host: one `codex exec` for each turn.

Its output gives usage only at the end, and errors only as prose. Its conversation file gives both
as data, as they happen.
"""

import json
import time
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from loopx.hosts.agents import codex_events as events
from loopx.hosts.agents.answer import answer_schema
from loopx.hosts.agents.lines import ConversationFile, convert, parse_json
from loopx.hosts.agents.program import (
    addresses_in,
    check_program,
    home_of,
    identity_of,
    programs_of,
    with_arguments,
    worker_variables,
)
from loopx.hosts.agents.refusals import limited, obstructed, refusal
from loopx.hosts.agents.run import PromptRun, beyond, cost
from loopx.hosts.base import HostCall, Needs
from loopx.integrations.meter.prices import Tokens
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.spec import HostSpec
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.process.environment import redact
from loopx.process.scratch import private_folder

SERVICE = ("api.openai.com:443", "chatgpt.com:443", "auth.openai.com:443")
VARIABLES = ("OPENAI_", "CODEX_", "AZURE_OPENAI_")
SETTINGS = (
    'approval_policy="never"',
    # A login shell resets PATH, and with it the project's virtual environment.
    "allow_login_shell=false",
    # Sub-agents spend in conversations of their own, where LoopX would miss it.
    "agents.enabled=false",
    "features.unbounded_connection_retries=false",
)
OWN_SANDBOX = 'sandbox_mode="workspace-write"'
"""A setting, so that `--sandbox` in host.args can override it."""
IN_LOOPXS_SANDBOX = (
    'sandbox_mode="danger-full-access"',  # Its own cannot start there.
    "analytics.enabled=false",
    "features.plugins=false",
)
REPLACES_OWN_SANDBOX = (
    "danger-full-access",
    "--dangerously-bypass-approvals",
    "--yolo",
    "landlock",
)
LOGIN_STORE = "cli_auth_credentials_store"
KEYRING_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
DEFAULT_TOOLS = ("shell",)
TOOL_SETTINGS = {
    "shell": ("features.shell_tool", "false", "true"),
    "network": ("sandbox_workspace_write.network_access", "false", "true"),
    "web_search": ("web_search", '"disabled"', '"live"'),
}
"""For each tool: its setting, and the values for off and on."""

STATUSES = {"unauthorized": 401, "usage_limit_exceeded": 429, "rate_limit_exceeded": 429}
"""The HTTP status that a kind of error stands for, when it comes with none."""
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
_has_own_sandbox: set[object] = set()


class CodexHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        for tool in spec.tools or ():
            if tool not in TOOL_SETTINGS:
                fix = f"In host.tools, choose from {', '.join(TOOL_SETTINGS)}"
                return Obstacle(f'Codex has no tool "{one_line(tool)}"', fix)
        return check_program(spec.command or ("codex",), env, CodexRun.how_to_install)

    def needs(self, spec: HostSpec, env: Mapping[str, str]) -> Needs:
        env = worker_variables(*VARIABLES) | dict(env)
        return Needs(
            programs=programs_of(spec.command or ("codex",)),
            logins={"codex/auth.json": _home(env) / "auth.json"},
            network=(*SERVICE, *addresses_in(env)),
            keys=("OPENAI_API_KEY",),
        )

    def run(self, call: HostCall) -> HostReport:
        env = worker_variables(*VARIABLES, metered=call.metered) | dict(call.env)
        if call.state_folder:
            env["CODEX_HOME"] = str(call.state_folder / "codex")
        elif _login_store(call):
            env = worker_variables(*KEYRING_VARIABLES) | env
        return CodexRun.take_turn(call, env)


def _home(env: Mapping[str, str]) -> Path:
    return home_of("CODEX_HOME", ".codex", env)


def _users_config(call: HostCall) -> dict[str, object]:
    with suppress(OSError, ValueError):
        home = _home(worker_variables("CODEX_HOME") | dict(call.env))
        return tomllib.loads((home / "config.toml").read_text())
    return {}


def _login_store(call: HostCall) -> str | None:
    """Find whether the user's login may be in a keyring, which Codex must be told of."""
    store = _users_config(call).get(LOGIN_STORE)
    return str(store) if store in ("keyring", "auto") and not call.metered else None


class CodexRun(PromptRun):
    name = "Codex"
    minimum_version = "0.169.0"
    how_to_install = "Install Codex on the worker's PATH, or name it in host.command"
    how_to_answer = "End the turn with your result as the final message, in the given JSON schema."

    def __init__(self, call: HostCall, env: Mapping[str, str]) -> None:
        super().__init__(call, env)
        self.program = call.spec.command or ("codex",)
        self.file = ConversationFile(
            call.workspace / _home(env),
            "sessions/*/*/*/rollout-*{}.jsonl",
            self._on_record,
            within=call.state_folder,
        )
        self._model = call.spec.model
        self._recorded = Usage()
        self._running_total = events.Tokens()
        self._printed_error: events.Error | None = None
        self._recorded_error: events.Error | None = None
        self._resets_at: float | None = None

    def find_obstacle(self) -> HostReport | None:
        return super().find_obstacle() or self._unpriced() or self._without_own_sandbox()

    def start(self) -> HostReport:
        spec = self.call.spec
        with private_folder(outside=self.call.workspace) as folder:
            schema = Path(folder, "schema.json")
            schema.write_text(json.dumps(answer_schema(self.call.request, strict=True)))
            return self.execute(
                *("exec", "--json", "--ignore-user-config", "--ignore-rules"),
                *("--skip-git-repo-check", f"--output-schema={schema}"),
                *(f"--config={setting}" for setting in self._settings()),
                *([f"--model={spec.model}"] if spec.model else ()),
                *spec.args,
                *(("resume", self.resumed.id) if self.resumed else ()),
                "-",
            )

    def _settings(self) -> Iterator[str]:
        call = self.call
        yield from SETTINGS
        yield from IN_LOOPXS_SANDBOX if call.sandboxed else [OWN_SANDBOX]
        tools = DEFAULT_TOOLS if call.spec.tools is None else call.spec.tools
        for tool, (setting, off, on) in TOOL_SETTINGS.items():
            yield f"{setting}={on if tool in tools else off}"
        if call.metered:
            url = json.dumps(call.env["OPENAI_BASE_URL"])
            yield f'model_providers.loopx={{name="LoopX",base_url={url},env_key="OPENAI_API_KEY"}}'
            yield 'model_provider="loopx"'
        if (store := _login_store(call)) and not call.sandboxed:
            yield f'{LOGIN_STORE}="{store}"'

    def _without_own_sandbox(self) -> HostReport | None:
        """Try Codex's sandbox. Where it cannot start, the model is paid, and can do nothing."""
        call, key = self.call, identity_of(self.program, self.env)
        is_replaced = any(word in arg for arg in call.spec.args for word in REPLACES_OWN_SANDBOX)
        if call.sandboxed or is_replaced or key in _has_own_sandbox:
            return None
        command = with_arguments(self.program, "sandbox", f"--config={OWN_SANDBOX}", "--", "true")
        tried = call.runner.run(command, cwd=call.workspace, env=self.env, timeout=20 * SECOND)
        if tried.ok:
            _has_own_sandbox.add(key)
        causes = [
            line for line in tried.output.splitlines() if "bwrap" in line or "namespace" in line
        ]
        if tried.ok or not causes:
            return None  # Any other failure of the program shows in the turn, with its own cause.
        return obstructed(
            f"Codex's own sandbox cannot start on this worker: {causes[-1]}",
            "Allow user namespaces. Or, in a container that is sandbox enough, set"
            ' host.args = ["--sandbox", "danger-full-access"]',
        )

    def _unpriced(self) -> HostReport | None:
        call, model = self.call, self._model
        needs_a_price = call.allowance.micros is not None and not (call.metered or call.spec.prices)
        if not (needs_a_price and model) or cost(Tokens(), None, model) is not None:
            return None
        return obstructed(
            f'The turn has a money limit, but the price of the model "{model}" is not known',
            "Give host.prices, with the `input` and `output` price of a million tokens",
        )

    def usage(self) -> Usage:
        if self._recorded.tokens or not self._running_total.input_tokens:
            return self._recorded
        return beyond(self._priced(self._running_total), self.earlier_total)

    def error_report(self) -> HostReport | None:
        error = self._recorded_error or self._printed_error
        if error is None:
            return self._unpriced()
        message = f"{self.name}: {error.message}"
        status = 401 if error.message.startswith(MISSING_KEY) else error.http_status
        if report := refusal(
            message,
            status=status or STATUSES.get(error.kind),
            kind=error.kind,
            resets_at=self._resets_at,
            log_in=self._how_to_log_in(),
        ):
            return report
        if (error.kind in OUTAGES and not status) or error.message.startswith(DROPPED_CONNECTION):
            return limited(message)
        return self.failed(f"failed: {error.message}")

    def _how_to_log_in(self) -> str:
        if self.call.sandboxed and _login_store(self.call):
            return f'A sandbox cannot reach the keyring. Set {LOGIN_STORE} = "file". {LOG_IN}'
        if "model_provider" in _users_config(self.call):
            return (
                f"{LOG_IN}. The provider in config.toml is not used: give it with -c in host.args"
            )
        return LOG_IN

    def on_event(self, data: dict[str, object]) -> None:
        match convert(data, events.Event):
            case events.Event(type="thread.started", thread_id=thread_id):
                self.began(thread_id)
            case events.Event(type="item.started", item=events.Item(command=command)) if command:
                self.log(f"> {one_line(redact(command), 400)}")
            case events.Event(type="item.completed", item=events.Item() as item):
                self._on_item(item)
            case events.Event(type="turn.completed", usage=events.Tokens() as tokens):
                self._running_total = tokens
                self.expect_exit()
            case events.Event(type="turn.failed", error=error):
                self._printed_error = error
                self.expect_exit()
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
            before, new = self._recorded, self._priced(payload.usage)
            self._recorded = Usage(before.tokens + new.tokens, before.micros + new.micros)
        elif model := payload.to_model or (record.type == "turn_context" and payload.model):
            self._model = model
            if self._unpriced():
                self.exit_by = time.monotonic()
        elif record.type == "response_item":
            self.is_ending = payload.role == "assistant"
        elif payload.type == "token_count" and payload.rate_limits:
            self._resets_at = payload.rate_limits.resets_at
        elif payload.type == "task_complete":
            self._recorded_error = payload.error

    def _priced(self, tokens: events.Tokens) -> Usage:
        """Price a response by the model that gave it.

        `host.prices` are those of `host.model`. With no such model, Codex's default may have
        changed since they were written, so they can raise the list price, and never lower it.
        """
        spec, model = self.call.spec, self._model
        cached, written = tokens.cached_input_tokens, tokens.cache_write_input_tokens
        fresh = max(0, tokens.input_tokens - cached - written)
        counts = Tokens(fresh, cached, written, output=tokens.output_tokens)
        micros = (spec.prices and cost(counts, spec.prices)) or 0
        if model and not self.call.metered and not (spec.prices and model == spec.model):
            micros = max(micros, cost(counts, None, model) or 0)
        return Usage(sum(counts), micros)
