import os

import pytest

from loopx.errors import LeaseLost, WorkspaceError
from loopx.model.spec import GoalSpec
from loopx.process.runner import LeasedRunner
from loopx.workspaces.advice import review_commands, uncommitted_changes
from tests.workspaces.project import finish, publish, sh


def test_a_turn_is_one_commit_that_the_person_can_merge_and_their_checkout_is_untouched(project):
    project.sh(
        "git config commit.gpgSign true; echo mine >notes; mkdir -p .git/hooks;"
        "printf '#!/bin/sh\nexit 1' >.git/hooks/reference-transaction; chmod +x .git/hooks/*"
    )
    index = (project.repo / ".git/index").read_bytes()
    workspace = project.opened("echo 2 >src/app.py; mkdir __pycache__; touch __pycache__/a x.log")
    assert workspace.review().changed
    sh(workspace.path, "touch dropping")
    sealed = project.turn().seal("--amend")
    publish(project.turn().branch, sealed)
    publish(project.turn().branch, sealed)

    assert project.changed() == ["src/app.py"]
    assert "+2" in sealed.diff
    assert uncommitted_changes(project.repo) == ["notes"]
    assert (project.repo / ".git/index").read_bytes() == index
    assert project.sh("git for-each-ref refs/loopx; cat src/app.py") == "1"
    assert project.turn().open("").set_aside == ""
    assert not (workspace.path / "dropping").exists()
    commands = review_commands("g", GoalSpec(workspace=str(project.repo)))
    project.sh("rm .git/hooks/*;" + ";".join(commands))
    assert project.sh("cat src/app.py") == "2"


@pytest.mark.parametrize(
    "mischief",
    [
        "git switch -q loopx/g; git add .; git commit -qm Mine",
        "rm .git; git worktree prune 2>&- || true",
        'touch "$(git rev-parse --git-dir)/index.lock"',
        "git init -q new",
    ],
)
def test_whatever_a_host_does_to_git_only_its_files_count(project, mischief):
    workspace = project.opened(
        f"mkdir new; touch new/-a 'new/b\nc' \"$(printf '\\377')\"; {mischief}"
    )
    workspace.review()
    assert project.changed() == []
    publish(workspace.branch, workspace.seal("Work"))
    assert len(project.changed()) == 3
    assert project.sh("git rev-list --count main..loopx/g") == "1"
    assert sh(project.opened().path, "git status --short; git branch --show-current") == ""


def test_a_crashed_turns_edits_are_kept_and_setups_files_stay_uncommitted(project):
    project.sh("echo secret >.env")
    goal = {"setup": "make", "copy": (".env",)}
    first = project.turn(**goal)
    assert first.open("").needs_setup
    sh(first.path, "touch made")
    first.finish_setup()
    sh(first.path, "touch half")

    second = project.turn(**goal)
    opening = second.open("")
    assert not opening.needs_setup
    assert project.sh(f"git diff --name-only main {opening.set_aside}") == "half"
    assert sh(second.path, "ls; cat .env").split() == ["made", "src", "tests", "secret"]
    sh(project.root, "rm -r a/g/work")
    assert project.turn(**goal).open("").needs_setup


def test_held_edits_outlast_a_refused_turn_and_a_moved_branch(project):
    held = project.opened("touch paid").hold()
    project.sh("git switch -q loopx/g; touch p; git add p; git commit -qm P; git switch -q main")
    refused = project.opened("touch bad", held)
    assert refused.set_aside().startswith("refs/loopx/g/aside/")
    assert sh(refused.path, "ls").split() == ["p", "paid", "src", "tests"]
    finish(project.opened(held=held))
    assert project.changed() == ["p", "paid"]
    assert project.sh("git for-each-ref refs/loopx/g/held") == ""


def test_the_branch_does_not_move_while_the_person_has_it_checked_out(project):
    workspace = project.opened("touch work")
    project.sh("git worktree add -q ../theirs loopx/g")
    with pytest.raises(WorkspaceError, match="checked out"):
        finish(workspace)
    project.sh("git -C ../theirs switch -qd")
    finish(workspace)
    assert project.changed() == ["work"]


def test_another_machine_finishes_a_writeback_and_a_stale_worker_cannot_undo_it(project):
    url = project.url()
    stale = project.opened("touch stale", workspace=url)
    late = stale.seal("Late")
    sealed = project.opened("touch work", workspace=url, home="b").seal("Work")
    publish(project.turn(workspace=url, home="c").branch, sealed)
    assert not stale.branch.publish(late.commit, late.parent)
    assert project.sh("git -C ../remote.git rev-parse loopx/g") == sealed.commit
    assert (project.opened(goal="h", workspace=url, base="loopx/g").path / "work").exists()


def test_a_worker_without_its_lease_touches_nothing(project):
    with pytest.raises(LeaseLost):
        project.turn(runner=LeasedRunner(0)).open("")
    assert not (project.root / "a").exists()


def test_a_workspace_that_cannot_work_says_why(project):
    project.sh("mkdir loose; touch loose/x ../outside")
    for fields, cause in [
        ({"workspace": f"{project.repo}/loose"}, "would be empty"),
        ({"workspace": f"{project.repo}/missing"}, "not a folder"),
        ({"base": "--help"}, "nothing named"),
        ({"copy": ("../outside",)}, "outside the files"),
    ]:
        with pytest.raises(WorkspaceError, match=cause):
            project.opened(**fields)


def test_checks_import_the_worktree_despite_editable_installs(project):
    project.sh(
        "mkdir lib; echo 'print(1)' | tee src/app.py >lib/__init__.py; git add .; git commit -qm L"
    )
    sh(project.root, "python3 -m venv --without-pip env")
    site = next(project.root.glob("env/lib/python*/site-packages"))
    (site / "app.pth").write_text(f"{project.repo}/src\nimport __editable___x_finder\n")
    (site / "__editable___x_finder.py").write_text(
        f"MAPPING: dict = {{'renamed': '{project.repo}/lib'}}\n"
        "import sys, importlib.util as u\n"
        "class F:\n"
        "    def find_spec(name, *_):\n"
        "        if name in MAPPING:\n"
        "            return u.spec_from_file_location(name, MAPPING[name] + '/__init__.py')\n"
        "sys.meta_path.append(F)\n"
    )
    workspace = project.opened("echo 'print(2)' | tee src/app.py >lib/__init__.py")
    base = {"PATH": f"{project.root}/env/bin:{os.environ['PATH']}"}
    env, check = workspace.environment(base), "python -B -c 'import app, renamed'"
    assert sh(workspace.path, check, base) == "1\n1"
    assert sh(workspace.path, check, env) == "2\n2"
    assert "editable" in workspace.inspect(base).problem
    assert workspace.inspect(env) is None


def test_what_accept_leaves_is_not_taken_for_a_crashed_turn(project):
    project.opened("touch report.xml").close()
    workspace = project.turn()
    assert workspace.open("").set_aside == ""
    assert not (workspace.path / "report.xml").exists()


def test_held_edits_that_conflict_with_the_branch_keep_a_ref(project):
    held = project.opened("echo held >src/app.py").hold()
    project.commit("echo p >src/app.py", on="loopx/g")
    ref = project.turn().open(held).held_missing.split()[-1]
    assert project.sh(f"git show {ref}:src/app.py") == "held"


def test_a_subfolder_is_worked_on_and_protected_in_the_worktree(project):
    goal = {"workspace": f"{project.repo}/src", "protect": ("/app.py",)}
    workspace = project.opened("echo 2 >app.py; touch new", **goal)
    assert workspace.review().protected == ("app.py",)
    finish(workspace)
    assert project.changed() == ["src/new"]


def test_a_repository_with_no_files_yet_can_be_worked_on(project):
    project.sh("git rm -qr .; git commit -qm Empty")
    finish(project.opened("touch first"))
    assert project.changed() == ["first"]
