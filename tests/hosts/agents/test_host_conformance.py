"""What every kind of host promises."""

import pytest

from loopx.model.budget import Allowance
from loopx.model.host import HostStatus, ProposedTodo
from loopx.model.process import StopReason
from tests.support.model_server import Answer, Hang, HttpError, Shell


def test_done_comes_with_its_edits_usage_and_version(host):
    assert host.check() is None
    report = host.run(Shell("echo mended > parser.txt"), Answer("done", "Mended it ✓"))

    assert (report.result.status, report.result.summary) == (HostStatus.DONE, "Mended it ✓")
    assert (host.workspace / "parser.txt").read_text() == "mended\n"
    assert report.usage.tokens == 200
    assert report.result.usage == report.usage
    assert report.version


def test_progress_can_propose_todos(host):
    todos = [
        {"text": "Port the lexer", "priority": "P1", "id": "lexer", "after": []},
        {"text": "Ship", "priority": None, "after": ["lexer"]},
    ]
    result = host.run(Answer("progress", "Planned", todos=todos)).result

    assert result.status is HostStatus.PROGRESS
    assert result.todos == (
        ProposedTodo("Port the lexer", 1, "lexer", ()),
        ProposedTodo("Ship", after=("lexer",)),
    )


def test_a_reviewer_gives_a_verdict(host):
    result = host.run(Answer(summary="No test", verdict="reject"), action="review").result
    assert (result.verdict, result.summary) == ("reject", "No test")


@pytest.mark.parametrize("host", ["command", "python", "acp"], indirect=True)
@pytest.mark.parametrize(("action", "kept"), [("inbox_reply", 5000), ("run_now", 2000)])
def test_a_reply_may_be_longer_than_a_summary(host, action, kept):
    assert len(host.run(Answer(summary="x" * 5000), action=action).result.summary) == kept


def test_a_host_can_ask_a_person(host):
    result = host.run(Answer("ask", "Stuck", question="Which grammar?")).result
    assert (result.status, result.question) == (HostStatus.ASK, "Which grammar?")


def test_a_host_can_ask_to_wait(host):
    result = host.run(Answer("wait", "CI is running", retry_after="90s")).result
    assert (result.status, result.retry_after) == (HostStatus.WAIT, 90_000)


def test_a_failure_says_why_and_is_charged(host):
    report = host.run(Shell("true"), HttpError(400, "invalid_request_error", "the roof fell in"))

    assert report.result is None
    assert "the roof fell in" in report.failure
    assert report.usage.tokens == 100


def test_a_hang_times_out_and_leaves_no_process(host):
    report = host.run(Hang(), timeout=1000)

    assert report.result is None
    assert "timed out after 1s" in report.failure
    assert host.survivors() == []


def test_a_host_past_its_allowance_is_stopped_and_charged_what_it_used(host):
    report = host.run(Shell("true"), Shell("true"), Hang(), allowance=Allowance(tokens=190))

    assert (report.stopped, report.result) == (True, None)
    assert host.runner.stop_reason is StopReason.OVER_ALLOWANCE
    assert report.usage.tokens == 200


def test_a_cancelled_host_stops_and_leaves_no_process(host):
    def cancel(usage):
        if usage.tokens == 100:
            host.runner.stop(StopReason.CANCELLED)

    report = host.run(Shell("true"), Hang(), on_usage=cancel)

    assert (report.stopped, report.result, report.usage.tokens) == (True, None, 100)
    assert host.survivors() == []


@pytest.mark.parametrize("host", ["command", "claude", "codex", "acp"], indirect=True)
def test_a_background_process_ends_with_the_turn(host):
    start = "nohup sh -c 'touch up; exec sleep 600' >/dev/null 2>&1 &"
    report = host.run(Shell(f"{start} until [ -e up ]; do sleep 0.05; done"), Answer())

    assert report.result.status is HostStatus.DONE
    assert (host.workspace / "up").exists()
    assert host.survivors() == []
