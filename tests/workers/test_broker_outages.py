import pytest

from tests.support.waiting import wait_for
from tests.workers.rig import CELERY


def kill(rig, worker):
    for _ in range(3):
        outages = worker.log.count("Retrying.")
        rig.server.kill()
        wait_for(lambda seen=outages: worker.log.count("Retrying.") > seen)
        rig.server.start()
        ticks = len(rig.starts("heartbeat"))
        wait_for(lambda seen=ticks: len(rig.starts("heartbeat")) > seen)


def freeze(rig, worker):
    rig.server.freeze()
    worker.wait_for_log("did not answer in time")
    rig.server.thaw()


def fill(rig, worker):
    rig.server.client.config_set("maxmemory", 1)
    rig.server.client.client_kill_filter(_type="normal")
    rig.processes[0].wait_for_log("is out of memory")
    rig.server.client.config_set("maxmemory", 0)


@pytest.mark.parametrize("outage", [kill, freeze, fill])
def test_worker_and_beat_outlive_an_outage_and_so_do_running_tasks(rig, outage):
    beat, worker = rig.beat(), rig.worker()
    rig.send("probe.turn", "turns", "turn", "release")
    # An unacknowledged message is what makes a stock Celery 5.7.0 worker crash.
    rig.send("probe.command", "control", "held", "release")
    rig.started("turn"), rig.started("held")

    outage(rig, worker)

    rig.release()
    rig.ended("turn"), rig.ended("held")
    assert rig.ask("after") == "after"
    ticks = len(rig.starts("heartbeat"))
    wait_for(lambda: len(rig.starts("heartbeat")) > ticks)
    assert worker.alive
    assert beat.alive
    assert len(rig.starts("turn")) == 1
    assert "Traceback" not in worker.log + beat.log


def test_a_command_taken_from_a_full_redis_is_not_lost(rig):
    rig.worker()
    for number in range(5):
        rig.send("probe.command", "control", f"c{number}", "release")
    rig.started("c3")
    rig.server.client.config_set("maxmemory", 1)
    rig.release()
    rig.ended("c4")


def test_a_worker_waits_for_a_redis_that_starts_late_and_can_stop_without_one(rig):
    rig.server.kill()
    worker = rig.start([*CELERY, "worker"]).wait_for_log("cannot be reached")
    rig.server.start()
    assert rig.ask("hello") == "hello"

    rig.server.kill()
    worker.wait_for_log("Connection to broker lost")
    worker.terminate()
    assert worker.wait() == 0
    assert "Traceback" not in worker.log
