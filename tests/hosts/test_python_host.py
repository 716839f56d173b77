import asyncio
import json
import pickle
import sys
import threading

import pytest

from loopx.errors import BadInput
from loopx.hosts.python import PythonHost
from loopx.inputs.callables import load_callable
from loopx.model.budget import Allowance, Usage
from loopx.model.host import HostResult, HostStatus
from loopx.model.process import StopReason
from loopx.model.spec import HostSpec
from tests.hosts.support import Turn


@pytest.fixture
def turn(tmp_path):
    return Turn(tmp_path, Allowance(tokens=100))


@pytest.fixture
def run(turn, monkeypatch):
    def run(function, **spec):
        monkeypatch.setattr(sys.modules[__name__], "host", function, raising=False)
        spec = HostSpec(kind="python", callable=f"{__name__}:host", **spec)
        return PythonHost().run(turn.call(spec))

    return run


@pytest.fixture
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield tmp_path
    sys.modules.pop("my_agent", None)


def test_none_claims_done(run):
    assert run(lambda request: None).result == HostResult()


def test_the_request_works_as_a_plain_dictionary(run, turn):
    def host(request):
        return {"status": "progress", "summary": json.dumps(pickle.loads(pickle.dumps(request)))}

    result = run(host).result
    assert result.status is HostStatus.PROGRESS
    assert json.loads(result.summary)["workspace"] == str(turn.workspace)


def test_an_async_function_is_awaited(run):
    async def host(request):
        await asyncio.sleep(0)
        return {"summary": request["prompt"]}

    assert run(host).result.summary == "Do the work"


def test_an_async_function_is_cancelled_by_a_stop(run, turn):
    cancelled = threading.Event()

    async def host(request):
        turn.runner.stop(StopReason.CANCELLED)
        try:
            await asyncio.sleep(300)
        finally:
            cancelled.set()

    assert run(host).stopped
    assert cancelled.wait(30)


@pytest.mark.parametrize("error", [ValueError("boom"), SystemExit(0), KeyboardInterrupt()])
def test_an_exception_is_a_failure_with_its_traceback_and_usage(run, turn, error):
    def host(request):
        request.report_usage(tokens=5, usd=0.01)
        raise error

    report = run(host)
    assert type(error).__name__ in report.failure
    assert b"raise error" in turn.log
    assert (report.result, report.usage) == (None, Usage(5, 10_000))


def test_a_bad_result_is_a_failure_that_is_still_charged(run):
    report = run(lambda request: {"status": "finished", "usage": {"tokens": 7}})
    assert "status" in report.failure
    assert report.usage == Usage(7)
    assert "not valid" in run(lambda request: 42).failure


def test_usage_past_the_allowance_requests_a_stop_and_voids_the_result(run):
    def host(request):
        request.report_usage(tokens=50)
        assert not request.wait_for_stop(0.01)
        request.report_usage(tokens=150)
        assert request.wait_for_stop(300)
        return {"status": "done", "usage": {"tokens": 160}}

    report = run(host)
    assert (report.stopped, report.result, report.usage) == (True, None, Usage(160))


def test_a_function_that_hangs_gives_back_its_slot_and_is_heard_no_more(run, turn):
    release, reported = threading.Event(), threading.Event()

    def host(request):
        release.wait()
        request.report_usage(tokens=999)
        reported.set()

    assert "timed out after 50ms" in run(host, timeout=50).failure
    assert run(lambda request: None).result == HostResult()
    release.set()
    assert reported.wait(30)
    assert turn.usages == []


def test_a_stopped_turn_does_not_call_the_function(run, turn):
    calls = []
    turn.runner.stop(StopReason.SHUTDOWN)
    assert run(calls.append).stopped
    assert calls == []


def test_turns_reuse_a_thread(run):
    threads = []
    for _ in range(20):
        run(lambda request: threads.append(threading.current_thread()))
    assert len(set(threads)) == 1


def test_a_module_is_found_in_the_working_folder_as_soon_as_it_exists(working_folder):
    spec = HostSpec(kind="python", callable="my_agent:work")
    assert "No module named 'my_agent'" in PythonHost().check(spec, {}).problem
    (working_folder / "my_agent.py").write_text("def work(request): pass")
    assert PythonHost().check(spec, {}) is None
    assert sys.path[-1] == str(working_folder)


@pytest.mark.parametrize(
    ("name", "source", "problem"),
    [
        ("my_agent", "", "module:function"),
        ("./my_agent.py:work", "", "module:function"),
        ("my_agent:work", "work = 3", 'no function "work"'),
        ("my_agent:work", "def (", "SyntaxError"),
        ("my_agent:work", "import absent_package", "absent_package"),
        ("my_agent:work", "raise SystemExit(1)", "SystemExit"),
    ],
)
def test_a_function_that_cannot_be_loaded_says_why(working_folder, name, source, problem):
    (working_folder / "my_agent.py").write_text(source)
    with pytest.raises(BadInput, match=problem):
        load_callable(name)
