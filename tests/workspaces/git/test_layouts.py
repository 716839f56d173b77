"""Each kind of repository that a person may have, as a folder and behind a URL."""

import pytest

from loopx.model.spec import SandboxSpec
from tests.workspaces.project import finish, sh

ALLOW_FILES = "git -c protocol.file.allow=always"
LFS = "git lfs track '*.bin' >/dev/null; echo big >old.bin; git add .; git commit -qm Large"
SECOND = "echo 2 >src/app.py; git commit -qam Second"
SHA256 = "git init -qb main --object-format=sha256 ../p; cp -r src ../p; cd ../p; git add ."

# Each makes the folder `p` beside the project. Then, what a host must be able to do there.
FOLDERS = {
    "linked worktree": (
        "git worktree add -q ../p; cd ../p; touch x; git add x; git commit -qm X",
        "ls x",
    ),
    "worktree of a bare repository": (
        "git clone -q --bare . ../b; git -C ../b worktree add -q ../p main",
        "",
    ),
    "separate git folder": ("git clone -q --separate-git-dir ../d . ../p", ""),
    "submodule of another": (
        f'git init -q ../s; {ALLOW_FILES} -C ../s submodule -q add "$PWD" p; ln -s s/p ../p',
        "",
    ),
    "shallow": (f'{SECOND}; git clone -q --depth 1 "file://$PWD" ../p', "git log; git fsck"),
    "partial": (
        f"{SECOND}; git config uploadpack.allowFilter true;"
        'git clone -q --filter=blob:none "file://$PWD" ../p',
        "git show HEAD~:src/app.py",
    ),
    "borrowed objects": ("git clone -q --shared . ../p", "git log -p"),
    "sparse": (
        "git clone -q . ../p; git -C ../p sparse-checkout set --sparse-index tests",
        "ls src",
    ),
    "split index": ("git clone -q -c core.splitIndex=true -c feature.manyFiles=true . ../p", ""),
    "detached, packed, tagged": (
        "git clone -q . ../p; cd ../p; git tag -am One v1; git switch -qd; git gc -q",
        "git describe | grep v1; git rev-parse main origin/main",
    ),
    "SHA-256": (f"{SHA256}; git commit -qm First", ""),
    "CRLF": ("git clone -q -c core.autocrlf=true . ../p", "test $(wc -c <src/app.py) = 3"),
    "LFS": (f"{LFS}; cp -r . ../p", "rm old.bin; git checkout -q old.bin; grep big old.bin"),
    "git-crypt": (
        "git-crypt init; echo 'key filter=git-crypt' >.gitattributes; echo plain >key;"
        "git add .; git commit -qm Key; cp -r . ../p",
        "rm key; git checkout -q key; grep plain key",
    ),
}
URLS = {
    "tags": (
        "git tag -am One v1; git clone -q --bare . ../p",
        "git describe | grep v1; git log main",
    ),
    "another default branch": (
        "git switch -qc trunk; touch x; git add x; git commit -qm X; git clone -q --bare . ../p",
        "ls x",
    ),
    "shallow": (f'{SECOND}; git clone -q --bare --depth 1 "file://$PWD" ../p', "git log"),
    "SHA-256": (f"{SHA256}; git commit -qm First", ""),
    "relative submodule": (
        f"git clone -q . ../lib; {ALLOW_FILES} submodule -q add ../lib; git commit -qm Lib;"
        "git clone -q --bare . ../p",
        f"{ALLOW_FILES} submodule -q update --init; ls lib/src",
    ),
}


@pytest.fixture(autouse=True)
def _lfs_is_installed(project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.root / "gitconfig"))
    filters = "clean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\nrequired = true"
    (project.root / "gitconfig").write_text(
        f'[filter "lfs"]\nprocess = git-lfs filter-process\n{filters}\n'
    )


def take_a_turn(project, make, ability, workspace):
    project.sh(make)
    host = (
        f'test -z "$(git status -s)"; {ability or ":"}; echo new >new; git add .; git commit -qm N'
    )
    finish(project.opened(host, workspace=workspace))
    assert sh(project.root / "p", "git diff --name-status HEAD loopx/g") == "A\tnew"


@pytest.mark.parametrize("layout", FOLDERS)
def test_a_turn_works_in_a_folder_that_is(project, layout):
    take_a_turn(project, *FOLDERS[layout], f"{project.root}/p")


@pytest.mark.parametrize("layout", URLS)
def test_a_turn_works_behind_a_url_that_has(project, layout):
    take_a_turn(project, *URLS[layout], f"file://{project.root}/p")


@pytest.mark.parametrize("sandbox", [None, SandboxSpec()], ids=["plain", "sandboxed"])
def test_lfs_files_travel_both_ways_and_between_machines(project, sandbox):
    project.sh(f"{LFS}; git init -qb main --bare ../p")
    url = f"file://{project.root}/p"
    project.sh(f"git remote add origin {url}; git lfs push origin main; git push -q origin main")
    goal = {"workspace": url, "sandbox": sandbox}

    held = project.opened("grep big old.bin; seq 2000 >new.bin", **goal).hold()
    finish(project.opened("grep 2000 new.bin", held, home="b", **goal))

    assert project.sh("git -C ../p show loopx/g:new.bin").startswith("version")
    assert project.sh(f"git clone -qb loopx/g {url} ../clone; tail -1 ../clone/new.bin") == "2000"
