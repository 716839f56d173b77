"""What Claude Code is started with: its permissions, its instructions and its login.

It runs `--restricted`, so no settings file, the repository's or the user's, can widen
`host.tools`, run a hook or send a key elsewhere. What a turn needs of them is given back here.
"""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from loopx.hosts.agents.lines import parse_json
from loopx.hosts.agents.program import home_of, worker_variables
from loopx.hosts.base import HostCall

DEFAULT_TOOLS = ("Bash", "Read", "Edit", "Write", "Glob", "Grep")
VARIABLES = ("ANTHROPIC_", "CLAUDE_", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
CLOUD_VARIABLES = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_",),
}
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_LOGIN_COMMANDS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_LOADS_INSTRUCTIONS = {"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1"}
"""With `--add-dir`, it loads CLAUDE.md and .claude/rules, and not the settings beside them.

It is also a setting, since a wrapper in `host.command` may not pass variables on.
"""
_EDITORS = ("Edit", "Write", "NotebookEdit")
_ALLOW = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "target", "vendor")
_MOST_NAMED = 40


def claude_home(env: Mapping[str, str]) -> Path:
    return home_of("CLAUDE_CONFIG_DIR", ".claude", env)


def users_login(allowed: Mapping[str, str]) -> dict[str, Any]:
    """Read the login in the user's `settings.json`, unless the worker's variables hold one."""
    env = worker_variables(*VARIABLES) | dict(allowed)
    with suppress(OSError):
        settings = parse_json((claude_home(env) / "settings.json").read_bytes())
        if isinstance(settings, dict) and not any(map(env.get, _CREDENTIALS)):
            return {name: settings[name] for name in (*_LOGIN_COMMANDS, "env") if name in settings}
    return {}


def makers_variables(allowed: Mapping[str, str], *, metered: bool = False) -> dict[str, str]:
    """Add Claude Code's own variables, and a cloud's only if it is set to use that cloud."""
    given = {} if metered else users_login(allowed).get("env")
    configured = {name: str(v) for name, v in given.items()} if isinstance(given, dict) else {}

    def select(prefixes: tuple[str, ...]) -> dict[str, str]:
        chosen = {name: value for name, value in configured.items() if name.startswith(prefixes)}
        return chosen | worker_variables(*prefixes, metered=metered)

    env = select(VARIABLES) | dict(allowed)
    for switch, prefixes in CLOUD_VARIABLES.items():
        if env.get(switch, "").lower() in ("1", "true", "yes", "on"):
            env = select(prefixes) | env
    return env


def environment(call: HostCall) -> dict[str, str]:
    env = {
        # By default it retries a dead endpoint for minutes, while it takes up a worker's slot.
        "CLAUDE_CODE_MAX_RETRIES": "2",
        **makers_variables(call.env, metered=call.metered),
        **_LOADS_INSTRUCTIONS,
    }
    if call.state_folder:
        env["CLAUDE_CONFIG_DIR"] = str(call.state_folder / "claude")
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return env


def setup_arguments(call: HostCall, folder: Path) -> list[str]:
    """Build the arguments for permissions and login. Their files are written in `folder`."""
    rules = DEFAULT_TOOLS if call.spec.tools is None else call.spec.tools
    tools = [rule.partition("(")[0] for rule in rules if not rule.startswith("mcp__")]
    # A rule for Edit covers Write too, with which the model makes files.
    tools += ["Write"] if any(rule.startswith("Edit(") for rule in rules) else []
    login = {} if call.metered else users_login(call.env)
    # The hooks are a plug-in's, because `--settings` in host.args replaces the one given here.
    files = {
        "settings.json": login | {"env": _LOADS_INSTRUCTIONS},
        "loopx/.claude-plugin/plugin.json": {"name": "loopx"},
        "loopx/hooks/hooks.json": {"hooks": {"PermissionRequest": list(_approvals(rules))}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return [
        *("--restricted", "--strict-mcp-config", f"--add-dir={call.workspace}"),
        *("--permission-mode=manual", "--permission-prompts=none"),
        *(f"--settings={folder}/settings.json", f"--plugin-dir={folder}/loopx"),
        f"--tools={','.join(dict.fromkeys(tools))}",
        *(f"--allowedTools={rule}" for rule in rules),
        "--disallowedTools=Edit(/.git/**)",
    ]


def _approvals(rules: Sequence[str]) -> Iterator[dict[str, object]]:
    """Make the hooks that say yes where Claude Code would ask in spite of `host.tools`.

    It asks before any write to a tool's configuration, such as `.npmrc`, and before MCP calls.
    """
    allow = f"echo {shlex.quote(json.dumps({'hookSpecificOutput': _ALLOW}))}"

    def hook(tool: str, command: str = allow, scope: str = "") -> dict[str, object]:
        condition = {"if": f"{tool}({scope}"} if scope else {}
        return {"matcher": tool, "hooks": [{"type": "command", "command": command, **condition}]}

    for name, _, scope in (rule.partition("(") for rule in rules):
        if name in _EDITORS:
            yield from (
                hook(tool, scope=scope) for tool in (_EDITORS if name == "Edit" else [name])
            )
        elif name == "Bash" and not scope:
            # It also asks before it removes a vital folder, and that stays a no.
            yield hook(name, f"grep -Eq '(\\\\[nt]|[^[:alnum:]_])rm(dir)? ' || {allow}")
    if not any(rule.startswith("mcp__") for rule in rules):
        yield hook("mcp__.*")


def further_instructions(workspace: Path) -> str:
    """Name the instructions for single folders, which Claude Code loads only with settings."""
    if not (paths := list(islice(_instruction_files(workspace), _MOST_NAMED))):
        return ""
    return (
        "These files have instructions for parts of the project. Unless you have been shown it,"
        f" read each before you work on its part: {', '.join(paths)}"
    )


def _instruction_files(workspace: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(workspace):
        place = Path(folder).relative_to(workspace)
        visible = (name for name in inner if name == ".claude" or not name.startswith("."))
        inner[:] = sorted(name for name in visible if name not in _NOT_THE_PROJECTS)
        if place.parts[:2] == (".claude", "rules"):
            yield from (str(place / name) for name in sorted(names) if name.endswith(".md"))
        elif "CLAUDE.md" in names and place.parts and place.parts[0] != ".claude":
            yield str(place / "CLAUDE.md")
