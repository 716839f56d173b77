"""`loopx up` and `loopx doctor`."""

import json
import socket
import urllib.request

import psutil
import pytest
from celery import Celery

from loopx import Client
from tests.cli.goals import goal
from tests.cli.test_cli_run import LOOPX, is_gone
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def findings(result, status):
    return {each["check"]: each for each in result.json["checks"] if each["status"] == status}


def test_up_completes_a_posted_goal_restarts_what_dies_and_stops_it_all(fleet, loopx):
    port, flower_port = free_port(), free_port()
    up = fleet.start([LOOPX, "up", "--port", port, "--flower-port", flower_port, "-c", 2])
    up.wait_for_log("LoopX is up.", 120)
    token = loopx("token").out.strip()
    assert token not in up.log
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps(goal()).encode()
    DIRECT.open(urllib.request.Request(f"http://127.0.0.1:{port}/api/goals", body, headers)).close()
    assert fleet.client.wait("docs", 60)["status"] == "complete"
    assert b"Flower" in DIRECT.open(f"http://127.0.0.1:{flower_port}/").read()
    wait_for(lambda: loopx("doctor").status == 0)

    def programs():
        return [p for starter in psutil.Process(up.pid).children() for p in starter.children()]

    listening = [c.laddr for p in programs() for c in p.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {("127.0.0.1", port), ("127.0.0.1", flower_port)}
    (beat,) = [program for program in programs() if "beat" in program.cmdline()]
    beat.kill()
    up.wait_for_log("The beat died")
    wait_for(lambda: len(programs()) == 4)

    started = psutil.Process(up.pid).children(recursive=True)
    up.terminate()
    assert up.wait() == 0
    wait_for(lambda: all(map(is_gone, started)))
    assert fleet.client.overview()["workers"] == []


@pytest.mark.parametrize(("command", "flag"), [("up", "--flower-port"), ("serve", "--port")])
def test_a_busy_port_is_a_clear_error(loopx, command, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = loopx(command, "--port", free_port(), flag, taken.getsockname()[1])

    assert result.status == 1
    assert f"is in use. Stop what is using it, or choose another with {flag}" in result.err


def test_doctor_names_each_problem_with_its_fix(loopx, own_redis, monkeypatch):
    monkeypatch.setenv("LOOPX_REDIS_URL", own_redis.url)
    monkeypatch.setenv("PATH", "/nowhere")
    own_redis.client.config_set("appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
    with Client() as client:
        client.submit(goal(command="no-such-agent"))

    result = loopx("doctor", "--format", "json")

    problems = findings(result, "problem")
    assert result.status == 1
    assert set(problems) == {"durability", "eviction", "workers", "beat", "hosts", "git"}
    assert all(each["fix"] for each in problems.values())
    assert "no-such-agent" in problems["hosts"]["detail"]


def test_doctor_says_what_an_acl_hides_and_when_redis_is_down(loopx, own_redis, monkeypatch):
    own_redis.client.execute_command(
        *["ACL", "SETUSER", "ada", "on", ">hunter2", "~*", "&*", "+@all", "-config"]
    )
    monkeypatch.setenv("LOOPX_REDIS_URL", own_redis.url.replace("//", "//ada:hunter2@"))

    denied = loopx("doctor", "--format", "json")
    own_redis.kill()
    down = loopx("doctor", "--format", "json")

    assert "CONFIG" in findings(denied, "warning")["durability"]["detail"]
    assert "eviction" in findings(denied, "ok")
    assert "LOOPX_REDIS_URL" in findings(down, "problem")["redis"]["fix"]
    assert "hunter2" not in denied.out + down.out


def test_doctor_reports_notices_that_wait(loopx, worker):
    worker.client.submit(goal())
    worker.client.cancel("docs")

    assert "1 undelivered" in loopx("doctor").out


def test_a_refused_task_names_its_goal_and_nothing_else_as_one(fleet):
    fleet.start_worker()
    queue = fleet.settings.queue("control")
    with Celery(broker=fleet.settings.redis_url, set_as_current=False) as sender:
        sender.send_task("loopx.goal.pause", kwargs={"goal_id": "absent"}, queue=queue)
        sender.send_task("loopx.pool.set", ["team"], {"turns": -1}, queue=queue)

    wait_for(lambda: len(fleet.client.overview()["refused"]) == 2)

    named = {each["task"]: each["goal_id"] for each in fleet.client.overview()["refused"]}
    assert named == {"loopx.goal.pause": "absent", "loopx.pool.set": None}


def test_a_command_that_never_becomes_a_task_shows_in_the_status(fleet):
    fleet.start_worker()
    with Celery(broker=fleet.settings.redis_url, set_as_current=False) as sender:
        sender.send_task("loopx.goal.sbumit", [{}], queue=fleet.settings.queue("control"))

    (refusal,) = wait_for(lambda: fleet.client.overview()["refused"])

    assert "no task named loopx.goal.sbumit" in refusal["error"]
    assert "sbumit" in fleet.loopx("status").stdout
