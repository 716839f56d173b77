"""The steps that the merge queue, `land` and pull requests are made of."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopx.errors import WorkspaceError
from loopx.model.workspace import Merged, Position
from loopx.workspaces.git.branch import RemoteBranch
from tests.workspaces.project import finish


@pytest.fixture(params=["folder", "url"])
def goal(request, project):
    return {"workspace": project.url() if request.param == "url" else str(project.repo)}


def move_main(project, script):
    commit = project.commit(script)
    project.sh("test ! -d ../remote.git || git push -q ../remote.git main")
    return commit


def test_another_machine_replays_a_sealed_commit_and_can_revert_it(project, goal):
    late = project.opened("mv tests/t.py tests/v.py", slot=1, **goal).seal("Late")
    clash = project.opened("echo 3 >src/app.py", slot=2, **goal).seal("Three")
    tip = finish(project.opened("echo 2 >src/app.py", **goal)).commit
    branch = project.turn(home="b", **goal).branch

    assert late.files == ("tests/t.py", "tests/v.py")
    assert not branch.publish(late.commit, late.parent)
    applied = branch.apply(tip, late).commit
    assert branch.publish(applied, tip)
    assert branch.publish(applied, tip)
    assert (branch.tip(), branch.has_turn(applied, "1-ab")) == (applied, applied)
    assert branch.apply(applied, late) == Merged(applied)
    assert branch.patch(applied).endswith("rename to tests/v.py\n")

    conflict = branch.apply(applied, clash)
    assert (conflict.commit, conflict.conflicts) == ("", ("src/app.py",))
    assert all(text in conflict.detail for text in ("Work", "Three", "+<<<<<<<"))
    assert branch.tree_of(branch.revert(applied, applied, "Undo").commit) == branch.tree_of(tip)
    spare = {f"refs/loopx/g/sealed/{c.commit[:12]}": c is late for c in (late, clash)}
    assert branch.spare_refs() == spare
    branch.drop_refs([*spare, "refs/heads/main"])
    assert (project.turn(home="c", **goal).branch.spare_refs(), branch.base_branch()) == (
        {},
        "main",
    )


def test_a_commit_is_replayed_on_a_rewritten_branch_without_what_was_taken_off(project):
    finish(project.opened("touch unwanted"))
    workspace = project.opened("touch work")
    sealed = workspace.seal("Work")
    project.sh("git branch -f loopx/g main")

    applied = workspace.branch.apply(project.sh("git rev-parse main"), sealed).commit

    assert project.sh(f"git log --format= --name-only main..{applied}") == "work"


@pytest.mark.parametrize("squash", [False, True])
def test_a_branch_is_measured_against_its_base_and_landed_on_it(project, goal, squash):
    branch = project.turn(**goal).branch
    assert (branch.position(), branch.patch()) == (None, "")
    tip = finish(project.opened("echo 2 >src/app.py", **goal)).commit
    stale = move_main(project, "echo 3 >src/app.py")
    assert branch.position() == Position("loopx/g", "main", tip, 1, 1, ("src/app.py",))
    assert branch.patch().endswith("-1\n+2\n")

    base = move_main(project, "echo 1 >src/app.py; touch other")
    merged = branch.merge(branch.base_tip(), tip, "Land", squash=squash).commit
    assert not branch.is_merged()
    assert not branch.move_base(merged, stale)
    assert branch.move_base(merged, base)

    assert (branch.base_tip(), branch.is_merged()) == (merged, True)
    assert branch.contains(merged, tip) != squash


def test_a_base_that_is_checked_out_moves_only_if_no_work_is_lost(project):
    sealed = finish(project.opened("echo 2 >src/app.py; touch new"))
    branch = project.turn().branch
    project.sh("git config merge.autoStash true; echo mine | tee tests/t.py >src/app.py")
    with pytest.raises(WorkspaceError, match=r"src/app\.py"):
        branch.move_base(sealed.commit, sealed.parent)
    project.sh(
        "grep mine src/app.py; git checkout src; echo new >.git/info/exclude; echo mine >new"
    )
    with pytest.raises(WorkspaceError, match="new"):
        branch.move_base(sealed.commit, sealed.parent)

    project.sh("rm new")
    assert branch.move_base(sealed.commit, sealed.parent)
    assert project.sh("cat src/app.py; git status -s") == "2\n M tests/t.py"


def test_a_base_that_is_no_branch_cannot_be_followed(project):
    project.sh("git tag v1; git switch -qd")
    for base in ("v1", project.sh("git rev-parse main"), None):
        with pytest.raises(WorkspaceError, match="Set base to its name"):
            project.turn(base=base).branch.base_branch()


def test_a_folders_branch_goes_to_its_origin_and_a_persons_push_there_is_kept(project):
    first = finish(project.opened("touch a")).commit
    branch = project.turn().branch
    with pytest.raises(WorkspaceError, match="git remote add origin"):
        branch.push_to_origin(first, None)
    project.sh(f"git remote add origin {project.url()}; git -C ../remote.git branch -D loopx/g")
    branch = project.turn().branch

    assert branch.fetch_from_origin("loopx/g") is None
    assert branch.push_to_origin(first, None)
    theirs = project.sh(
        "git clone -qb loopx/g ../remote.git ../c; cd ../c; git commit -q --allow-empty -m Theirs;"
        "git push -q; git rev-parse @"
    )
    assert not branch.push_to_origin(finish(project.opened("touch b")).commit, first)
    assert branch.fetch_from_origin("loopx/g") == theirs
    assert branch.contains(theirs, first)


def test_slots_that_start_at_once_share_one_branch_and_all_get_their_work_on_it(project, goal):
    def work(slot):
        workspace = project.opened(f"touch {slot}", slot=slot, **goal)
        sealed, branch = workspace.seal("Work"), workspace.branch
        while not branch.publish(branch.apply(tip := branch.tip(), sealed).commit, tip):
            pass
        branch.release(sealed.commit)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

    on_branch = project.pushed() if goal["workspace"].startswith("file:") else project.changed()
    assert on_branch == list("0123")


@pytest.fixture
def site():
    """Starts servers that ask for a password, or else redirect. Each notes what it was sent."""
    servers = []

    def start(redirect=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if password := self.headers["Authorization"]:
                    seen.add(base64.b64decode(password.split()[1]).decode())
                self.send_response(302 if redirect else 401)
                self.send_header("Location", f"{redirect}{self.path}")
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
                self.end_headers()

        seen, server = set(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_the_forges_token_goes_to_that_site_alone(project, site, monkeypatch):
    (forge, at_forge), (other, at_other) = site(), site()
    moved, _ = site(redirect=other)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LOOPX_FORGE_TOKEN", "t0ken-t0ken")
    for configured, asked in ((forge, forge), (forge, other), (moved, moved)):
        monkeypatch.setenv("LOOPX_FORGE_URL", configured)
        with pytest.raises(WorkspaceError) as refusal:
            project.turn(workspace=f"{asked}/team/app.git").branch.tip()
        assert "t0ken" not in str(refusal.value)

    assert (at_forge, at_other) == ({"x-access-token:t0ken-t0ken"}, set())


def test_a_slow_clone_delays_no_other_goal(project, monkeypatch):
    is_cloning, may_end = threading.Event(), threading.Event()
    create, url = RemoteBranch._create, project.url()

    def slowly(branch, folder):
        if not is_cloning.is_set():
            is_cloning.set()
            assert may_end.wait(60), "The other goal waited for this one"
        create(branch, folder)

    monkeypatch.setattr(RemoteBranch, "_create", slowly)
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(project.opened, home="a", workspace=url)
        assert is_cloning.wait(60)
        project.opened(home="b", workspace=url)
        may_end.set()
        slow.result()


def test_a_folder_of_refs_may_vanish_while_the_branch_is_read(project, monkeypatch):
    project.opened()
    (sealed := project.repo / ".git/refs/loopx/g/sealed").mkdir(parents=True)
    scandir = os.scandir

    def as_git_tidies_up(path):
        if str(path).rstrip("/") == str(sealed) and sealed.exists():
            sealed.rmdir()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", as_git_tidies_up)
    assert project.turn().branch.position().ahead == 0
    assert not sealed.exists()
