"""Each test has a worker process of its own, to kill or freeze."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loopx.model.process import StopReason
from loopx.process import keepers
from loopx.process.runner import LeasedRunner
from tests.hosts.support import ENV, ESCAPES, LONG, is_alive, keeper_in, survivors, wait_until

PRELUDE = """
import os, resource, sys, time
from pathlib import Path
from loopx.process.runner import LeasedRunner, hide_environment, now
def run(command, lasts=120_000, timeout=120_000):
    runner, env = LeasedRunner(lasts), {"PATH": os.environ["PATH"]}
    def renew():
        runner.extend(now() + lasts)
    return runner.run(command, cwd=Path.cwd(), env=env, timeout=timeout, on_wait=renew)
tree = sys.argv[1]
"""
REPORT_SURVIVORS = """
print(run(tree).code, [p for p in open("pids").read().split() if os.path.exists(f"/proc/{p}")])
"""


@pytest.fixture
def start_worker(tmp_path):
    workers = []

    def start(script, tree=f"{ESCAPES} exec sleep 300"):
        worker = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + script, tree],
            cwd=tmp_path,
            env={**os.environ, "LOOPX_API_TOKEN": "the-fleets-token"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        workers.append(worker)
        return worker

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()
        worker.stdout.close()


def lines_of(worker):
    return worker.communicate(timeout=60)[0].splitlines()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_worker_leaves_no_process(start_worker, tmp_path, kill):
    worker = start_worker("run(tree)")
    keeper = keeper_in(tmp_path)
    ours = [keeper.pid, keeper.ppid()]
    assert len(survivors(tmp_path)) == 5
    kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: not survivors(tmp_path) and not any(map(is_alive, ours)))


def test_a_fork_of_a_killed_worker_keeps_no_program_alive(start_worker, tmp_path):
    worker = start_worker("""
import ctypes, threading
threading.Thread(target=run, args=[tree]).start()
while not Path("keeper").exists():
    time.sleep(0.02)
if pid := ctypes.PyDLL(None).fork():
    print(pid, flush=True)
time.sleep(60)
""")
    fork = psutil.Process(int(worker.stdout.readline()))
    try:
        worker.kill()
        wait_until(lambda: not survivors(tmp_path))
    finally:
        fork.kill()


def test_a_frozen_workers_programs_die_at_the_deadline(start_worker, tmp_path):
    worker = start_worker("print(run(tree, lasts=3000).ending)")
    keeper_in(tmp_path)
    worker.send_signal(signal.SIGSTOP)
    wait_until(lambda: not survivors(tmp_path))
    worker.send_signal(signal.SIGCONT)
    assert lines_of(worker) == ["stopped"]


@pytest.mark.parametrize("victim", ["keeper", "supervisor"])
def test_a_killed_supervisor_leaves_no_survivor_and_the_next_program_runs(
    start_worker, tmp_path, victim
):
    worker = start_worker(f"{REPORT_SURVIVORS}print(run('true').ok)")
    keeper = keeper_in(tmp_path)
    (keeper if victim == "keeper" else keeper.parent()).kill()
    assert lines_of(worker) == ["-9 []", "True"]


def test_a_frozen_keeper_cannot_hold_a_turn_for_ever(start_worker, tmp_path):
    tree = "echo $$ > pids; kill -STOP $PPID; exec sleep 300"
    assert lines_of(start_worker("print(run(tree, timeout=500).ok)", tree)) == ["False"]
    assert survivors(tmp_path) == []


def test_killing_worker_supervisor_and_keeper_together_ends_the_process_group(
    start_worker, tmp_path
):
    tree = "sleep 300 & echo $$ $! > pids; sleep 0.2; echo $PPID > new; mv new keeper; wait"
    worker = start_worker("run(tree)", tree)
    keeper = keeper_in(tmp_path)
    ours = [psutil.Process(worker.pid), keeper.parent(), keeper]
    for process in ours:
        process.suspend()
    for process in ours:
        process.kill()
    wait_until(lambda: not survivors(tmp_path))


def test_the_worker_gets_more_descriptors_and_its_programs_do_not(start_worker):
    worker = start_worker("""
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
run("true")
held = [os.dup(1) for _ in range(1100)]  # More than select() can watch.
print(run("ulimit -n").output, end="")
""")
    assert lines_of(worker) == ["256"]


def test_a_programs_parents_hold_no_secret_in_their_environment(start_worker, tmp_path):
    start_worker("run(tree)")
    keeper = keeper_in(tmp_path)
    assert keeper.environ().keys() | keeper.parent().environ().keys() <= {"LD_LIBRARY_PATH"}


def test_a_hidden_worker_is_not_dumpable_and_still_runs_programs(start_worker):
    worker = start_worker("""
import ctypes
PR_GET_DUMPABLE = 3
print(ctypes.CDLL(None).prctl(PR_GET_DUMPABLE))
hide_environment()
print(ctypes.CDLL(None).prctl(PR_GET_DUMPABLE), run("true").ok)
""")
    assert lines_of(worker) == ["1", "0 True"]


def test_without_adoption_a_keeper_finds_other_sessions_by_walking_the_tree(tmp_path, monkeypatch):
    """As on macOS, where Claude Code starts each shell command in a session of its own."""
    script = tmp_path / "supervisor.py"
    source = Path(keepers.supervisor.__file__).read_text()
    script.write_text(f"import subprocess, sys; sys.platform = 'darwin'\n{source}")
    monkeypatch.setattr(keepers.supervisor, "__file__", str(script))
    monkeypatch.setattr(keepers, "_current", None)
    runner, started = LeasedRunner(LONG), []

    def stop(output):
        started.append(psutil.Process(int(output)))
        runner.stop(StopReason.CANCELLED)

    detach = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    command = ("sh", "-c", '"$0" -c "$1" & wait', sys.executable, detach)
    try:
        runner.run(command, cwd=tmp_path, env=ENV, timeout=LONG, on_stdout=stop)
        wait_until(lambda: not started[0].is_running() or started[0].status() == "zombie")
    finally:
        keepers._dismiss_supervisor()
