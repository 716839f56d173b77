"""What only a real process shows: pipes, signals, shells and imports."""

import os
import subprocess
import sys

import pytest

from tests.cli.goals import goal
from tests.support.fleet import PROGRAMS


def test_should_run_imports_nothing_heavy(fleet):
    fleet.client.submit(goal())
    words = ["-X", "importtime", "-m", "loopx", "quota", "should-run", "--goal-id", "docs"]

    result = fleet.run([sys.executable, *words])

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "redis" in imported
    assert not imported & {"pydantic", "celery", "kombu", "rich", "jinja2", "yaml", "argcomplete"}


def test_an_unreachable_redis_is_one_line_with_no_password(loopx, own_redis, monkeypatch):
    monkeypatch.setenv("LOOPX_REDIS_URL", own_redis.url.replace("//", "//ada:hunter2@"))
    own_redis.kill()

    result = loopx("status", "--format", "json")

    assert (result.status, result.json["ok"], result.err.count("\n")) == (1, False, 1)
    assert "hunter2" not in result.out + result.err


def test_a_closed_pipe_ends_it_in_silence(fleet):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = [PROGRAMS / "loopx", "status"]
        result = subprocess.run(command, env=fleet.env, stdout=closed, stderr=subprocess.PIPE)

    assert (result.returncode, result.stderr) == (141, b"")


def test_following_a_log_shows_new_output_and_ends_on_ctrl_c(fleet, worker):
    worker.client.submit(goal(command="echo pass $LOOPX_TODO_ID", accept="human"))
    worker.drain()
    logs = fleet.start([PROGRAMS / "loopx", "logs", "docs", "-f"]).wait_for_log("pass write")
    worker.client.add_todo("docs", "More", id="more")
    worker.drain()
    logs.wait_for_log("pass more").interrupt()

    assert logs.wait() == 130
    assert "Traceback" not in logs.log


def test_bash_completes_commands_flags_and_goal_ids(fleet):
    fleet.client.submit(goal())
    script = """
        eval "$(loopx completion bash)"
        completer=$(complete -p loopx | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        for COMP_LINE in "loopx goal pa" "loopx run --obj" "loopx why d"; do
            COMP_POINT=${#COMP_LINE} COMP_TYPE=9
            $completer loopx
            echo "${COMPREPLY[@]}"
        done
    """

    assert fleet.run(["bash", "-c", script]).stdout.split() == ["pause", "--objective", "docs"]


@pytest.mark.parametrize(("shell", "word"), [("zsh", "compdef"), ("fish", "complete --command")])
def test_other_shells_get_their_own_code(loopx, shell, word):
    assert word in loopx("completion", shell).out
