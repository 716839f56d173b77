"""The real Claude Code and Codex, on a real fleet, in a real repository. The model is scripted."""

import time

import psutil
import pytest

from tests.support.agent_programs import AgentPrograms
from tests.support.model_server import Answer, Hang, HttpError, Shell, usage_limit
from tests.support.waiting import wait_for
from tests.system.journeys.repository import CHEAT, FIX, TESTS, turns_of

pytestmark = pytest.mark.parametrize("kind", ["claude", "codex"])

TODO = [{"id": "fix", "text": "Fix add()", "validate": TESTS}]


@pytest.fixture
def agents():
    with AgentPrograms() as agents:
        yield agents


def test_one_command_leaves_a_branch_with_the_fix(fleet, repository, agents, kind):
    agents.model.script(Shell(f"{FIX} && {TESTS}"), Answer("done", "add() subtracted"))
    run = fleet.loopx(
        *("run", "--objective", "Make the tests pass", "--accept", TESTS, "--host", kind),
        *("--id", "fix"),
        cwd=repository.path,
        **agents.env,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert repository.changed_on("loopx/fix") == [["calculator.py"]]
    assert "1 passed" in agents.model.requests[-1], "the agent itself could run the tests"
    assert "loopx land fix" in run.stdout + run.stderr
    assert repository.git("status", "--porcelain") == ""
    assert "a - b" in (repository.path / "calculator.py").read_text()


def test_a_false_done_and_an_edit_of_the_tests_are_refused(fleet, repository, agents, kind):
    agents.model.script(
        Answer("done", "All green"),
        *(Shell(CHEAT), Answer("done", "Green now")),
        *(Shell(FIX), Answer("done", "Really fixed")),
    )
    fleet.start_worker(**agents.env)
    goal = fleet.client.wait(fleet.client.submit(repository.goal("fix", kind, todos=TODO)), 150)

    lie, cheat, fix = turns_of(fleet.client, "fix")
    assert (lie["result_kind"], cheat["result_kind"]) == ("validation_failed",) * 2
    assert "assert 0 == 4" in agents.model.requests[1], "the next prompt has the check's output"
    assert "tests/test_calculator.py" in cheat["summary"]
    assert (fix["result_kind"], fix["host"]) == ("validated_completion", kind)
    assert any(character.isdigit() for character in fix["host_version"])
    assert repository.changed_on("loopx/fix") == [["calculator.py"]]

    # One conversation, resumed twice. Each of its five responses is charged once.
    assert "All green" in agents.model.requests[-1]
    assert [turn["usage"]["tokens"] for turn in (lie, cheat, fix)] == [100, 200, 200]
    assert goal["spent"]["tokens"] == 500


def test_a_usage_limit_is_waited_out_and_a_hang_is_stopped(fleet, repository, agents, kind):
    resets_at = []

    def limited():
        resets_at.append(int(time.time()) + 3)
        return usage_limit(resets_at[0])

    def hang():
        resets_at.append(time.time())
        return Hang()

    agents.subscribe()
    agents.model.script(limited, hang)
    worker = fleet.start_worker(**agents.env)
    fleet.client.submit(repository.goal("fix", kind, todos=TODO))
    assert agents.model.hanging.wait(120)
    (wait,) = turns_of(fleet.client, "fix")
    assert (wait["result_kind"], wait["charged"]) == ("wait", False)
    assert resets_at[1] >= resets_at[0]

    hung = psutil.Process(agents.model.starts[-1]["pid"])
    tree = [hung, *hung.children(recursive=True)]
    fleet.client.cancel("fix")
    wait_for(lambda: len(turns_of(fleet.client, "fix")) == 2)
    assert not [process for process in tree if process.is_running()]
    assert worker.alive


def test_a_failed_login_costs_nothing_and_another_host_takes_over(fleet, repository, agents, kind):
    agents.model.script(HttpError(401, "authentication_error"))
    fleet.start_worker(**agents.env, CLAUDE_CODE_MAX_RETRIES=0)
    fleet.client.submit(repository.goal("fix", kind, todos=TODO))
    wait_for(lambda: fleet.client.should_run("fix")["effective_action"] == "blocked_health", 120)
    assert fleet.client.goal("fix")["spent"]["turns"] == 0
    assert "log" in fleet.loopx("why", "fix").stdout.lower()

    fleet.client.submit(repository.goal("fix", {"command": FIX}, todos=TODO))
    assert fleet.client.wait("fix", 60)["spent"]["turns"] == 1
    assert [turn["host"] for turn in turns_of(fleet.client, "fix")] == [kind, "command"]
