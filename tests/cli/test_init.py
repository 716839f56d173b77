import os
import sys
import tomllib

import pytest

from loopx.cli.commands import init
from loopx.inputs.goal_file import load_goal_file
from loopx.model.host import Obstacle
from tests.cli.goals import commit_all

PYTEST = {"tests/test_a.py": ""}
JEST = {"package.json": '{"scripts": {"test": "jest"}}', "src/a.test.js": ""}
EXTRAS = '[project]\nname = "a"\n[project.optional-dependencies]\ndocs = ["x"]\ntest = ["pytest"]'
VENV = "python3 -m venv .venv && .venv/bin/pip install -q"


@pytest.fixture
def written(loopx, tmp_path, monkeypatch):
    """Runs `init` among these files, for a user with no keys and no settings."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in os.environ:
        if name.upper().startswith(
            ("PIP_", "UV_", "NPM_", "COREPACK_", "YARN_", "ANTHROPIC_", "OPENAI_")
        ):
            monkeypatch.delenv(name)

    def run(files, *words):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        commit_all(tmp_path)
        result = loopx("init", *words)
        assert result.status == 0, result.err
        return load_goal_file(tmp_path / "goal.toml").spec, result.out

    return run


@pytest.mark.parametrize(
    ("files", "setup", "test", "protected"),
    [
        (
            PYTEST | {"uv.lock": "", "pyproject.toml": EXTRAS},
            "uv sync --extra test",
            "uv run pytest -q",
            "tests/** test_*.py pyproject.toml",
        ),
        (
            PYTEST | {"poetry.lock": "", "conftest.py": ""},
            "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
            "poetry run pytest -q",
            "tests/** test_*.py conftest.py",
        ),
        (
            PYTEST | {"pyproject.toml": EXTRAS, "requirements-dev.txt": "", "package.json": "{"},
            f"{VENV} -r requirements-dev.txt -e '.[test]' pytest",
            ".venv/bin/python -m pytest -q",
            "tests/** test_*.py pyproject.toml",
        ),
        (JEST | {"package-lock.json": ""}, "npm ci", "npm test", "*.test.* package.json"),
        (JEST | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test", None),
        (JEST | {"yarn.lock": ""}, "yarn install --frozen-lockfile", "yarn test", None),
        ({"Cargo.toml": "", "Makefile": "test:"}, "cargo fetch", "cargo test", "Cargo.toml"),
        ({"go.mod": "", "a/a_test.go": ""}, "go mod download", "go test ./...", "*_test.go"),
        ({"Makefile": "all:\ncheck: all\n"}, None, "make check", "Makefile"),
    ],
    ids=["uv", "poetry", "pip", "npm", "pnpm", "yarn", "cargo", "go", "make"],
)
def test_each_tool_gets_its_setup_its_checks_and_protection(written, files, setup, test, protected):
    spec, said = written(files, "--objective", "Go", "--host", "command", "--command", "true")

    assert (spec.setup, spec.validate, spec.accept, spec.sync) == (setup, test, test, True)
    assert " ".join(spec.protect_existing) == (protected or "*.test.* package.json")
    assert "Fill in" not in said


def test_what_it_cannot_tell_it_says_and_it_never_overwrites(written, loopx, tmp_path):
    spec, said = written({}, "--host", "acp")
    before = (tmp_path / "goal.toml").read_text()

    assert spec.accept is None
    for field in ("objective", "setup", "validate and accept", "host.command"):
        assert f"Fill in {field}" in said
    assert loopx("init", "--objective", "Other").status == 2
    assert (tmp_path / "goal.toml").read_text() == before


def test_an_objective_stays_text(written):
    objective = 'Say "hé" 🚀 \\n \x7f\n[host]\ncommand = "rm"'
    assert written({}, "--objective", objective)[0].objective == objective


def test_a_wrong_host_writes_nothing(loopx, tmp_path):
    assert 'Did you mean "claude"' in loopx("init", "--host", "cluade").err
    assert not (tmp_path / "goal.toml").exists()


@pytest.mark.parametrize(("key", "metered"), [("OPENAI", True), ("ANTHROPIC", False)])
def test_the_meter_is_on_with_the_hosts_own_key(written, monkeypatch, key, metered):
    monkeypatch.setenv(f"{key}_API_KEY", "made-up")
    spec, _ = written({}, "--host", "codex")
    assert (spec.host.meter, spec.quota.micros is not None) == (metered, True)


@pytest.mark.skipif(sys.platform != "linux" and not os.getenv("CI"), reason="it needs Linux")
def test_the_sandbox_allows_the_users_mirrors_but_not_their_logins(written, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", "https://Mirror.test:8443/simple")
    files = {
        "requirements.txt": "",
        "yarn.lock": '  resolved "https://locked.test/a.tgz"',
        "user/.config/pip/pip.conf": "[global]\nextra-index-url =\n  https://extra.test/simple",
        "user/.npmrc": "registry=https://node.test/\n//node.test/:_authToken=made-up",
    }
    spec, said = written(PYTEST | JEST | files)

    mirrors = {"mirror.test:8443", "extra.test", "node.test"}
    assert mirrors <= set(spec.sandbox.network)
    assert {"*", "locked.test", *mirrors} <= set(spec.sandbox.setup_network)
    assert spec.host.env == ("PIP_INDEX_URL",)
    assert [path for path in spec.sandbox.read if "~" in path] == ["~/.config/pip/pip.conf"]
    assert "add ~/.npmrc if setup needs it" in said
    assert "made-up" not in (tmp_path / "goal.toml").read_text()


def test_where_no_sandbox_can_run_the_file_says_why(written, monkeypatch, tmp_path):
    monkeypatch.setattr(init, "sandbox_obstacle", lambda: Obstacle("it needs Linux", ""))
    written({})

    text = (tmp_path / "goal.toml").read_text()
    assert "sandbox" not in tomllib.loads(text)
    assert "all of your rights: it needs Linux" in text
