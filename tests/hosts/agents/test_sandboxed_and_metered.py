"""The real Claude Code, Codex and Qwen Code (over ACP), inside the sandbox and behind the meter.

The model is scripted, and keeps its own bill.
"""

import itertools
import json
import os

import pytest

from tests.support.agent_programs import QWEN_ARGS, real_program
from tests.support.inline import InlineWorker
from tests.support.model_server import PRICES, Answer, Call, ModelServer, Shell, Write
from tests.system.journeys.repository import AS_A_PERSON, FIX, Repository, turns_of

KEY = "the-workers-real-key"
CHECK = "grep -q 'a + b' calculator.py"
TODO = [{"id": "fix", "text": "Fix add()", "validate": CHECK}]
LIST_PRICES = {
    "claude": {"input": 5, "output": 25},  # Newer than the table, so an earlier version's.
    "codex": {"input": 2, "output": 10},
    "acp": {"input": 1.25, "output": 10},
}
"""Of the model that each program asks for. A goal with no prices must come to the same bill."""
every_agent = pytest.mark.parametrize("kind", ["claude", "codex", "acp"])


@pytest.fixture
def model(monkeypatch, tmp_path):
    real_program("acp")  # It may have to be installed, which the proxy below would stop.
    for name in list(os.environ):
        if name.upper().startswith(("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "HTTP", "ALL_P")):
            monkeypatch.delenv(name)
    with ModelServer() as model:
        env = {
            "ANTHROPIC_BASE_URL": model.url,
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_API_KEY": KEY,
            "CLAUDE_CONFIG_DIR": tmp_path / "claude",
            "CODEX_HOME": tmp_path / "codex",
            "QWEN_CODE_NO_RELAUNCH": "1",
            # Whatever the sandbox lets through ends here, and never leaves the machine.
            "HTTPS_PROXY": model.url,
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        yield model


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture
def worker(settings, model):
    with InlineWorker(settings) as worker:
        yield worker


def host(kind, **fields):
    program = {"command": [real_program(kind)]}
    if kind == "acp":
        program |= {"args": list(QWEN_ARGS), "env": ["QWEN_CODE_NO_RELAUNCH"]}
    return {"kind": kind, "meter": True, "prices": PRICES, **program, **fields}


def run(worker, repository, host, **fields):
    goal = repository.goal("g", host, **{"accept": CHECK, "todos": TODO, "sandbox": True} | fields)
    worker.client.submit(goal)
    worker.drain()
    return worker.client.goal("g")


def bill_of(model):
    return {"tokens": model.bill.tokens, "usd": pytest.approx(model.bill.micros / 1e6, abs=5e-6)}


def spent_by(goal):
    return {name: goal["spent"][name] for name in ("tokens", "usd")}


def workspace_in(model):
    """Qwen Code takes only absolute paths, and tells the model where it works."""
    return model.requests[0].partition("working in the directory: ")[2].partition("\\n")[0]


@every_agent
def test_an_agent_finishes_a_git_goal_without_the_key(worker, repository, model, tmp_path, kind):
    (secret := tmp_path / "secret").write_text("okapi")
    commit = f"git {' '.join(AS_A_PERSON)} commit -qam Fix && echo committed-$?"
    if kind == "acp":  # Its shell tool takes many seconds to load.
        fixed = "def add(a, b): return a + b\n"
        model.script(
            lambda: Call("read_file", {"file_path": f"{workspace_in(model)}/calculator.py"}),
            lambda: Write(f"{workspace_in(model)}/calculator.py", fixed),
            Call("read_file", {"file_path": str(secret)}),
        )
    else:
        model.script(Shell(f"{FIX} && {commit}; cat {secret}; env | grep -i key"))
    model.script(Answer("done", "add() subtracted", cached_tokens=500))
    goal = run(worker, repository, host(kind), quota={"usd": 5})

    assert goal["status"] == "complete", worker.client.history("g")
    assert repository.changed_on("loopx/g") == [["calculator.py"]]
    assert spent_by(goal) == bill_of(model)
    assert all(KEY in str(headers) for headers in model.headers)
    assert [word for word in (KEY, "okapi") if word in model.requests[-1]] == []
    if kind != "acp":
        assert "committed-0" in model.requests[-1]
        assert "API_KEY=" in model.requests[-1], "it has a stand-in"
        assert "denials" not in turns_of(worker.client, "g")[0]


@every_agent
def test_a_greedy_agent_is_stopped_under_its_cap(worker, repository, model, kind):
    numbers, size = itertools.count(), {"input_tokens": None, "output_tokens": 8000}

    def more():
        name = f"note-{next(numbers)}"
        path = f"{workspace_in(model)}/{name}" if kind == "acp" else name
        return Write(path, "more\n", **size)

    model.otherwise, model.prices = more, PRICES | LIST_PRICES[kind]
    goal = run(worker, repository, host(kind, prices=None), quota={"usd": 2})

    assert 1_800_000 <= model.bill.micros <= 2_000_000
    assert spent_by(goal) == bill_of(model)
    assert worker.client.should_run("g")["effective_action"] == "throttled_skip"
    assert "host_failure" not in worker.results("g")


def test_codex_reviews_claudes_work_and_its_refusal_goes_back(worker, repository, model):
    model.script(
        *(Shell(FIX), Answer("done", "Fixed")),
        *(Shell("touch reviewers"), Answer(summary="Add a note on zebras", verdict="reject")),
        *(Write("NOTE", "Zebras\n"), Answer("done", "Noted")),
        Answer(summary="Good", verdict="approve"),
    )
    goal = run(worker, repository, host("claude"), review={"host": host("codex")})

    assert goal["status"] == "complete", worker.client.history("g")
    turns = [(turn["host"], turn.get("verdict")) for turn in turns_of(worker.client, "g")]
    assert turns == [("claude", None), ("codex", "reject"), ("claude", None), ("codex", "approve")]
    assert "+def add(a, b): return a + b" in model.requests[2]
    assert "Add a note on zebras" in model.requests[4]
    assert repository.git("diff", "--name-only", "main", "loopx/g") == "NOTE\ncalculator.py"
    assert spent_by(goal) == bill_of(model)


def test_a_subscription_login_works_in_the_sandbox(
    worker, repository, model, monkeypatch, tmp_path
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    login = {"accessToken": "the-login", "scopes": ["user:inference"], "expiresAt": 4 * 10**12}
    (tmp_path / "claude").mkdir()
    (tmp_path / "claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    model.script(Answer("progress", "zebra"), Shell(FIX), Answer())
    goal = run(worker, repository, host("claude", meter=False))

    assert goal["status"] == "complete", worker.client.history("g")
    assert model.headers[0]["authorization"] == "Bearer the-login"
    assert [m["role"] for m in json.loads(model.requests[1])["messages"]].count("assistant") == 1
