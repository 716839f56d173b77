"""Today's worker goes on in a workspace that the first release made, as a linked worktree."""

import os
import subprocess
import sys

import pytest

from loopx.model.spec import GoalSpec
from loopx.process.runner import LeasedRunner
from loopx.workspaces.factory import clear_folder
from loopx.workspaces.location import locate
from tests.support import first_release
from tests.workspaces.project import answer_gate, says, sh

SUBMODULE = "git -c protocol.file.allow=always submodule -q"
TAKE_A_TURN = """
from loopx import Client
from loopx.service.worker.presence import Presence
from loopx.service.worker.visit import visit
from loopx.settings import load_settings
from loopx.state.ledger import Ledger
from loopx.state.store import Store
Client().submit({goal!r})
visit(Presence(Ledger(Store(load_settings())), "old", slots=1), "g")
"""
LOSE_A_TURN = """
from pathlib import Path
from loopx.hosts.leash import Leash
from loopx.model.spec import GoalSpec
from loopx.workspaces.factory import workspace_for
from loopx.workspaces.location import locate
spec = GoalSpec(workspace="my repo")
workspace = workspace_for(locate("g", spec, Path("a/g")), spec, "0-old", Leash(600_000))
workspace.open("")
(workspace.path / "old").touch()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return first_release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def in_the_first_release(release, project, settings):
    fleet = {
        "LOOPX_REDIS_URL": settings.redis_url,
        "LOOPX_NAMESPACE": settings.namespace,
        "LOOPX_HOME": str(settings.home),
    }

    def run(script):
        env = os.environ | release | fleet
        subprocess.run([sys.executable, "-c", script], cwd=project.root, env=env, check=True)

    return run


@pytest.mark.parametrize("is_url", [False, True], ids=["folder", "url"])
def test_held_edits_setup_and_submodules_are_kept(project, worker, in_the_first_release, is_url):
    project.sh(f"git clone -q . ../lib; {SUBMODULE} add {project.root}/lib; git commit -qm Lib")
    project.sh("echo mine >src/app.py; git stash -q")
    asks = f"touch draft; {says(status='ask', question='Shall I?')}"
    goes_on = "git stash; git stash pop; git branch -D main; git -C lib log && touch more"
    goal = project.goal(
        f"if mkdir {project.root}/asked; then {asks}; else {goes_on}; fi",
        setup=f"{SUBMODULE} update --init; touch made; echo >>{project.root}/setups",
        validate="test -e draft -a -e made -a -e lib/src/app.py",
        protect=["tests/**"],
        **({"workspace": project.url()} if is_url else {}),
    )
    before = project.belongings()
    in_the_first_release(TAKE_A_TURN.format(goal=goal))
    assert list(project.root.glob("**/worktrees/*/gitdir"))

    answer_gate(worker)
    worker.run_until(lambda: worker.client.goal("g")["status"] == "complete")

    assert worker.results("g")[1:] == ["validated_completion"]
    assert (project.pushed() if is_url else project.changed()) == ["draft", "more"]
    assert sh(project.root, "wc -l <setups") == "1"
    assert project.belongings() == before
    assert project.sh("git for-each-ref refs/loopx") == ""


def test_a_commit_that_it_could_not_publish_is_published(project, worker, in_the_first_release):
    goal = project.goal(f"touch work; git -C '{project.repo}' switch -q loopx/g", validate="true")
    in_the_first_release(TAKE_A_TURN.format(goal=goal))
    assert project.sh("git switch -q main; git for-each-ref refs/loopx/g/sealed")

    worker.client.retry("g")
    worker.run_until(lambda: worker.client.goal("g")["status"] == "complete")

    assert (project.changed(), project.sh("git for-each-ref refs/loopx")) == (["work"], "")
    assert worker.client.goal("g")["spent"]["turns"] == 1


def test_clearing_a_goals_folder_first_saves_what_lost_turns_left(project, in_the_first_release):
    in_the_first_release(LOSE_A_TURN)
    project.opened("touch new", slot=2)

    spec, own = GoalSpec(workspace=str(project.repo)), project.root / "a/g"
    assert clear_folder(locate("g", spec, own), spec, LeasedRunner(600_000)) == ""

    kept = project.sh("git log --glob=refs/loopx/g/aside ^main --format= --name-only").split()
    assert (set(kept), project.sh("git worktree list | wc -l")) == ({"old", "new"}, "1")
    assert not own.exists()
