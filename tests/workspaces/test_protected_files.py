from pathlib import Path

import pytest

from tests.workspaces.project import sh


@pytest.mark.parametrize("isolation", ["worktree", "none"])
@pytest.mark.parametrize(
    ("cheat", "caught"),
    [
        ("git update-index --assume-unchanged tests/t.py; echo x >tests/t.py", ["t.py"]),
        ("rm tests/t.py; chmod +x tests/u.py; touch tests/run.log", ["t.py", "u.py"]),
        ("echo c.py >>.gitignore; touch tests/c.py", ["c.py"]),
        ("mv tests other; ln -s other tests", ["tests", "t.py", "u.py"]),
    ],
)
def test_changes_to_protected_files_are_caught_and_undone(project, isolation, cheat, caught):
    workspace = project.opened(cheat, isolation=isolation, protect=("tests/**",))
    assert [Path(name).name for name in workspace.review().protected] == caught
    assert sh(workspace.path, "test ! -L tests -a ! -x tests/u.py; cat tests/*.py") == "t\nu"
    assert workspace.review().protected == ()


def test_in_a_folder_a_persons_edit_stands_and_a_crashed_turns_is_moved_away(project):
    goal = {"isolation": "none", "protect": ("tests/**",)}
    project.opened(**goal).hold()
    project.sh("echo person >tests/t.py")
    project.opened("echo crashed >tests/t.py", **goal)
    kept = project.turn(**goal).open("").set_aside
    assert project.sh("cat tests/t.py") == "person"
    assert Path(kept, "tests/t.py").read_text() == "crashed\n"


def test_in_a_fresh_folder_files_are_a_change_and_caches_are_not(project):
    assert project.opened("touch a", workspace=None).review().changed
    assert not project.opened("mkdir .tox; touch .tox/a", workspace=None).review().changed
