"""What Claude Code and Codex can do in a turn, and how they are set up."""

import json
import os
import re
import shlex
import subprocess
import sys
import tracemalloc

import pytest

from loopx.hosts.agents.lines import LONGEST_LINE, Lines
from loopx.model.host import HostStatus
from tests.support.agent_programs import can_isolate
from tests.support.model_server import Answer, Say, Shell, Write


def git(*words, cwd):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *words], cwd=cwd, check=True, capture_output=True)


@pytest.mark.parametrize("in_a_worktree", [False, True])
def test_by_default_an_agent_edits_files_and_runs_the_projects_tests(
    agent, tmp_path, monkeypatch, in_a_worktree
):
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(":", f":{sys.prefix}/bin:", 1))
    if in_a_worktree:
        git("init", "repo", cwd=tmp_path)
        git("commit", "--allow-empty", "-m", "Start", cwd=tmp_path / "repo")
        git("worktree", "add", "-b", "goal", str(agent.workspace), cwd=tmp_path / "repo")
    check = "python -c 'import app, sys; print(app.ANSWER, sys.prefix)' > checked"
    report = agent.run(
        Write("app.py", "ANSWER = 42\n"),
        Shell(f"{check}; git status --short"),
        Answer("done", "Found the answer"),
    )

    assert (agent.workspace / "checked").read_text() == f"42 {sys.prefix}\n"
    assert re.fullmatch(r"\d+\.\d+\.\d+", report.version)
    assert "Objective: mend the parser" in agent.model.requests[0]
    assert '"verdict"' not in agent.model.requests[0]
    log = agent.log.decode()
    assert ("?? app.py" in log) == in_a_worktree
    assert "done: Found the answer" in log
    assert '{"' not in log


def test_the_program_under_test_can_reach_only_loopback(agent):
    seen = []

    def look():
        seen.append(os.readlink(f"/proc/{agent.model.starts[0]['pid']}/ns/net"))
        return Answer()

    assert agent.run(look if can_isolate() else Answer()).result
    assert all(namespace != os.readlink("/proc/self/ns/net") for namespace in seen)
    assert len(seen) == can_isolate()


@pytest.mark.parametrize("text", ["All done!", "{}", '{"status": "finished"}'])
def test_ending_without_a_valid_result_is_a_failure(agent, text):
    report = agent.run(Say(text), Say(text))

    assert report.result is None
    assert "gave no readable result" in report.failure
    assert report.usage.tokens >= 100


def test_a_model_cannot_claim_a_limit_or_state_its_own_usage(codex):
    report = codex.run(Say(json.dumps({"status": "limited", "usage": {"tokens": 1}})))
    assert (report.result.status, report.result.usage.tokens) == (HostStatus.WAIT, 100)


def test_the_model_tools_and_arguments_can_be_set(agent):
    args = {
        "claude": ("--append-system-prompt", "Rhyme $HOME"),
        "codex": ("--sandbox", "read-only", "-c", 'developer_instructions="Rhyme $HOME"'),
    }
    report = agent.run(
        Shell("touch ran"),
        Answer(),
        model="my-model",
        tools=("Read",) if agent.kind == "claude" else (),
        args=args[agent.kind],
        command=shlex.quote(str(agent.agents.folder / "bin" / agent.kind)),
    )

    assert report.result
    request = json.loads(agent.model.requests[0])
    assert request["model"] == "my-model"
    assert "Rhyme $HOME" in agent.model.requests[0]
    assert not {"Bash", "exec_command"} & {tool.get("name") for tool in request["tools"]}
    assert not (agent.workspace / "ran").exists()


def test_a_tool_that_codex_lacks_is_found_before_the_turn(codex):
    assert "shell, network, web_search" in codex.check(tools=("Bash",)).fix


def test_a_program_gets_only_its_own_makers_variables(agent, monkeypatch):
    names = {"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "AWS_PROFILE", "GH_TOKEN", "LOOPX_API_TOKEN"}
    for name in names:
        monkeypatch.setenv(name, "dummy")
    agent.run(Answer())
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    agent.run(Answer())

    assert [names.intersection(start["env"]) for start in agent.model.starts] == {
        "claude": [{"ANTHROPIC_API_KEY"}, {"ANTHROPIC_API_KEY", "AWS_PROFILE"}],
        "codex": [{"OPENAI_API_KEY"}, {"OPENAI_API_KEY"}],
    }[agent.kind]


@pytest.mark.parametrize("command", ["no-such-agent --fast", ("no-such-agent",)])
def test_a_missing_program_is_an_obstacle_with_a_fix(agent, command):
    for obstacle in (agent.check(command=command), agent.run(command=command).trouble):
        assert "no-such-agent" in obstacle.problem
        assert "host.command" in obstacle.fix


def test_an_endless_line_takes_bounded_memory_and_the_next_is_read():
    seen, chunk = [], b"x" * 65536
    lines = Lines(seen.append)
    tracemalloc.start()
    for _ in range(8 * LONGEST_LINE // len(chunk)):
        lines.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    lines.feed(b"\nne")
    lines.feed(b"xt\n")

    assert seen == [b"next"]
    assert peak < 3 * LONGEST_LINE


@pytest.mark.parametrize(("tools", "can_bind"), [(None, False), (("shell", "network"), True)])
def test_codexs_commands_open_ports_only_with_the_network_tool(codex, tools, can_bind):
    bind = "import socket; socket.create_server(('127.0.0.1', 0))"
    command = f"touch ran; {shlex.join([sys.executable, '-c', bind])} && touch bound"
    codex.run(Shell(command), Answer(), tools=tools, model="my-model")

    assert (codex.workspace / "ran").exists()
    assert (codex.workspace / "bound").exists() == can_bind
    assert '"exec_command"' in codex.model.requests[0]
