"""Eight independent todos, with a greedy host and a base that moves, in a loop and in LoopX."""

import shlex
import subprocess
import sys
import time

from benchmarks import greedy_host
from benchmarks.figures import Figure
from benchmarks.rig import LONG_ENOUGH, Rig
from tests.support.model_server import PRICES, ModelServer, Say
from tests.support.waiting import wait_for
from tests.system.faults.stage import git, new_repository

TODOS = 8
HOST = shlex.join([sys.executable, "-IS", greedy_host.__file__])
CHECK = f"for f in $(ls | grep feature); do {shlex.quote(sys.executable)} -BS $f || exit 1; done"


def compare(size):
    for name, drive in {"A loop": _loop, "LoopX": _loopx}.items():
        with ModelServer() as model:
            model.otherwise = Say("Done", input_tokens=10, output_tokens=4000)
            with Rig(ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY="scripted") as rig:
                rig.fleet.env["CIRCLED"] = str(rig.folder / "circled")
                yield from _story(name, rig, model, drive(rig, size.host_seconds / 20))


def _story(name, rig, model, driver):
    """Once the first work is on the branch, a colleague renames the function that it calls."""
    project = new_repository(rig.folder / "project")
    _define(project, "old")
    next(driver)
    began = time.monotonic()
    branch = next(driver)
    wait_for(lambda: git(project, "log", "--branches", "--", "feature*"), LONG_ENOUGH)
    _define(project, "new")
    next(driver, None)
    yield Figure(f"{name}, 8 todos: time to finish", "s", [time.monotonic() - began])
    yield Figure(f"{name}, 8 todos: billed", "dollars", [model.bill.micros / 1e6])
    git(project, "merge", "--no-edit", branch)
    is_green = subprocess.run(CHECK, shell=True, cwd=project, capture_output=True).returncode == 0
    is_whole = len(list(project.glob("feature*.py"))) == TODOS
    yield Figure(f"{name}, 8 todos: merges green (1) or not (0)", "", [int(is_green and is_whole)])


def _define(project, function):
    (project / "library.py").write_text(f"def {function}():\n    pass\n")
    git(project, "add", "library.py")
    git(project, "commit", "-m", f"Call it {function}")


def _loop(rig, seconds):
    """Each driver gets ready, starts and names its branch, and waits for the end."""
    work = rig.folder / "work"
    git(rig.folder / "project", "worktree", "add", "-b", "loop", work)
    commit = "git add -A && git -c user.name=Loop -c user.email=loop@localhost commit -qm $n"
    script = f"for n in $(seq 0 {TODOS - 1}); do {HOST} $n {seconds} && ({CHECK}) && {commit}; done"
    yield
    process = rig.fleet.start(["sh", "-c", script], cwd=work)
    yield "loop"
    process.wait(LONG_ENOUGH)


def _loopx(rig, seconds):
    rig.start(slots=TODOS + 1)
    yield
    host = {"command": f"{HOST} $LOOPX_TODO_ID {seconds}", "env": ["CIRCLED"]}
    rig.client.submit(
        {
            "id": "features",
            "objective": "Write the features",
            "workspace": str(rig.folder / "project"),
            "host": {**host, "meter": True, "prices": PRICES},
            "quota": {"usd": 10, "turn_usd": 0.5},
            "todos": [{"id": str(n), "text": f"Write feature {n}"} for n in range(TODOS)],
            "validate": CHECK,
            "accept": CHECK,
            "parallel": TODOS,
            "sync": True,
        }
    )
    yield "loopx/features"
    rig.client.wait("features", LONG_ENOUGH)
