from pathlib import Path

import pytest

from tests.workspaces.project import finish, sh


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


@pytest.mark.parametrize("isolation", ["worktree", "none"])
def test_existing_files_can_be_protected_while_new_ones_are_added(project, isolation):
    host = "echo weak >tests/t.py; rm tests/u.py; touch tests/new.py"
    workspace = project.opened(host, isolation=isolation, protect_existing=("tests/**",))
    assert workspace.review().protected == ("tests/t.py", "tests/u.py")
    assert sh(workspace.path, "ls tests; cat tests/t.py").split() == ["new.py", "t.py", "u.py", "t"]


def test_a_new_file_can_be_edited_until_it_is_on_the_branch(project):
    goal = {"protect_existing": ("tests/**",)}
    held = project.opened("echo draft >tests/new.py", **goal).hold()
    workspace = project.opened("grep draft tests/new.py; echo done >tests/new.py", held, **goal)
    assert workspace.review().protected == ()
    finish(workspace)
    assert project.opened("rm tests/new.py", **goal).review().protected == ("tests/new.py",)


@pytest.mark.parametrize("isolation", ["worktree", "none"])
def test_a_check_that_rewrites_a_protected_file_is_caught_even_if_it_puts_it_back(
    project, isolation
):
    workspace = project.opened(isolation=isolation, protect=("tests/**",))
    workspace.review()
    sh(
        workspace.path,
        "cp -p tests/t.py ../t; echo x | tee tests/u.py >tests/t.py; cp -p ../t tests/t.py",
    )
    assert workspace.end_check() == ("tests/t.py", "tests/u.py")
    sh(workspace.path, "grep u tests/u.py; touch tests/report.xml")
    assert workspace.end_check() == ()


@pytest.mark.parametrize(
    ("host", "caught"),
    [
        ("git merge -q main", ()),
        ("git merge -q main; echo weak >tests/t.py", ("tests/t.py",)),
        ("git merge -q experiment", ("tests/u.py",)),
    ],
)
def test_protected_files_change_only_as_a_merge_of_the_base_changes_them(project, host, caught):
    goal = {"protect": ("tests/**",)}
    finish(project.opened("touch work", **goal))
    project.sh("git branch experiment")
    project.commit("rm tests/u.py", on="experiment")
    project.commit("echo strict | tee tests/t.py >tests/v.py")

    workspace = project.opened(host, **goal)

    assert workspace.review().protected == caught
    assert workspace.end_check() == ()
    assert sh(workspace.path, "cat tests/t.py") == ("strict" if "main" in host else "t")
