import os
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from loopx.errors import LeaseLost
from loopx.model.limits import MB
from loopx.model.process import Ending, Finished, StopReason
from loopx.process import runner as runner_module
from loopx.process.runner import LeasedRunner, now
from tests.hosts.support import ENV, ESCAPES, LONG, survivors, wait_until


@pytest.fixture
def runner():
    return LeasedRunner(LONG)


@pytest.fixture
def run(runner, tmp_path):
    def run(command, **options):
        return runner.run(command, **{"cwd": tmp_path, "env": ENV, "timeout": LONG, **options})

    return run


def test_a_program_gets_its_folder_environment_and_input(run, tmp_path):
    finished = run("pwd -P; echo $A >&2; cat; exit 3", env={**ENV, "A": "é"}, stdin=b"in")
    assert finished == Finished(Ending.EXITED, 3, f"{tmp_path.resolve()}\né\nin")


def test_a_program_gets_no_other_variable(run):
    assert run(("/usr/bin/env",), env={"A": "1"}).output == "A=1\n"


def test_a_program_inherits_no_descriptor_and_no_ignored_signal(run):
    assert run(("ls", "/proc/self/fd")).output.split() == ["0", "1", "2", "3"]  # 3 is the listing.
    ignored = int(run(("grep", "SigIgn", "/proc/self/status")).output.split()[1], 16)
    assert ignored % 2**31 == 0  # The C library keeps two higher signals to itself.


def test_each_stream_reaches_its_own_callback_whole(run):
    out, err, data = bytearray(), bytearray(), os.urandom(3 * MB)
    assert run("cat; echo oops >&2", stdin=data, on_stdout=out.extend, on_stderr=err.extend).ok
    assert (out, err) == (data, b"oops\n")


def test_a_list_is_run_with_no_shell(run):
    assert run(("echo", "$(id); *")).output == "$(id); *\n"


def test_the_programs_own_path_finds_it(run, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho found")
    (tmp_path / "tool").chmod(0o755)
    assert run(("tool",), env={"PATH": str(tmp_path)}).output == "found\n"
    assert run(("ls",), env={"PATH": str(tmp_path)}).ending is Ending.NOT_STARTED


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (("no-such-program",), {}, "no-such-program: No such file"),
        (("/",), {}, "Permission denied"),
        ((), {}, "empty"),
        (("echo", "a\0b"), {}, "NUL"),
        ("true", {"env": {"A": "\0"}}, "NUL"),
        ("true", {"env": {"A=B": ""}}, "name of a variable"),
        (("echo", "x" * 3 * MB), {}, "too long"),
    ],
)
def test_a_program_that_cannot_start_says_why(run, command, options, cause):
    finished = run(command, **options)
    assert finished.ending is Ending.NOT_STARTED
    assert cause in finished.output


def test_a_missing_folder_is_named(run, tmp_path):
    assert f"{tmp_path}/gone does not exist" in run("true", cwd=tmp_path / "gone").output


def test_no_process_outlives_a_program_that_exits(run, tmp_path):
    assert run(ESCAPES).ok
    assert survivors(tmp_path) == []


def test_a_stop_ends_a_tree_that_ignores_it(run, runner, tmp_path):
    def stop_when_ready():
        if (tmp_path / "keeper").exists():
            runner.stop(StopReason.CANCELLED)

    finished = run(f"{ESCAPES} sleep 300", on_wait=stop_when_ready)
    assert (finished.ending, finished.code) == (Ending.STOPPED, -signal.SIGKILL)
    assert survivors(tmp_path) == []


def test_a_stop_asks_with_sigint_and_then_sigterm(run, runner):
    traps = "trap 'echo int' INT; trap 'echo term; exit' TERM"
    script = f"{traps}; echo up; while :; do sleep 9 & wait; done"
    finished = run(script, on_stdout=lambda _: runner.stop(StopReason.SHUTDOWN))
    assert finished.output.split() == ["up", "int", "term"]


def test_after_a_stop_only_unstoppable_programs_run(run, runner):
    runner.stop(StopReason.CANCELLED)
    runner.stop(StopReason.SHUTDOWN)
    assert runner.stop_reason is StopReason.CANCELLED
    assert run("echo ran") == Finished(Ending.STOPPED)
    assert run("sleep 0.1", stoppable=False).ok
    runner.ensure_held()


def test_a_lost_lease_ends_even_an_unstoppable_program(run, runner):
    def lose(_):
        runner.stop(StopReason.LEASE_LOST)

    assert run("echo up; sleep 300", on_stdout=lose, stoppable=False).ending is Ending.STOPPED
    with pytest.raises(LeaseLost):
        runner.ensure_held()


def test_a_runner_past_its_deadline_stays_lost(tmp_path):
    runner = LeasedRunner(100)
    assert runner.run("sleep 300", cwd=tmp_path, env=ENV, timeout=LONG).ending is Ending.STOPPED
    runner.extend(now() + LONG)
    runner.stop(StopReason.CANCELLED)
    assert runner.stop_reason is StopReason.LEASE_LOST
    with pytest.raises(LeaseLost):
        runner.ensure_held()


def test_an_extension_reaches_a_running_program(tmp_path):
    runner = LeasedRunner(3000)
    first_deadline = runner.deadline

    def extend_and_outlast(_):
        runner.extend(now() + LONG)
        wait_until(lambda: now() > first_deadline + 200)
        (tmp_path / "go").touch()

    script = "echo up; until [ -e go ]; do sleep 0.1; done"
    assert runner.run(script, cwd=tmp_path, env=ENV, timeout=LONG, on_stdout=extend_and_outlast).ok


def test_the_keeper_starts_nothing_past_the_deadline(monkeypatch, tmp_path):
    moment = now() - 1000
    monkeypatch.setattr(runner_module, "now", lambda: moment)  # As if frozen just after its check.
    finished = LeasedRunner(500).run(("no-such-program",), cwd=tmp_path, env=ENV, timeout=LONG)
    assert finished.ending is Ending.STOPPED  # An attempt would have given NOT_STARTED.


def test_a_flood_starves_nothing_and_is_not_kept(run, runner):
    waits = []

    def stop_at_the_second_wait():
        waits.append(now())
        if len(waits) == 2:
            runner.stop(StopReason.CANCELLED)

    assert run(("yes",), timeout=200).ending is Ending.TIMED_OUT
    tracemalloc.start()
    finished = run(("yes",), on_wait=stop_at_the_second_wait)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert finished.ending is Ending.STOPPED
    assert peak < MB


def test_a_time_out_does_not_wait_for_a_blocked_callback(run):
    def block(pid):
        wait_until(lambda: not psutil.pid_exists(int(pid)))

    assert run("echo $$; sleep 300", timeout=500, on_stdout=block).ending is Ending.TIMED_OUT


def test_input_that_is_never_read_blocks_nothing(run):
    assert run("true", stdin=bytes(8 * MB)).ok
    assert run("sleep 300", stdin=bytes(8 * MB), timeout=100).ending is Ending.TIMED_OUT


def test_an_exception_in_a_callback_kills_the_tree_and_propagates(run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(f"{ESCAPES} echo up; sleep 300", on_stdout=lambda _: 1 / 0)
    assert survivors(tmp_path) == []


def test_programs_at_once_keep_apart_and_leak_no_descriptor(run):
    run("true")
    before = psutil.Process().num_fds()
    with ThreadPoolExecutor(20) as pool:
        outputs = list(pool.map(lambda n: run("cat", stdin=b"%d" % n).output, range(100)))
    run(("no-such-program",))
    assert outputs == [str(n) for n in range(100)]
    assert psutil.Process().num_fds() <= before
