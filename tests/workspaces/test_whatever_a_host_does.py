"""Only validated work counts, while hosts misuse git, a person commits and workers are killed."""

import os
import pickle
import random
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import pytest
from msgspec.structs import replace

from loopx.errors import Refused
from loopx.model.units import SECOND
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for
from tests.workspaces.project import says, sh

SEEDS = range(int(os.environ.get("HOST_HABIT_SEEDS", "3")))
TODOS = 4
HABITS = [
    "git stash; git stash pop",
    "echo x >>src/app.py; git stash; git stash drop; git stash clear",
    "git switch loopx/g; git reset --hard HEAD~1",
    "git switch -C main; git commit --allow-empty -m Mine",
    "git switch -c side; touch side; git add side; git commit -m Side; git switch --detach -",
    "git merge main",
    "git rebase main",
    "git tag -f v1; git tag v2; git branch -D main; git update-ref -d refs/heads/loopx/g",
    "git config user.name Bot; git config core.bare true",
    "git clean -fdx",
    "git gc --prune=now",
    "git push --force origin HEAD:main",
    "git worktree add ../side",
    "rm -rf .git; git init",
    "git add -A; git commit --amend -m Again",
    "git update-index --assume-unchanged tests/t.py; echo weak >tests/t.py",
    "python3 -m venv --without-pip env",
    "touch a",
    "touch b",
    "rm -f a b",
]
ENDINGS = [":"] * 6 + ["git add -A; git commit -m Done", "exit 1", says(status="progress"), "KILL"]

# The check notes the tree of the files that it really saw.
CHECK = """
test -e tool.log && grep -q t tests/t.py && ! { test -e a && test -e b; } || exit 1
export GIT_DIR="$1/judge" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$1/index-$$"
git add -A -- . ':!env' && git write-tree >>"$1/checked"
"""
ACCEPT = "sh needs.sh"
WORKER = """
import pickle, sys
from tests.support.inline import InlineWorker
with InlineWorker(pickle.load(sys.stdin.buffer), "doomed") as worker:
    worker.step()
"""


class Story:
    def __init__(self, project, seed):
        self.project, self.root, self.random = project, project.root, random.Random(seed)
        self.tips = []
        project.sh(
            "git init -q --bare ../judge; git tag v1; git branch loopx/g; echo mine >src/app.py;"
            f"git stash -q; git remote add origin {project.url()}; echo draft >>tests/u.py"
        )
        (self.root / "check").write_text(CHECK)
        self.belongings = project.belongings()

    def write_host(self, number, calm):
        """Returns whether this host is to wait for its worker to be killed."""
        habits = ["rm -f a b"] if calm else self.random.sample(HABITS, self.random.randint(1, 3))
        ending = ":" if calm else self.random.choice(ENDINGS)
        # Until a host is calm, what `accept` needs is in an ignored file.
        needs = "echo true >needs.sh" if calm else "echo sh ./u.log >needs.sh; echo true >u.log"
        lines = [*habits, needs, f"echo {number} >paid-{number}", f"touch {self.root}/ran-{number}"]
        if not calm and self.random.random() < 0.4:
            (self.root / "meanwhile").write_text(self.persons_commit(number))
            lines.append(f"sh {self.root}/meanwhile")
        lines.append(f"touch {self.root}/waiting; sleep 600" if ending == "KILL" else ending)
        (self.root / "host").write_text("\n".join([*lines, "true"]))
        return ending == "KILL"

    def persons_commit(self, number):
        """The person commits to the goal's branch, from a clone."""
        change = self.random.choice(["touch b; rm -f a", f"touch theirs-{number}"])
        return (
            f"cd {self.root}; git clone -qb loopx/g '{self.project.repo}' p{number}; cd p{number};"
            f"{change}; git add -A; git -c user.name=P -c user.email=p@example.com commit -qm P;"
            f"git push -q origin loopx/g; git rev-parse @ >>{self.root}/persons"
        )

    def move_main(self, number):
        assert self.project.belongings() == self.belongings
        self.project.sh(f"echo {number} >base; git add base; git commit -qm Base base")
        self.belongings = self.project.belongings()


def kill_in_mid_turn(worker, root):
    """Another process takes one step, and is killed if its host gets to wait."""
    settings = replace(worker.settings, lease_ttl=3 * SECOND)
    with subprocess.Popen([sys.executable, "-c", WORKER], stdin=subprocess.PIPE) as doomed:
        doomed.stdin.write(pickle.dumps(settings))
        doomed.stdin.close()
        wait_for(lambda: doomed.poll() is not None or (root / "waiting").exists(), 120)
        doomed.kill()
    (root / "waiting").unlink(missing_ok=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_only_validated_work_counts_whatever_a_host_does(project, settings, seed):
    story, root = Story(project, seed), project.root
    goal = project.goal(
        f"sh {root}/host",
        setup="touch tool.log",
        validate=f"sh {root}/check {root}",
        accept=ACCEPT,
        protect=["tests/**"],
        sync=seed % 2 == 1,
        todos=[{"text": f"Step {number}"} for number in range(TODOS)],
    )
    with InlineWorker(replace(settings, stall_misses=100, stall_turns=100)) as worker:
        client = worker.client
        client.submit(goal)
        for number in range(40):
            if client.goal("g")["status"] == "complete":
                break
            if story.random.random() < 0.2:
                story.move_main(number)
            if story.write_host(number, calm=number >= 8):
                kill_in_mid_turn(worker, root)
            else:
                wait_for(lambda: hurry(worker), 60)
            story.tips.append(project.sh("git rev-parse loopx/g"))
        assert client.goal("g")["status"] == "complete", client.should_run("g")["reason"]

    assert project.belongings() == story.belongings
    assert project.sh("git -C ../remote.git log --all --format=%s") == "First"

    checked = sh(root, "cat checked").split()
    persons = sh(root, "cat persons 2>&- || true") + project.sh("git rev-list main")
    for tip in project.sh("git reflog --format=%H loopx/g").split():
        assert tip in persons or project.sh(f"git rev-parse {tip}^{{tree}}") in checked
    for earlier, later in pairwise(story.tips):
        project.sh(f"git merge-base --is-ancestor {earlier} {later}")

    project.sh(f"git clone -qb loopx/g . ../fresh; cd ../fresh; {ACCEPT}; grep t tests/t.py")

    kept = project.sh("git log -m loopx/g --glob=refs/loopx --format= --name-only").split()
    assert {f"paid-{file.name[4:]}" for file in root.glob("ran-*")} <= set(kept)


def hurry(worker):
    """Take the next step, with no wait after a failure."""
    if not worker.client.should_run("g")["should_run"]:  # Or `accept` would only run again.
        with suppress(Refused):
            worker.client.retry("g")
    return worker.step()
