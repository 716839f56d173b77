"""A whole turn in git, against a bare loop of host, check, `git add -A` and `git commit`."""

import subprocess
import time

from benchmarks.figures import Target, alternate
from benchmarks.rig import Rig, goal
from tests.support.inline import InlineWorker

HOST, CHECK = "echo more >>work.txt", "test -s work.txt"
FILES_IN_A_FOLDER = 25
TURNS_A_SAMPLE = 10


def compare(size):
    small = 5_000 if size.repeats > 1 else 100
    for files, sandbox in ((small, False), (small, True), (10 * small, False)):
        with Rig() as rig, InlineWorker(rig.fleet.settings) as worker:
            ours, bare = _measure(worker, rig.folder, size.repeats, files, sandbox)
        yield from (ours, bare)
        name = f"A turn over the bare loop, {files:,} files{', sandboxed' * sandbox}"
        yield Target(name, ours.median / bare.median, at_most=4 if sandbox else 3)


def _measure(worker, folder, repeats, files, sandbox):
    project, clone = _repository(folder / "project", files), folder / "clone"
    _sh(folder, "git clone -q project clone; cd clone; git config gc.auto 0")
    todos = (repeats + 1) * TURNS_A_SAMPLE + 1
    fields = {"host": {"command": HOST}, "validate": CHECK, "sandbox": sandbox}
    worker.client.submit(goal("turns", todos, workspace=str(project), **fields))

    def turn():
        assert worker.step()["result"] == "validated_completion"

    def bare():
        for command in (["sh", "-c", HOST], ["sh", "-c", CHECK], ["git", "add", "-A"]):
            subprocess.run(command, cwd=clone, check=True)
        subprocess.run([*_GIT, "commit", "-qm", "Work"], cwd=clone, check=True)

    # Git reads a file again for as long as it is no older than the index, to the second.
    turn()
    time.sleep(1)
    for warm_up in (turn, bare) * 2:
        warm_up()
    measures = {
        f"A LoopX turn, {files:,} files{', sandboxed' * sandbox}": lambda: _milliseconds(turn),
        f"The bare loop, {files:,} files": lambda: _milliseconds(bare),
    }
    figures = alternate(repeats, "ms", measures)
    commits = _sh(project, "git rev-list --count main..loopx/turns")
    assert int(commits) == 3 + repeats * TURNS_A_SAMPLE, "A turn did not reach the branch"
    return figures


def _milliseconds(step):
    began = time.perf_counter()
    for _ in range(TURNS_A_SAMPLE):
        step()
    return (time.perf_counter() - began) * 1000 / TURNS_A_SAMPLE


_GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]


def _repository(folder, files):
    for number in range(files):
        group = number // FILES_IN_A_FOLDER
        file = folder / f"package{group // 20}" / f"module{group}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n" * 20)
    _sh(folder, f"git init -qb main; git add -A; {' '.join(_GIT)} -c gc.auto=0 commit -qm First")
    _sh(folder, "git gc -q")
    return folder


def _sh(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True).stdout
