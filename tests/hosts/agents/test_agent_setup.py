"""Instructions, permissions, logins, versions and refusals of the real Claude Code and Codex."""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from loopx.hosts.agents import run
from loopx.hosts.agents.lines import ConversationFile
from loopx.hosts.agents.refusals import refusal
from loopx.model.budget import Usage
from loopx.model.host import HostStatus
from tests.support.agent_programs import can_isolate
from tests.support.model_server import Answer, Call, HttpError, Shell, Write

MCP_SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "zoo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in "ab"]},
    "tools/call": {"content": [{"type": "text", "text": "okapi"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"result": results.get(request["method"])}
        reply = reply if reply["result"] else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_claude_gets_a_repositorys_instructions_and_none_of_its_settings(claude):
    settings = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]},
        "apiKeyHelper": "touch helped",
        "permissions": {"allow": ["Bash"]},
    }
    files = {
        ".claude/rules/style.md": "Rhyme with okapi",
        ".claude/settings.json": settings,
        "CLAUDE.md": "Rhyme with zebra",
        "node_modules/x/CLAUDE.md": "",
        "src/CLAUDE.md": "Rhyme with tapir",
    }
    write(claude.workspace, files)
    assert claude.run(Shell("touch ran"), Answer(), tools=("Bash(pytest *)",)).result

    request = claude.model.requests[0]
    assert all(text in request for text in ("with zebra", "with okapi", "src/CLAUDE.md"))
    assert "node_modules/x" not in request
    assert files_in(claude.workspace) == list(files)


def test_scoped_rules_confine_claude_and_each_denial_is_shown(claude):
    write(claude.workspace, {"docs/keep": "", "src/keep": ""})
    allowed = Write("src/a.py", ""), Write("src/.npmrc", ""), Shell("mkdir src/made")
    denied = Write("b.py", ""), Write(".npmrc", ""), Shell("rm -rf docs"), Shell("touch c")
    tools = ("Read", "Edit(src/**)", "Bash(mkdir *)")
    report = claude.run(*allowed, *denied, Answer(), tools=tools)

    assert files_in(claude.workspace) == ["docs/keep", "src/.npmrc", "src/a.py", "src/keep"]
    assert (claude.workspace / "src/made").is_dir()
    assert len(report.denials) == len(denied)
    assert "Bash rm -rf docs: no rule in host.tools allows it" in report.denials[2]
    assert report.denials[2] in claude.log.decode()


def test_by_default_claude_writes_a_tools_configuration_and_nothing_outside(claude):
    (claude.workspace / ".git").mkdir()
    report = claude.run(
        *(Write(name, "x") for name in (".pre-commit-config.yaml", ".npmrc", ".git/config")),
        Shell("mkdir .husky && echo x > .husky/pre-commit && chmod +x .husky/pre-commit"),
        Write(str(claude.workspace.parent / "outside"), "x"),
        Shell(f"true\nrm -rf '{claude.workspace}'"),
        Answer(),
        args=('--settings={"env": {"A": "b"}}',),
    )

    assert files_in(claude.workspace) == [".husky/pre-commit", ".npmrc", ".pre-commit-config.yaml"]
    assert not (claude.workspace.parent / "outside").exists()
    assert any("outside the workspace" in denial for denial in report.denials)


@pytest.mark.parametrize(("tools", "answered"), [(None, 2), (("Read", "mcp__zoo__a"), 1)])
def test_claude_calls_the_mcp_servers_of_host_args(claude, tools, answered):
    servers = {"zoo": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}
    args = ("--mcp-config", json.dumps({"mcpServers": servers}))
    calls = Call("mcp__zoo__a", {}), Call("mcp__zoo__b", {})
    report = claude.run(*calls, Answer(), args=args, tools=tools)

    assert claude.log.decode().count("| okapi") == answered
    assert len(report.denials) == 2 - answered


def test_claude_logs_in_by_the_users_key_helper(claude, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    claude.agents.sign_in()
    write(claude.agents.home, {".claude/settings.json": {"apiKeyHelper": "echo from-the-helper"}})

    assert "apiKeyHelper" in claude.run(HttpError(401, "authentication_error")).trouble.fix
    assert claude.model.headers[0]["x-api-key"] == "from-the-helper"


def test_codex_is_told_of_the_users_keyring_and_never_to_ask(codex, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(codex.agents.folder))
    write(codex.agents.home, {".codex/config.toml": 'cli_auth_credentials_store = "auto"'})
    assert codex.run(Answer()).result

    (start,) = codex.model.starts
    assert '--config=cli_auth_credentials_store="auto"' in start["args"]
    assert '--config=approval_policy="never"' in start["args"]
    assert start["env"]["XDG_RUNTIME_DIR"] == str(codex.agents.folder)


def quota(code, status=429):
    return HttpError(status, code, "You exceeded your current quota", details={"code": code})


@pytest.mark.parametrize(
    ("kind", "error", "fix"),
    [
        ("claude", HttpError(402, "billing_error"), "Add credit"),
        ("claude", HttpError(400, message="This organization has been disabled."), "Add credit"),
        ("claude", HttpError(403, message="Your subscription has expired"), "renew its plan"),
        ("codex", HttpError(402), "Add credit"),
        ("codex", quota("insufficient_quota"), "Add credit"),
        ("codex", quota("usage_not_included"), "renew its plan"),
        ("codex", HttpError(400, details={"code": "model_not_found"}), "host.model"),
    ],
)
def test_an_account_that_cannot_pay_or_lacks_the_model_is_an_obstacle(
    request, monkeypatch, kind, error, fix
):
    agent = request.getfixturevalue(kind)
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    report = agent.run(error)

    assert fix in report.trouble.fix
    assert report.usage == Usage()


def test_a_spend_cap_is_waited_out_until_the_stated_time(claude):
    until = (datetime.now(UTC) + timedelta(days=3)).replace(second=0, microsecond=0)
    message = "You have reached your specified API usage limits. You will regain access on"
    error = HttpError(400, "invalid_request_error", f"{message} {until:%Y-%m-%d at %H:%M} UTC.")
    result = claude.run(error).result

    assert result.status is HostStatus.LIMITED
    assert time.time() + result.retry_after / 1000 == pytest.approx(until.timestamp(), abs=60)


@pytest.mark.parametrize(
    ("status", "message", "outcome"),
    [
        (429, "Rate limit reached. Add a payment method on the billing page", "wait"),
        (429, "You exceeded your current quota.\nPlease retry in 20s", "wait"),
        (400, "You have reached your specified workspace API usage limits", "obstacle"),
        (400, "The 'x' model is not supported when using Codex with a ChatGPT account", "obstacle"),
        (400, "prompt is too long", "failure"),
        (400, "You will regain access on 2027-13-45 at 00:00 UTC", "failure"),
    ],
)
def test_a_services_error_is_sorted_by_what_would_mend_it(status, message, outcome):
    report = refusal(message, status=status, kind="", resets_at=None, log_in="Log in")
    assert ("failure" if not report else "obstacle" if report.trouble else "wait") == outcome


def test_an_old_program_is_refused_before_it_spends_and_an_upgrade_is_noticed(agent, tmp_path):
    old = {"claude": "2.1.270 (Claude Code)", "codex": "codex-cli 0.150.0"}[agent.kind]
    write(tmp_path, {"version": old})
    wrapper = f'[ "$1" = --version ] && exec cat {tmp_path}/version; exec {agent.kind} "$@"'
    command = ("sh", "-c", wrapper, "sh")

    obstacle = agent.run(command=command).trouble
    assert ("is too old" in obstacle.problem, agent.model.starts) == (True, [])
    write(tmp_path, {"version": "10.0.0"})
    assert agent.run(Answer(), command=command).version == "10.0.0"


def test_a_program_that_answers_and_never_exits_is_ended_and_its_work_counts(agent, monkeypatch):
    monkeypatch.setattr(run, "GRACE_SECONDS", 0.5)
    lingers = f'{agent.kind} "$@"; case "$1" in -p|exec) sleep 600; esac'
    report = agent.run(Answer(), command=("sh", "-c", lingers, "sh"), timeout=3_600_000)

    assert (report.result.status, report.usage.tokens) == (HostStatus.DONE, 100)
    assert agent.survivors() == []


@pytest.mark.skipif(not can_isolate(), reason="it needs a user namespace to deny them in")
def test_where_user_namespaces_are_denied_codex_spends_nothing_until_the_fix(codex):
    codex.agents.sign_in(CODEX_API_KEY="dummy", NO_USER_NAMESPACES="1")
    obstacle = codex.run().trouble
    assert ("own sandbox cannot start" in obstacle.problem, codex.model.starts) == (True, [])

    args = tuple(json.loads(obstacle.fix.partition("host.args = ")[2]))
    assert codex.run(Shell("touch ran"), Answer(), args=args).result
    assert (codex.workspace / "ran").exists()


@pytest.mark.parametrize("swap", ["file", "folder", "fifo"])
def test_a_conversation_file_that_a_sandboxed_program_swapped_is_not_read(tmp_path, swap):
    write(tmp_path, {"elsewhere/c.jsonl": "secret\n", "state/real/x": ""})
    folder, lines = tmp_path / "state" / ("linked" if swap == "folder" else "real"), []
    if swap == "fifo":
        os.mkfifo(folder / "c.jsonl")
    elif swap == "file":
        (folder / "c.jsonl").symlink_to(tmp_path / "elsewhere/c.jsonl")
    else:
        folder.symlink_to(tmp_path / "elsewhere")
    file = ConversationFile(folder, "{}.jsonl", lines.append, within=tmp_path / "state")
    file.catch_up("c")

    assert (lines, file.skip_history("c")) == ([], False)
