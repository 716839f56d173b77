"""Modernises a copy of the standard library's wsgiref package, as one LoopX goal.

    python examples/demo.py [FOLDER]

Everything is made afresh in FOLDER, which is .demo unless given.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
import wsgiref
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopx import Client
from loopx.errors import NotFound
from loopx.state.embedded import keeper

EXAMPLES = Path(__file__).resolve().parent
GOAL = "modernise"
LOOPX = (sys.executable, "-P", "-m", "loopx")
QUIET_POLLS = 12
MARK = ".made-by-the-demo"


def main(folder: Path) -> int:
    if shutil.which("git") is None:
        sys.exit("The demo needs git. Install it, and run this again.")
    project, home = folder / "project", folder / "home"
    start_afresh(folder)
    use_own_fleet(home)
    make_project(project)
    say(f"The goal: modernise a copy of Python's wsgiref package, in {project}")
    say("Its host is ruff: a tool, not a model, so this needs no key and costs nothing.")
    say("\n$ loopx run goal.toml")
    command = [*LOOPX, "run", "goal.toml"]
    with Client() as client, subprocess.Popen(command, cwd=project) as run:
        wait = lift_freeze_after_a_wait(client, run, project)
        if run.wait() != 0:
            return run.returncode
    say(f"\n{wait}")
    if failure := review_and_land(project):
        return failure
    say(f"\nThe changed code is in {project / 'wsgiref'}. To look at the goal's record:")
    say(f"  LOOPX_HOME={home} {Path(sysconfig.get_path('scripts'), 'loopx')} report {GOAL}")
    return 0


def start_afresh(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        if not (folder / MARK).exists():
            sys.exit(f"{folder} has files that the demo did not make. Name another folder.")
        wait_for_redis_to_stop(folder / "home")
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARK).touch()


def wait_for_redis_to_stop(home: Path) -> None:
    """The last run's server stays for a second after its last user."""
    with suppress(FileNotFoundError), (home / "redis" / keeper.KEEPER_LOCK).open() as lock:
        give_up_at = time.monotonic() + 10
        while not keeper.try_lock(lock.fileno()):
            if time.monotonic() > give_up_at:
                sys.exit(f"Something is still using {home}. Stop it, and run this again.")
            time.sleep(0.1)


def use_own_fleet(home: Path) -> None:
    for name in [name for name in os.environ if name.startswith(("LOOPX_", "GIT_"))]:
        del os.environ[name]
    os.environ["LOOPX_HOME"] = str(home)
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def make_project(project: Path) -> None:
    skip = shutil.ignore_patterns("__pycache__", ".ruff_cache")
    shutil.copytree(EXAMPLES / GOAL, project, ignore=skip)
    (project / "wsgiref").mkdir()
    for module in Path(wsgiref.__file__).parent.glob("*.py"):
        shutil.copyfile(module, project / "wsgiref" / module.name)
    (project / ".gitignore").write_text("__pycache__/\n.ruff_cache/\nfreeze-lifted\n")
    git(project, "init", "--quiet", "--initial-branch=main")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Copy wsgiref from the standard library")


def lift_freeze_after_a_wait(client: Client, run: subprocess.Popen[bytes], project: Path) -> str:
    """Plays the outside world: lets the goal wait for a while, then makes the file it waits for."""
    first = None
    while run.poll() is None:
        with suppress(NotFound):
            goal = client.goal(GOAL)
            if not first and client.should_run(GOAL)["signature"]["gate_id"] == "monitor":
                first = goal = client.goal(GOAL)
            if first and (polled := polls(goal) - polls(first)) >= QUIET_POLLS:
                (project / "freeze-lifted").touch()
                turns = goal["spent"]["turns"] - first["spent"]["turns"]
                return f"Waiting for the freeze to lift took {polled} polls and {turns} turns."
        time.sleep(0.1)
    return ""


def polls(goal: dict[str, Any]) -> int:
    return int(goal["monitors"][0]["polls"])


def review_and_land(project: Path) -> int:
    """Move main, as a colleague would have meanwhile, and land the goal on top of that."""
    (project / "NOTES.md").write_text("The code freeze is over.\n")
    git(project, "add", "NOTES.md")
    git(project, "commit", "--quiet", "--message", "Note the end of the freeze")
    say("Meanwhile, main has gained a commit.")
    for words in (("report", "--since", "1h"), ("land", GOAL)):
        say(f"\n$ loopx {' '.join(words)}")
        if failure := subprocess.run([*LOOPX, *words], cwd=project).returncode:
            return failure
    say("\n$ git log --oneline --graph")
    git(project, "log", "--oneline", "--graph", "--no-decorate")
    return 0


def git(project: Path, *arguments: str) -> None:
    """Without the user's own configuration, which may sign commits or run hooks."""
    author = ("-c", "user.name=LoopX demo", "-c", "user.email=demo@example.com")
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", "--no-pager", *author, *arguments], cwd=project, env=env, check=True)


def say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]).resolve() if sys.argv[1:] else EXAMPLES.parent / ".demo"))
    except KeyboardInterrupt:
        sys.exit(130)
