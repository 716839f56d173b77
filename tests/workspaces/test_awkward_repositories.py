import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.workspaces.project import Project, finish, sh, turns

CHECK_OUT = "git -c protocol.file.allow=always submodule -q"


@pytest.fixture
def with_submodule(project):
    project.sh(f"git clone -q . ../lib; {CHECK_OUT} add ../lib lib; git commit -qm Lib")
    return project


def test_a_submodule_that_is_not_checked_out_stays_in_the_commit(with_submodule):
    finish(with_submodule.opened("touch work"))
    assert with_submodule.changed() == ["work"]


def test_checks_cannot_pass_on_edits_inside_a_submodule(with_submodule, worker):
    goal = with_submodule.goal("echo 2 >lib/src/app.py", setup=f"{CHECK_OUT} update --init")
    worker.client.submit({**goal, "validate": "grep 2 lib/src/app.py"})
    worker.step()
    assert worker.results("g") == ["validation_failed"]
    assert "submodule" in turns(worker)[0]["summary"]
    (lib,) = worker.settings.home.glob("workspaces/*/*/work/lib")
    assert sh(lib, "git status --short; cat src/app.py ../../displaced/*/lib/src/app.py") == "1\n2"


def test_a_refused_move_of_a_submodule_is_undone_and_a_validated_one_counts(with_submodule):
    project, move = with_submodule, "git -C lib commit -q --allow-empty -m New"
    project.opened(f"{CHECK_OUT} update --init; {move}").set_aside()
    finish(project.opened("touch work"))
    assert project.changed() == ["work"]
    finish(project.opened(move))
    assert project.changed() == ["lib", "work"]


def test_a_goal_in_a_subfolder_is_checked_there(project, worker):
    fields = {"workspace": f"{project.repo}/src", "protect": ["app.py"], "accept": "test -e new"}
    worker.client.submit(project.goal("touch new", validate="test -e app.py", **fields))
    worker.drain()
    assert (worker.client.goal("g")["status"], project.changed()) == ("complete", ["src/new"])


def lock_files(root):
    project = Project(Path(root))
    for lock in (
        "chmod a-w src new",
        "chmod 0 src/app.py new/bad",
        "chmod 0 src new",
        "chmod a-w .",
    ):
        project.opened(f"mkdir new; echo 2 | tee new/bad bad >src/app.py; {lock}").set_aside()
        after = project.opened("test ! -e new -a ! -e bad; grep 1 src/app.py")
        assert not after.review().changed, lock
        after.hold()
    hide = "mkdir tests/new; touch tests/new/x; chmod 0 tests/new"
    guarded = project.opened(hide, protect=("tests/**",))
    assert guarded.review().protected == ("tests/new/x",)
    guarded.set_aside()
    finish(project.opened("touch work; echo 2 >src/app.py; chmod 0 work src"))
    assert project.changed() == ["src/app.py", "work"]


def test_a_refused_turns_locked_files_are_undone_too(tmp_path):
    # Root can read anything, unless it gives that up.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    script = f"from {__name__} import lock_files; lock_files({str(tmp_path)!r})"
    root = Path(__file__).parents[2]
    subprocess.run([*drop, sys.executable, "-c", script], cwd=root, check=True)
