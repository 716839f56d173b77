"""Monitors on real workers and beat."""

import json
import subprocess
import sys

from celery import Celery

from tests.support.fleet import REPOSITORY
from tests.support.waiting import wait_for

EXAMPLE = REPOSITORY / "examples" / "wait-for-ci"


def monitor(client, goal_id, position=0):
    return client.goal(goal_id)["monitors"][position]


def test_the_example_works_waits_for_free_wakes_and_is_approved(fleet, tmp_path):
    client, goal_id = fleet.client, "wait-for-ci"
    fleet.start_worker()
    fleet.start_beat()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, EXAMPLE / "ci.py", "0"], **pipes) as ci:
        goal = (EXAMPLE / "goal.toml").read_text()
        url = ci.stdout.readline().strip()
        assert "http://127.0.0.1:8642/status" in goal
        (tmp_path / "goal.toml").write_text(goal.replace("http://127.0.0.1:8642/status", url))
        added = fleet.loopx("goal", "add", "goal.toml")
        assert added.returncode == 0, added.stderr

        wait_for(lambda: monitor(client, goal_id)["polls"] >= 1)
        spent, history = client.goal(goal_id)["spent"], client.history(goal_id)
        wait_for(lambda: monitor(client, goal_id)["polls"] > 51, timeout=90)
        assert (spent["turns"], monitor(client, goal_id)["errors"]) == (1, 0)
        assert (client.goal(goal_id)["spent"], client.history(goal_id)) == (spent, history)
        assert not fleet.settings.runtime_root.exists()

        print(file=ci.stdin, flush=True)
        wait_for(lambda: client.should_run(goal_id)["effective_action"] == "operator_gate")
        print(file=ci.stdin, flush=True)
    assert client.goal(goal_id)["spent"] == spent
    assert fleet.loopx("gate", "approve", goal_id, "ship").returncode == 0
    ended = client.wait(goal_id, timeout=60)
    assert (ended["status"], ended["spent"]["turns"]) == ("complete", 2)


def test_polls_outlast_busy_slots_a_slow_probe_and_a_killed_worker(fleet, folder):
    client, first = fleet.client, fleet.start_worker(slots=1)
    fleet.start_beat(), fleet.start_beat()
    goal = {"objective": "o", "host": {"command": "sleep 600"}}
    client.submit({**goal, "id": "busy"})
    wait_for(lambda: client.goal("busy")["running"])
    monitors = [
        {"id": "quick", "file": "absent", "every": "20ms"},
        {"id": "slow", "command": "sleep 600", "timeout": "10m"},
    ]
    client.submit({**goal, "id": "g", "workspace": str(folder), "monitors": monitors})
    wait_for(lambda: monitor(client, "g")["polls"] > 10)
    assert monitor(client, "g", 1)["polls"] == 0

    kills_once = f"test -e killed || {{ touch killed; kill -9 {first.pid}; sleep 600; }}"
    monitors = [{"id": "m", "command": kills_once, "every": "1h", "timeout": "2s"}]
    client.submit({**goal, "id": "lost", "workspace": str(folder), "monitors": monitors})
    wait_for(lambda: not first.alive)
    fleet.start_worker()
    wait_for(lambda: monitor(client, "lost")["status"] == "done", timeout=60)


def test_a_service_with_only_celery_feeds_a_monitor(fleet):
    goal = {"id": "g", "objective": "o", "accept": "true", "host": {"command": "true"}}
    fleet.client.submit({**goal, "monitors": [{"id": "m"}]})
    fleet.start_worker()
    with Celery(
        broker=fleet.settings.redis_url.replace("unix:", "redis+socket:"), set_as_current=False
    ) as app:
        told = {"material_change": True, "execute": True}
        app.send_task(
            "loopx.quota.monitor_poll", ["g"], told, queue=fleet.settings.queue("control")
        )
    assert fleet.client.wait("g", timeout=60)["status"] == "complete"


def test_the_command_feeds_a_monitor_and_leaves_a_record(fleet, tmp_path):
    monitors = [{"id": "todo_monitor", "on_change": "Look"}]
    goal = {"id": "g123", "objective": "o", "host": {"command": "true"}, "monitors": monitors}
    fleet.client.submit(goal)
    flags = "--goal-id g123 --todo-id todo_monitor --material-change --source quota-monitor"
    words = f"quota monitor-poll {flags} --execute".split()
    done = fleet.loopx(*words, LOOPX_RUNTIME_ROOT=tmp_path / "runtime")
    assert done.returncode == 0, done.stderr
    (path,) = (tmp_path / "runtime/goals/g123/runs").glob("*-quota-monitor-poll.json")
    assert json.loads(path.read_text())["monitor_event"] == json.loads(done.stdout)["monitor_event"]
    assert fleet.client.should_run("g123")["should_run"]
