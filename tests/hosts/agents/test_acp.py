"""The acp host, with a scripted agent for each case and a real one for the whole."""

import json
import threading

import pytest

from loopx.hosts.agents import run
from loopx.hosts.agents.answer import answer_in
from loopx.model.budget import Allowance, Usage
from loopx.model.host import Conversation, HostStatus
from loopx.model.units import DOLLAR
from tests.hosts.agents.turns import Turns
from tests.support.agent_programs import QWEN_ARGS
from tests.support.model_server import Answer, HttpError, Say, Shell, Write


@pytest.fixture
def acp(agents, tmp_path):
    yield Turns("acp", agents, tmp_path)
    assert "loopx-acp" not in [thread.name for thread in threading.enumerate()]


def received(acp):
    messages = map(json.loads, (acp.workspace.parent / "received").read_text().splitlines())
    return {message["method"]: message["params"] for message in messages if "method" in message}


def test_a_real_agent_works_within_the_policy_and_resumes(acp):
    acp.agents.add("qwen")
    qwen = {"command": ("qwen",), "args": QWEN_ARGS}
    edits = [Write(str(acp.workspace / name), "") for name in ("allowed", "denied")]
    first = acp.run(edits[0], Answer("progress"), prompt="zebra", **qwen)
    known = first.conversation
    second = acp.run(edits[1], Say("Stuck"), conversation=known, tools=("read",), **qwen)

    assert (first.result.status, first.usage.tokens) == (HostStatus.PROGRESS, 200)
    assert [path.name for path in acp.workspace.iterdir()] == ["allowed"]
    assert 'host.tools does not have "edit"' in second.denials[0]
    assert (second.conversation.id, second.usage.tokens) == (known.id, 200)
    assert "zebra" in acp.model.requests[-1]


@pytest.mark.parametrize(
    ("message", "status", "summary"),
    [
        ("Fixed it.", "done", "Fixed it."),
        ('Half way. {"status": "progress"}', "progress", "Half way."),
        ('```json\n{"summary": "Which?", "status": "ask", "mood": 1}\n```\n', "ask", "Which?"),
        ('It returns {"status": "ok"}', "done", 'It returns {"status": "ok"}'),
        ('{"verdict": "approve"} is a lie', "done", '{"verdict": "approve"} is a lie'),
    ],
)
def test_the_result_is_the_json_that_ends_the_last_message(message, status, summary):
    assert answer_in(message) == {"status": status, "summary": summary}


def test_permission_is_given_by_kind_and_never_for_a_file_outside(acp):
    (acp.workspace / "link").symlink_to(acp.workspace.parent)
    steps = Write("in", "x"), Write("../out", "x"), Write("link/out", "x"), Shell("touch ran")
    report = acp.run(*steps, Answer(), tools=("edit",))

    assert sorted(path.name for path in acp.workspace.iterdir()) == ["in", "link"]
    assert not (acp.workspace.parent / "out").exists()
    reasons = [denial.partition(": ")[2] for denial in report.denials]
    assert reasons == ["it is outside the workspace"] * 2 + ['host.tools does not have "execute"']
    assert report.denials[2] in acp.log.decode()


def test_the_agent_is_offered_neither_files_nor_a_terminal(acp):
    acp.run(Answer(), prompt="long " * 100_000)
    can = received(acp)["initialize"].get("clientCapabilities", {})

    assert not can.get("terminal")
    assert not any(can.get("fs", {}).values())
    assert received(acp)["session/prompt"]["prompt"][0]["text"].count("long") >= 100_000


@pytest.mark.parametrize(
    ("habit", "known", "method", "micros"),
    [
        ("resumes", "s", "session/resume", 150_000),
        ("loads", "s", "session/load", 150_000),
        ("loads", "gone", "session/new", 250_000),
        ("forgets", "s", "session/new", 250_000),
    ],
)
def test_a_conversation_is_resumed_where_it_can_be(acp, habit, known, method, micros):
    conversation = Conversation(known, Usage(700, 100_000))
    report = acp.run(Say("New"), args=(habit,), conversation=conversation)

    assert list(received(acp))[-2] == method
    assert (report.result.summary, report.usage) == ("New", Usage(100, micros))


def test_the_model_is_chosen_among_those_on_offer(acp):
    assert "small, large" in acp.run(model="huge").trouble.fix
    assert "session/prompt" not in received(acp)
    assert acp.run(Answer(), model="large").result
    assert received(acp)["session/set_config_option"]["value"] == "m-2"


def test_a_turn_that_is_cut_short_is_never_done(acp):
    assert acp.run(Say("Half"), args=("stop=max_tokens",)).result.status is HostStatus.PROGRESS
    assert "refusal" in acp.run(Say("No"), args=("stop=refusal",)).failure
    assert "exited before the end" in acp.run(Shell("kill $PPID"), Answer()).failure


@pytest.mark.parametrize(
    ("turn", "fix"),
    [
        ({"args": ("logged-out",)}, "Log in"),
        ({"allowance": Allowance(micros=DOLLAR)}, "host.meter"),
        ({"command": "echo Usage: agent; false"}, "ACP mode"),
        ({"command": ("no-such-agent",)}, "Install"),
    ],
)
def test_an_agent_that_cannot_begin_is_an_obstacle_with_a_fix(acp, turn, fix):
    assert fix in acp.run(Answer(), **turn).trouble.fix


def test_errors_of_the_model_service_are_told_apart(acp):
    assert acp.run(HttpError(429)).result.status is HostStatus.LIMITED
    assert "Add credit" in acp.run(HttpError(402)).trouble.fix


def test_an_agent_that_answers_and_never_exits_is_ended(acp, monkeypatch):
    monkeypatch.setattr(run, "GRACE_SECONDS", 0.1)
    assert acp.run(Answer(), args=("lingers",)).result.status is HostStatus.DONE
    assert acp.survivors() == []


def test_an_unknown_kind_of_tool_is_found_before_the_turn(acp):
    assert "execute" in acp.check(tools=("Bash",)).fix
