import os
import subprocess

import pytest
from msgspec.structs import replace

from tests.support.inline import InlineWorker

CURL = "curl -fsS --noproxy ''"


def git(folder, *words):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


@pytest.fixture
def project(home):
    folder = home / "project"
    folder.mkdir()
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text("the user's secret")
    for words in (("init", "-qb", "main"), ("add", "."), ("commit", "-qm", "Start")):
        git(folder, *words)
    return folder


@pytest.fixture
def worker(settings, home):
    with InlineWorker(settings) as worker:
        yield worker


def run(worker, host, **fields):
    """Take all the turns that a sandboxed goal can have, and return it."""
    goal = {"id": "g", "objective": "Work", "accept": "true", "sandbox": True, **fields}
    host = host if isinstance(host, dict) else {"command": host}
    worker.client.submit({"quota": {"turns": 1}, "host": host, **goal})
    worker.drain()
    return worker.client.goal("g")


def log_of(worker):
    return "".join(chunk["text"] for chunk in worker.client.logs("g")["chunks"])


def test_a_git_goal_completes_and_its_programs_see_nothing_of_the_users(
    worker, project, home, settings, redis_server
):
    port = redis_server.url.rpartition(":")[2].partition("/")[0]
    blind = (
        f"! cat {home}/secret && ! cat {project}/.env && ! ls {settings.home}/workspaces/*/other"
        f" && ! curl -s telnet://127.0.0.1:{port} && ! touch ../conftest.py"
    )
    (settings.home / "workspaces" / settings.namespace / "other").mkdir(parents=True)
    host = f"{blind} && test -e ~/set-up && echo 1 > a && git add a && git commit -m Mine"
    checks = {"setup": f"{blind} && touch ~/set-up", "validate": blind, "accept": blind}
    goal = run(worker, host, workspace=str(project), **checks)
    assert goal["status"] == "complete", log_of(worker)
    assert git(project, "show", "loopx/g:a") == "1"


@pytest.mark.parametrize("isolation", ["worktree", "none"])
def test_nothing_that_a_host_tells_git_runs_outside(worker, project, tmp_path, isolation):
    ran = tmp_path / "ran-outside"
    host = f"""
        printf '#!/bin/sh\\ntouch {ran}\\n' > tell; chmod +x tell
        echo '* filter=x' > .gitattributes
        git add .; git commit -m Mine || exit
        d=$(git rev-parse --git-dir); mkdir -p $d/hooks
        for h in pre-commit reference-transaction post-index-change; do cp tell $d/hooks/$h; done
        for n in core.fsmonitor filter.x.clean filter.x.smudge; do git config $n $PWD/tell; done
        echo .. > $d/commondir; true"""
    goal = run(worker, host, workspace=str(project), isolation=isolation)
    assert goal["status"] == "complete", log_of(worker)
    git(project, "commit", "--allow-empty", "-am", "The user's")
    assert not ran.exists()


def test_a_refusal_is_logged_and_explained_and_setup_has_its_own_list(worker, site):
    fetch = f"{CURL} http://{site.address}/"
    run(worker, fetch, setup=fetch, sandbox={"setup_network": [site.address]})
    line = f'network = ["{site.address}"]'
    assert len(site.seen) == 1
    assert line in log_of(worker)
    assert any(line in note for note in worker.client.should_run("g")["notes"])


def test_only_the_host_gets_a_model_key(worker, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-of-the-worker")
    host = {"command": 'test -n "$OPENAI_API_KEY"', "env": ["OPENAI_API_KEY"]}
    keyless = "! grep -a a-key-of-the-worke[r] /proc/*/environ"
    assert run(worker, host, setup=keyless, accept=keyless)["status"] == "complete"


def test_where_it_cannot_run_nothing_runs(worker, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    run(worker, f"touch {tmp_path}/ran", setup=f"touch {tmp_path}/ran")
    assert "no user namespaces" in str(worker.client.should_run("g")["blockers"])
    assert (worker.results("g"), (tmp_path / "ran").exists()) == ([], False)


@pytest.mark.parametrize("asks_for_more", [False, True])
def test_a_goal_can_only_narrow_what_a_worker_requires(settings, home, site, asks_for_more):
    (home / "open").mkdir()
    rule = replace(settings, sandbox="required", sandbox_write=(str(home / "open"),))
    sandbox = asks_for_more and {"network": [site.address], "read": ["~"], "write": ["~"]}
    with InlineWorker(rule) as worker:
        host = f"touch ~/open/made ~/made; cat ~/secret; {CURL} http://{site.address}/; true"
        assert run(worker, host, sandbox=sandbox)["status"] == "complete"
        assert f"LOOPX_SANDBOX_NETWORK={site.address}" in log_of(worker)
        assert "user's secret" not in log_of(worker)
    assert (site.seen, list(home.rglob("made"))) == ([], [home / "open/made"])


def test_a_python_host_is_refused_where_the_sandbox_is_required(settings):
    with InlineWorker(replace(settings, sandbox="required")) as worker:
        run(worker, {"kind": "python", "callable": "os:getcwd"}, sandbox=False)
        assert "a Python host cannot" in str(worker.client.should_run("g")["blockers"])
        assert worker.results("g") == []


LINKS = {
    "a protected folder": "rm -r tests; ln -s {outside} tests",
    "a protected file": "ln -sf {outside}/t tests/t",
    "a copied folder": "rm -r local; ln -s {outside} local",
    "a dependency folder": "ln -s {outside} .venv; ln -s {outside} node_modules",
    "its result": "ln -s {outside}/t $LOOPX_RESULT",
    "git's own files": """d=$(git rev-parse --git-dir) || exit 0
        for name in HEAD index MERGE_HEAD config packed-refs; do ln -sf {outside}/t $d/$name; done
        for name in refs info objects; do rm -r $d/$name; ln -s {outside} $d/$name; done
        ln -sf {outside}/t .git""",
}


@pytest.mark.parametrize(
    ("isolation", "link"),
    [*(("worktree", link) for link in LINKS), *(("none", link) for link in list(LINKS)[:2])],
)
def test_a_hosts_link_leads_no_read_or_write_outside(worker, project, home, isolation, link):
    outside = home / "outside"
    for folder in (outside, project / "tests", project / "local"):
        folder.mkdir()
        (folder / "t").write_text("outside secret" if folder == outside else "theirs")
    git(project, "add", "tests")
    git(project, "commit", "-m", "Tests")
    host = f"cat tests/t local/t; echo 1 >> a; {LINKS[link].format(outside=outside)}; true"
    fields = {"copy": ["local"]} if isolation == "worktree" else {}
    fields |= {"workspace": str(project), "protect": ["tests/**"], "quota": {"turns": 2}}
    run(worker, host, isolation=isolation, accept="cat */t; false", **fields)
    assert worker.results("g")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"t": "outside secret"}
    assert "outside secret" not in f"{log_of(worker)} {worker.client.history('g')}"
