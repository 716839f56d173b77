"""Checks see the commit's files: not an earlier check's, not ignored ones, and not the person's."""

import os

import pytest

from tests.workspaces.project import finish, sh


def test_each_check_sees_the_tree_that_will_be_committed(project):
    workspace = project.opened("echo 2 >src/app.py; touch work")
    workspace.review()
    sh(workspace.path, "echo 3 >src/app.py; rm work; mkdir a; echo b >a/.gitignore; touch a/b")
    workspace.end_check()
    workspace.begin_check()
    assert sh(workspace.path, "git status -s; cat src/app.py") == "M src/app.py\n?? work\n2"

    sh(workspace.path, "mv tests ../moved; ln -s ../moved tests")
    workspace.end_check()
    workspace.begin_check()
    sh(workspace.path, "test ! -L tests; ls tests/t.py ../moved/t.py")


def test_a_file_and_a_folder_can_change_places(project):
    swap = "rm src/app.py; mkdir src/app.py; touch src/app.py/a; rm -r tests; touch tests"
    finish(project.opened(swap))
    assert project.sh("git ls-tree -r --name-only loopx/g").split() == [
        ".gitignore",
        "src/app.py/a",
        "tests",
    ]


def test_a_fresh_checkout_lacks_ignored_files_and_borrows_only_dependencies(project):
    workspace = project.opened(
        "echo lib/ >>.gitignore; mkdir -p lib src/node_modules/p __pycache__;"
        "touch lib/u.sh src/node_modules/p/i.js __pycache__/c; python3 -m venv --without-pip env"
    )
    commit = finish(workspace).commit

    with workspace.checkout(commit) as fresh:
        sh(
            fresh.path,
            "test ! -e lib; ls src/node_modules/p/i.js; env/bin/python -V; touch dropping",
        )
        assert sh(fresh.path, "git rev-parse @") == commit
        assert workspace.uncommitted() == ("lib/u.sh",)

    sh(workspace.path, "test ! -e dropping; ls lib/u.sh src/node_modules/p env/bin; git status")
    assert workspace.uncommitted() == ("lib/u.sh",)


def test_an_ignored_file_is_committed_once_the_host_adds_it_by_force(project):
    project.sh("echo secret >key.log")
    host = "touch a.log b.log tests/c.log; git add -f a.log key.log tests/c.log"
    finish(project.opened(host, copy=("key.log",), protect=("tests/**",)))
    assert project.changed() == ["a.log"]


def test_a_worker_that_dies_in_a_fresh_checkout_leaves_the_workspace_whole(project):
    workspace = project.opened("mkdir node_modules; touch node_modules/p run.log work")
    never_left = workspace.checkout(finish(workspace).commit)
    sh(never_left.__enter__().path, "touch dropping")

    sh(project.opened().path, "ls node_modules/p run.log work; test ! -e dropping")


def test_a_checkout_needs_no_workspace_and_makes_no_branch(project):
    project.sh("echo secret >.env")
    workspace = project.turn(setup="make", copy=(".env",))

    with workspace.checkout(workspace.branch.base_tip()) as fresh:
        sh(fresh.path, "ls .env; touch made")
        fresh.finish_setup()
        fresh.end_check()
        sh(fresh.path, "ls made")

    assert (fresh.path.exists(), workspace.branch.tip()) == (False, None)


def test_a_checkout_beside_the_workspace_has_dependencies_that_lead_to_its_own_files(project):
    finish(
        project.opened(
            "python3 -m venv --without-pip .venv; mkdir node_modules; touch work;"
            "ln -s ../src node_modules/app;"
            'echo "$PWD/src" >"$(echo .venv/lib/*/site-packages)/app.pth";'
            'printf "#!$PWD/.venv/bin/python\\nimport app" >.venv/bin/run; chmod +x .venv/bin/run'
        )
    )
    with project.turn().checkout(project.commit("echo 'print(2)' >src/app.py")) as fresh:
        assert sh(fresh.path, ".venv/bin/run; cat node_modules/app/app.py") == "2\nprint(2)"
    assert sh(project.opened().path, ".venv/bin/run") == ""


@pytest.fixture
def python(project):
    """The person's own environment, with their checkout installed as editable."""
    project.commit("echo 'print(1)' >src/app.py")
    sh(project.root, "python3 -m venv --without-pip env")
    site = next(project.root.glob("env/lib/python*/site-packages"))
    (site / "app.pth").write_text(f"{project.repo}/src\n")
    return f"{project.root}/env/bin/python"


def test_a_check_that_names_the_persons_environment_imports_the_turns_code(project, python):
    base, check = {"PATH": os.defpath}, f"{python} -Bc 'import app'"
    workspace = project.opened("echo 'print(2)' >src/app.py", validate=check)
    env = workspace.environment(base)
    assert (sh(workspace.path, check, base), sh(workspace.path, check, env)) == ("1", "2")
    assert workspace.inspect(env, [check]) is None

    # One that only a script names is found where it usually is.
    project.sh("mv ../env .venv")
    hidden = f"'{project.repo}/.venv/bin/python' -Bc 'import app'"
    assert sh(workspace.path, hidden, project.turn().environment(base)) == "2"


def test_a_check_that_cannot_be_redirected_is_refused(project, python):
    workspace, repo = project.opened(validate=f"{python} -V"), f"'{project.repo}'"
    env = workspace.environment({"PATH": os.defpath})
    refused = [
        f"{python} -I -m pytest",
        f"PYTHONPATH=. {python} -m pytest",
        f"cd {repo} && make test",
        f"npm --prefix={repo} test",
        f"pytest {repo}/tests/t.py",
        ("sh", "-c", f"make -C {repo}"),
    ]
    fine = [
        f"PYTHONPATH=src {python} -m pytest",
        f"PYTHONPATH=.:$PYTHONPATH {python} -m pytest",
        f"sh {repo}/tests/t.py",
        f"diff -r tests {repo}/tests",
        f"git -C {repo} log",
    ]
    assert [c for c in (*refused, *fine) if workspace.inspect(env, [c])] == refused


def test_dependencies_that_only_the_person_has_installed_suggest_a_setup(project):
    project.commit("touch package.json package-lock.json")
    workspace = project.opened()
    assert workspace.dependency_hint() == ""
    project.sh("mkdir node_modules")
    assert workspace.dependency_hint() == 'setup = "npm ci"'
    sh(workspace.path, "mkdir node_modules")
    assert workspace.dependency_hint() == ""
