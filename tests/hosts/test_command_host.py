import json
import resource
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from loopx.hosts.command import CommandHost
from loopx.model.budget import Allowance, Usage
from loopx.model.host import HostResult, HostStatus, ProposedTodo
from loopx.model.limits import SUMMARY_CHARS, TEXT_BYTES
from loopx.model.spec import HostSpec
from tests.hosts.support import ENV, Turn


@pytest.fixture
def turn(tmp_path):
    return Turn(tmp_path)


def run(turn, command, **spec):
    return CommandHost().run(turn.call(HostSpec(command=command, **spec)))


def writes(**result):
    return f"echo '{json.dumps(result)}' > $LOOPX_RESULT"


def script(turn, text):
    path = turn.workspace / "agent.sh"
    path.write_text(text)
    path.chmod(0o755)
    return "./agent.sh"


@pytest.mark.parametrize(("slot", "seen"), [({}, "unset"), ({"slot": 0}, "0"), ({"slot": 3}, "3")])
def test_the_host_learns_its_slot(turn, slot, seen):
    call = turn.call(HostSpec(command="echo ${LOOPX_SLOT-unset}"))
    call.request.update(slot)
    CommandHost().run(call)
    assert turn.log.decode() == f"{seen}\n"


def test_exit_zero_with_no_result_claims_done(turn):
    report = run(turn, script(turn, "#!/bin/sh\necho out; echo err >&2"))
    assert (report.result, report.version, turn.log) == (HostResult(), "agent.sh", b"out\nerr\n")


def test_the_host_is_told_its_turn(tmp_path):
    turn = Turn(tmp_path, Allowance(micros=500_000), prompt="é" * TEXT_BYTES)
    variables = "$LOOPX_GOAL_ID,${LOOPX_TODO_ID-unset},$LOOPX_TURN_KEY,$LOOPX_ACTION"
    run(turn, f'cat > prompt; cp "$LOOPX_REQUEST" request; echo {variables}')
    assert turn.log == b"g,,k,run_now\n"
    assert (tmp_path / "prompt").read_text() == turn.prompt
    request = json.loads((tmp_path / "request").read_text())
    assert (request["prompt"], request["allowance"]) == (turn.prompt, {"tokens": None, "usd": 0.5})


def test_its_files_are_private_outside_the_workspace_and_removed(turn, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(turn.workspace))
    run(turn, 'folder=$(dirname "$LOOPX_RESULT"); echo "$folder"; ls -ld "$folder"')
    folder, listing = turn.log.decode().splitlines()
    assert listing.startswith("drwx------")
    assert not Path(folder).is_relative_to(turn.workspace)
    assert not Path(folder).exists()


def test_a_result_is_read_and_a_long_summary_cut(turn):
    usage = {"tokens": 12, "usd": 0.02}
    command = writes(status="progress", summary="x" * 9000, usage=usage, todos=[{"text": "Next"}])
    report = run(turn, command)
    assert report.result.status is HostStatus.PROGRESS
    assert report.result.todos == (ProposedTodo("Next"),)
    assert len(report.result.summary) == SUMMARY_CHARS
    assert report.usage == report.result.usage == Usage(12, 20_000)


def test_a_summary_of_megabytes_loses_neither_the_turn_nor_its_usage(turn):
    result = {"summary": "x" * 5_000_000, "usage": {"usd": 1}}
    (turn.workspace / "result").write_text(json.dumps(result))
    report = run(turn, "cp result $LOOPX_RESULT")
    assert (report.result.status, report.usage) == (HostStatus.DONE, Usage(0, 1_000_000))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_may_have_a_byte_order_mark(turn, encoding):
    (turn.workspace / "result").write_text('{"summary": "é"}\r\n', encoding=encoding)
    assert run(turn, "cp result $LOOPX_RESULT").result.summary == "é"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo boom >&2; exit 1", "status 1.\nboom"),
        ("kill -9 $$", "signal 9"),
        ("echo '{' > $LOOPX_RESULT", "not JSON"),
        (": > $LOOPX_RESULT", "empty"),
        ("mkfifo $LOOPX_RESULT", "not a regular file"),
        ("mkdir $LOOPX_RESULT", "not a regular file"),
        ("ln -s /dev/zero $LOOPX_RESULT", "not a regular file"),
        ("head -c 40000000 /dev/zero > $LOOPX_RESULT", "larger than 32 MB"),
        ("yes [ | head -n 200000 > $LOOPX_RESULT", "nested too deeply"),
        (writes(status="finished"), "status"),
        (writes(usage={"tokens": -5}), "usage.tokens"),
    ],
)
def test_a_failure_gives_its_cause(turn, command, cause):
    report = run(turn, command)
    assert (report.result, report.trouble) == (None, None)
    assert cause in report.failure


@pytest.mark.parametrize(
    "command",
    [
        writes(usage={"tokens": 7}) + "; exit 1",
        writes(usage={"tokens": 7}, status="finished"),
        writes(usage={"tokens": 7, "usd": "plenty"}),
    ],
)
def test_a_failed_turn_still_reports_its_usage(turn, command):
    report = run(turn, command)
    assert report.failure
    assert report.usage == Usage(7)


def test_a_time_out_is_a_failure(turn):
    assert "timed out after 100ms" in run(turn, "sleep 300", timeout=100).failure


def test_usage_never_goes_down_and_half_a_result_is_ignored(turn):
    turn.report_usage = lambda _: (turn.workspace / "seen").touch()
    steps = [
        writes(usage={"tokens": 900}),
        "until [ -e seen ]; do sleep 0.05; done",
        "echo '{\"usa' > $LOOPX_RESULT; sleep 0.4",
        writes(usage={"tokens": 1, "usd": 1}),
    ]
    assert run(turn, "; ".join(steps)).result.usage == Usage(900, 1_000_000)


def test_a_host_past_its_allowance_is_stopped_and_its_last_word_charged(tmp_path):
    turn = Turn(tmp_path, Allowance(tokens=100))
    last_word = f"bye() {{ {writes(usage={'tokens': 180})}; exit; }}; trap bye INT"
    report = run(turn, f"{last_word}; {writes(usage={'tokens': 150})}; sleep 300")
    assert (report.stopped, report.result, report.usage) == (True, None, Usage(180))


def test_a_host_that_ends_by_itself_past_its_allowance_is_reported_as_usual(tmp_path, monkeypatch):
    monkeypatch.setattr("loopx.process.runner._WAIT_INTERVAL", 60_000)
    turn = Turn(tmp_path, Allowance(tokens=100))
    report = run(turn, writes(usage={"tokens": 150}))
    assert (report.result.usage, report.stopped) == (Usage(150), False)
    assert turn.runner.stop_reason is None


@pytest.mark.parametrize("command", ["./absent.sh --go", "no-such-agent", ("no-such-agent",)])
def test_a_missing_program_is_trouble(turn, command):
    report = run(turn, command)
    assert "missing" in report.trouble.problem
    assert not report.failure


def test_a_missing_script_is_said_to_be_looked_for_in_the_workspace(turn):
    assert 'workspace = "."' in run(turn, "./absent.sh").trouble.fix
    assert "Install it" in run(turn, "no-such-agent").trouble.fix


@pytest.mark.parametrize("command", ["./agent.sh", ("./agent.sh",)])
def test_a_missing_interpreter_is_trouble(turn, command):
    script(turn, "#!/no/such/interpreter\n")
    assert "./agent.sh" in run(turn, command).trouble.problem


@pytest.mark.parametrize("text", ["#!/bin/sh\nexit 127", "#!/bin/sh\nno-such-tool", "no-such-tool"])
def test_a_host_that_ran_and_exits_127_has_simply_failed(turn, text):
    report = run(turn, script(turn, text))
    assert report.trouble is None
    assert "status 127" in report.failure


def test_the_check_before_a_turn_finds_a_missing_program():
    def check(command):
        return CommandHost().check(HostSpec(command=command), ENV)

    assert "/no/such/agent" in check("/no/such/agent --go").problem
    assert check("./agent.sh") is check("ls") is None


def test_a_request_that_cannot_be_written_is_trouble(turn):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        report = run(turn, "true")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "request could not be written" in report.trouble.problem


def test_a_failure_on_a_full_disk_says_so(turn, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert f"{turn.workspace} is full" in run(turn, ": > $LOOPX_RESULT").failure
