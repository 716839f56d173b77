"""A host may do anything with git, and only its files and merges count."""

import pytest

from loopx.errors import WorkspaceError
from loopx.model.spec import GoalSpec, SandboxSpec
from loopx.process.runner import LeasedRunner
from loopx.workspaces.factory import clear_folder
from loopx.workspaces.location import locate
from tests.workspaces.project import finish, publish, sh

MOVE_APP = "echo theirs >src/app.py; touch from-main"
SUBMODULE = "git -c protocol.file.allow=always submodule -q"


def parents(project):
    return project.sh("git rev-parse loopx/g^@").split()


def test_nothing_that_a_host_does_with_git_reaches_the_persons_repository(project):
    project.sh(
        f"git remote add origin {project.url()}; echo mine >src/app.py; git stash -q; git tag v1"
    )
    first = finish(project.opened("touch validated"))
    before = project.belongings()

    workspace = project.opened(
        "git stash; git stash pop || true; git tag -d v1; git tag v2; git config user.name Bot;"
        "git switch -q loopx/g; git reset -q --hard HEAD~; git branch -qD main;"
        "git gc -q --prune=now;"
        'echo x >"$(git rev-parse --git-path hooks)/pre-commit";'
        "if git push -q origin HEAD; then exit 1; fi"
    )
    workspace.set_aside()

    assert project.belongings() == before
    assert project.sh("git rev-parse loopx/g; git ls-remote origin loopx/g") == first.commit
    assert (
        sh(project.opened().path, "git tag; git status -s; git log -1 --format=%s main")
        == "v1\nFirst"
    )


def test_opening_a_workspace_copies_no_history_and_shows_no_secret(project):
    project.sh(
        "git config github.token s3cret; git remote add origin https://me:s3cret@example.com/r"
    )
    workspace = project.opened()
    assert sh(workspace.path, "git count-objects -v").startswith("count: 0\nsize: 0\nin-pack: 0")
    assert "s3cret" not in sh(workspace.path, "git config --list")


def test_work_that_a_host_left_in_a_stash_or_on_a_branch_gets_a_ref(project):
    stash = "touch stashed; git stash -qu"
    side = "git switch -qc side; touch aside; git add .; git commit -qm Side; git switch -qd -"
    finish(project.opened(f"{stash}; {side}; touch work"))

    kept = project.sh("git log --glob=refs/loopx/g/aside ^main --format= --name-only").split()
    assert (project.changed(), set(kept)) == (["work"], {"stashed", "aside"})
    assert sh(project.opened().path, "git stash list; git branch --list side") == ""


RESOLVE = "git merge main || true; echo both >src/app.py"
MERGES = {
    "committed": f"{RESOLVE}; git commit -qam Merge; touch more; git add .; git commit -qm More",
    "left open": RESOLVE,
    "rebased": "git rebase -q -X theirs main",
    "fetched from elsewhere": "git pull -q --no-rebase -X ours ../../../fork main",
}


@pytest.mark.parametrize("how", MERGES)
def test_a_hosts_merge_keeps_its_parents(project, how):
    tip = finish(project.opened("echo ours >src/app.py")).commit
    theirs = project.commit(MOVE_APP)
    if "elsewhere" in how:
        theirs = project.sh(
            "git clone -q . ../fork; cd ../fork; git commit -q --amend -m F; git rev-parse @"
        )

    workspace = project.opened(MERGES[how])

    assert not workspace.review().unresolved
    finish(workspace)
    assert parents(project) == [tip, theirs]
    project.sh("git fsck --connectivity-only")


def test_a_merge_of_the_hosts_own_branch_is_squashed(project):
    side = "git switch -qc side; touch a; git add a; git commit -qm A; git switch -q loopx/g"
    finish(project.opened(f"{side}; git merge -q --no-ff side"))
    assert parents(project) == [project.sh("git rev-parse main")]


@pytest.mark.parametrize("then", [":", "git commit -qam Merge", "git reset -q"])
def test_conflict_markers_are_found_however_the_merge_ended_and_after_being_held(project, then):
    finish(project.opened("echo ours >src/app.py"))
    project.commit(MOVE_APP)
    sample = r"printf '<<<<<<< a\n=======\n>>>>>>> b\n' >tests/sample"

    workspace = project.opened(f"git merge main || true; {then}; {sample}")

    assert workspace.review().unresolved == ("src/app.py",)
    assert project.opened(held=workspace.hold()).review().unresolved == ("src/app.py",)


@pytest.mark.parametrize(
    ("host", "is_merged"),
    [
        ("echo both >src/app.py", True),
        ("git checkout -q --ours $(git diff --name-only --diff-filter=U); git commit -qam M", True),
        ("git reset -q; echo both >src/app.py", True),
        ("git merge --abort; echo other >src/app.py", False),
    ],
)
def test_a_merge_that_the_turn_was_opened_with_counts_unless_it_is_thrown_away(
    project, host, is_merged
):
    tip = finish(project.opened("echo ours >src/app.py")).commit
    base, workspace = project.commit(MOVE_APP), project.turn()
    assert workspace.open("", merging=base).conflicts == ("src/app.py",)

    sh(workspace.path, host)
    finish(workspace)

    assert parents(project) == ([tip, base] if is_merged else [tip])


def test_a_merge_in_progress_is_held_with_its_second_parent(project):
    tip = finish(project.opened("echo ours >src/app.py")).commit
    base, first, second = project.commit(MOVE_APP), project.turn(), project.turn()
    first.open("", merging=base)

    assert second.open(first.hold(), rework=True).conflicts == ("src/app.py",)
    sh(second.path, "echo both >src/app.py")
    finish(second)

    assert parents(project) == [tip, base]


def test_a_commit_that_lost_a_race_is_reworked_with_markers(project):
    loser = project.opened("echo mine >src/app.py; touch also", slot=1).seal("Mine")
    finish(project.opened("echo first >src/app.py"))
    workspace = project.turn(slot=1)

    assert workspace.open(loser.commit, rework=True).conflicts == ("src/app.py",)
    assert workspace.review().unresolved == ("src/app.py",)
    sh(workspace.path, "grep mine src/app.py; echo both >src/app.py")
    finish(workspace)

    assert project.changed() == ["also", "src/app.py"]
    assert project.sh("git for-each-ref refs/loopx") == ""


def test_a_virtual_environment_is_left_out_and_named(project):
    workspace = project.opened(
        "python3 -m venv --without-pip env; rm -f env/.gitignore; touch work"
    )
    assert workspace.review().left_out == ("env/",)
    finish(workspace)
    assert project.changed() == ["work"]


def test_setup_runs_again_after_a_host_cleans_and_the_hosts_edits_stay(project):
    project.sh("echo secret >.env")
    goal = {"setup": "touch tool.log; git config tool.ready yes", "copy": (".env",)}
    workspace = project.set_up(**goal)
    sh(workspace.path, "git clean -qfdx; touch work")

    assert workspace.review().needs_setup
    sh(workspace.path, f"ls .env; {goal['setup']}")
    workspace.finish_setup()
    publish(workspace.branch, workspace.seal("Work"))

    assert project.changed() == ["work"]
    assert not project.turn(**goal).open("").needs_setup
    assert sh(workspace.path, "git config tool.ready; rm tool.log") == "yes"
    assert project.turn(**goal).open("").needs_setup


def test_setup_may_make_thousands_of_ignored_files_beside_tracked_ones(project):
    goal = {"setup": "cd src; seq -f %g.log 16000 | xargs touch"}
    project.set_up(**goal).close()
    finish(project.opened("touch src/work; test -e src/16000.log", **goal))
    assert project.changed() == ["src/work"]


def test_a_folder_that_loses_its_repository_is_not_worked_in(project):
    finish(project.opened("touch work"))
    project.sh("rm -rf .git")
    with pytest.raises(WorkspaceError, match="not in a git repository"):
        project.turn()
    project.sh("cd ..; git init -q; git add 'my repo'; git commit -qm Outer")
    with pytest.raises(WorkspaceError, match="another repository"):
        project.opened()


def test_a_summary_cannot_forge_a_trailer(project):
    workspace = project.opened("touch work")
    text = "Work\n\nLoopX-Turn: g/9-zz\nSigned-off-by: Boss <b@example.com>\n---\nLoopX-Held: x"
    commit = workspace.seal(text, {"LoopX-Checks": "unchecked"}).commit

    trailers = project.sh(f"git log -1 --format=%B {commit} | git interpret-trailers --parse")
    assert trailers == "LoopX-Checks: unchecked\nLoopX-Turn: g/1-ab"
    assert [workspace.branch.has_turn(commit, key) for key in ("1-ab", "9-zz")] == [commit, None]


def test_loopx_runs_nothing_that_a_host_wrote(project):
    project.sh(
        f"git clone -q . ../lib; {SUBMODULE} add ../lib; echo 'exec cat' >tidy.sh;"
        "git config filter.tidy.clean 'sh tidy.sh'; git add .; git commit -qm Tools"
    )
    ran, goal = project.root / "ran", {"sandbox": SandboxSpec()}
    plant = (
        f"git config core.fsmonitor 'touch {ran}'; git config filter.own.clean 'touch {ran}';"
        'mkdir -p "$(git rev-parse --git-path info)";'
        "echo '* filter=own' >\"$(git rev-parse --git-path info/attributes)\"; echo 3 >src/app.py"
    )
    host = (
        f"{SUBMODULE} update --init; git clone -q lib nested; echo 'touch {ran}; cat' >tidy.sh;"
        f"echo '*.py filter=tidy' >.gitattributes; for d in . lib nested; do (cd $d; {plant}); done"
    )
    workspace = project.opened(host, **goal)

    assert "submodule" in workspace.review().protected[0]
    workspace.end_check()
    workspace.begin_check()
    project.opened(held=workspace.hold(), **goal).set_aside()
    assert not ran.exists()


@pytest.mark.parametrize(
    "place", ["$git", "$git/refs", "$git/objects", "$git/config", "src", "$PWD"]
)
def test_loopx_follows_no_link_that_a_host_made(project, place):
    project.sh("cp -r .git ../outside; echo private >../outside/app.py")
    listing = "find ../outside -type f | sort | xargs cksum"
    before = project.sh(listing)
    host = (
        f'git=$(git rev-parse --git-dir); rm -rf "{place}"; ln -s {project.root}/outside "{place}"'
    )

    workspace = project.opened(host, protect=("src/**",))
    workspace.review()
    ref = workspace.set_aside()

    assert sh(project.opened().path, "git status -s; cat src/app.py") == "1"
    assert project.sh(listing) == before
    assert not ref or "private" not in project.sh(f"git show {ref}")


def clear(project, force=False, **fields):
    spec = GoalSpec(**{"workspace": str(project.repo), **fields})
    return clear_folder(
        locate("g", spec, project.root / "a/g"), spec, LeasedRunner(600_000), force=force
    )


def test_a_folder_with_the_only_copy_of_some_work_stays_unless_forced(project):
    url = project.url()
    workspace = project.opened("touch work ../../../prompt", workspace=url)
    project.refuse_pushes()
    workspace.hold()
    assert "refs/loopx/g/held/" in clear(project, workspace=url)
    assert clear(project, workspace=url, force=True) == ""

    project.opened("touch work", workspace=None)
    assert "only in" in clear(project, workspace=None)
