import base64
import json

import pytest

from loopx.state.sites import site_id
from loopx.workers.messages import encode_call
from tests.support.waiting import wait_for
from tests.workers.rig import CELERY, Rig


def test_busy_turn_slots_hold_up_nothing_else_and_hoard_no_hints(rig):
    first = rig.worker("-c", 2)
    for label in "abc":
        rig.send("probe.turn", "turns", label, "release")
    assert rig.started("a") == rig.started("b") == ("turns", first.pid)

    rig.send("probe.monitor", f"monitors.{site_id(rig.settings)}", "poll")
    rig.send("loopx.tick.heartbeat", "ticks")
    assert rig.ask("command") == "command"
    assert rig.started("poll")[0] == "monitors"
    assert rig.started("heartbeat")[0] == "ticks"
    assert rig.waiting("turns") == 1

    second = rig.worker()
    assert rig.started("c") == ("turns", second.pid)


def test_ticks_pass_a_backlog_of_commands(rig):
    rig.worker()
    for number in range(20):
        rig.send("probe.command", "control", f"c{number}", "release")
    rig.started("c3")
    rig.send("loopx.tick.heartbeat", "ticks")
    rig.ended("heartbeat")
    assert rig.waiting("control") == 16
    rig.release()
    rig.ended("c19")


def test_a_task_on_the_wrong_queue_runs_in_its_own_lane(rig):
    rig.worker("-c", 1)
    for number in range(6):
        rig.send("probe.turn", "control", f"t{number}", "release")
    assert rig.started("t0")[0] == "turns"
    assert rig.result(rig.send("probe.command", "monitors", "lost"))["result"] == "lost"
    assert rig.started("lost")[0] == "control"
    assert rig.waiting("turns") == 5


def malformed_messages(queue):
    def altered(**fields):
        return json.dumps({**json.loads(encode_call("probe.command", queue)), **fields})

    yield from (b"", b"\xff\x00", "{", "null", "[]", "7", "{}", "[" * 100_000)
    yield from (altered(body=body) for body in ("{", "[1]", '"abc"', "[1,2,3]", 5, None))
    yield from (altered(headers=headers) for headers in (None, 5, {}, {"task": [], "id": 1}))
    yield altered(properties={"delivery_tag": [], "delivery_info": 3, "body_encoding": "base64"})
    yield altered(headers={"task": "probe.command", "id": "x", "timelimit": 1, "expires": "no"})
    yield altered(**{"content-type": "application/x-python-serialize"})
    yield encode_call("no.such.task", queue)
    yield altered(body=base64.b64encode(b"[]").decode())


def test_malformed_messages_are_dropped_with_a_line_each(rig):
    worker = rig.worker("-c", 1)
    sent = 0
    for name in ("control", "ticks", "turns", "monitors"):
        queue = rig.settings.queue(name)
        messages = list(malformed_messages(queue))
        rig.server.client.lpush(queue, *messages)
        sent += len(messages)
    wait_for(lambda: worker.log.count("Dropped a message") == sent, what=f"{sent} lines")
    for junk in ("{", "7", "{}"):
        rig.server.client.publish(f"/0.{rig.settings.namespace}.pidbox", junk)

    rig.send("probe.turn", "turns", "turn")
    rig.ended("turn")
    assert rig.ask("command") == "command"
    wait_for(lambda: not rig.server.client.hlen(rig.settings.queue("unacked")))
    assert "Connection to broker lost" not in worker.log


def test_the_sender_of_a_command_that_cannot_run_is_told_why(rig):
    rig.worker()
    unknown = rig.send("loopx.goal.sbumit", "control")
    delayed = rig.send("probe.command", "control", "later", countdown=60)
    assert "no task named loopx.goal.sbumit" in str(rig.result(unknown))
    assert "countdown" in str(rig.result(delayed))


@pytest.mark.parametrize("stop", ["terminate", "interrupt"])
def test_a_stopping_worker_takes_nothing_new_and_finishes_what_runs(rig, stop):
    worker = rig.worker("-c", 2)
    rig.send("probe.turn", "turns", "running", "release")
    rig.send("probe.command", "control", "command", "release")
    rig.started("running"), rig.started("command")

    getattr(worker, stop)()
    worker.wait_for_log("Warm shutdown")
    rig.send("probe.turn", "turns", "late")
    rig.send("probe.command", "control", "late")
    wait_for(lambda: rig.server.client.info("clients")["blocked_clients"] == 0)
    wait_for(lambda: rig.waiting("turns") == rig.waiting("control") == 1)
    assert worker.alive

    rig.release()
    worker.wait()
    assert sorted(rig.lines("ended")) == [["command"], ["running"]]
    assert rig.waiting("turns") == rig.waiting("control") == 1
    assert "Traceback" not in worker.log


def test_the_command_of_a_killed_worker_runs_again_and_no_one_elses_does(rig):
    client = rig.server.client
    theirs = json.dumps([json.loads(encode_call("their.task", "celery")), "", "celery"])
    client.hset("unacked", "tag", theirs)
    client.zadd("unacked_index", {"tag": 1})
    first = rig.worker()
    rig.send("probe.command", "control", "command", "release")
    rig.started("command")
    first.kill()

    index = rig.settings.queue("unacked_index")
    client.zadd(index, dict.fromkeys(client.zrange(index, 0, -1), 1))  # As if long ago.
    rig.worker()
    wait_for(lambda: len(rig.starts("command")) == 2)
    assert client.hexists("unacked", "tag")


def test_namespaces_and_other_applications_share_a_redis_unseen(rig, tmp_path):
    rig.sender.send_task("their.task", ignore_result=True)
    ours = rig.worker(CELERY_BROKER_URL="memory://", CELERY_RESULT_BACKEND="cache+memory://")
    with Rig(tmp_path / "other", rig.server) as other:
        other.worker()
        assert rig.ask("ours") == "ours"
        reply = rig.run([*CELERY, "inspect", "ping", "--json", "--timeout", "3"])
    assert [name.partition("@")[0] for name in json.loads(reply.stdout)] == [
        f"{rig.settings.namespace}-{ours.pid}"
    ]
    assert rig.sender.control.ping(timeout=0.5) == []
    assert rig.server.client.llen("celery") == 1


def test_ticks_do_not_pile_up_while_workers_are_down(rig):
    rig.beat(), rig.beat()
    wait_for(lambda: rig.waiting("ticks") == 2)

    def sent():
        return rig.server.client.info("commandstats")["cmdstat_evalsha"]["calls"]

    before = sent()
    wait_for(lambda: sent() >= before + 6)
    assert rig.waiting("ticks") == 2

    rig.worker()
    wait_for(lambda: len(rig.starts("heartbeat")) > 1 and len(rig.starts("due_monitors")) > 1)
    assert not list(rig.folder.glob("celerybeat*"))
