"""A Redis that is killed, frozen, full, or whose replies go missing."""

import time

import pytest

from loopx import Client
from loopx.errors import Unavailable
from loopx.service.doctor import examine
from loopx.service.worker.dispatch import dispatch
from loopx.service.worker.runtime import Runtime
from loopx.state.connection import Unsuitable
from loopx.state.embedded.binary import fetched
from loopx.state.ledger import Ledger
from loopx.state.store import Store, write_obstacle
from tests.support.fleet import CELERY, Fleet
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for
from tests.system.faults.proxy import LossyProxy
from tests.system.faults.rig import LEASE, PATIENCE

OUTAGES = {"killed": ("kill", "start"), "frozen": ("freeze", "thaw")}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_ends_no_process_loses_nothing_and_repeats_no_finished_turn(rig, outage):
    begin, end = (getattr(rig.server, name) for name in OUTAGES[outage])
    processes = [*rig.start_workers(2, slots=4), rig.start_beat()]
    finishing = [f"finishing-{n}" for n in range(4)]
    for goal_id in finishing:  # With no validator, so that a slow machine still ends them in time.
        rig.stage.cue(goal_id, "park")
        rig.client.submit({**rig.stage.goal(goal_id), "todos": [{"text": "Step"}]})
    rig.submit("cut-off", "park")
    rig.stage.wait_until_parked("cut-off", *finishing)
    rig.submit("acknowledged", after=["cut-off"])

    begin()
    for goal_id in finishing:
        rig.stage.release(goal_id)
    rig.wait_until_dead(rig.stage.entries())
    with pytest.raises(Unavailable, match="Redis at"):
        rig.client.overview()
    time.sleep(LEASE / 3)  # Every lease has now run out.
    end()

    rig.complete("cut-off", "acknowledged", *finishing)
    for goal_id in ("acknowledged", *finishing):
        rig.assert_charged_once_per_start(goal_id, 1)
    rig.assert_charged_once_per_start("cut-off", 2)
    assert rig.receipts("cut-off")[0]["summary"].startswith("stopped")  # It is no stall.
    assert all(process.alive for process in processes)


def test_after_an_outage_a_finished_turns_worker_gets_to_settle_before_it_is_called_lost(rig):
    holder = rig.start_worker()
    rival = Runtime(Ledger(Store(rig.settings)), "rival", slots=1)
    rig.stage.cue("g", "park")
    rig.client.submit({**rig.stage.goal("g"), "todos": [{"text": "Step"}]})
    rig.stage.wait_until_parked("g")

    rig.server.kill()
    rig.stage.release("g")
    with pytest.raises(Unavailable):
        rival.pulse()
    time.sleep(LEASE)
    holder.freeze()  # So that the rival is the first to reconnect.
    rig.server.start()
    rival.pulse()
    dispatch(rival, "g")
    holder.thaw()

    rig.complete("g")
    rig.assert_charged_once_per_start("g", 1)


def test_a_restart_within_the_lease_does_not_disturb_a_running_host(rig):
    rig.start_worker(LOOPX_LEASE_TTL="60s")
    rig.submit("steady", "park")
    rig.stage.wait_until_parked("steady")
    rig.server.restart()
    rig.stage.release("steady")
    rig.complete("steady")
    rig.assert_charged_once_per_start("steady", 1)


def test_a_full_redis_says_so_starts_no_turn_settles_the_paid_one_and_recovers(rig):
    processes = [rig.start_worker(slots=1), rig.start_beat()]
    rig.submit("paid", "park", todos=2)
    rig.stage.wait_until_parked("paid")
    rig.submit("queued")

    rig.server.client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="out of memory"):
        rig.submit("refused")
    assert "out of memory" in write_obstacle(store := Store(rig.settings)).problem
    time.sleep(LEASE)  # Only renewals keep the host alive this long.
    rig.stage.release("paid")
    wait_for(lambda: rig.results("paid") == ["validated_completion"], PATIENCE)
    wait_for(lambda: not rig.server.client.llen(rig.settings.queue("turns")), PATIENCE)
    time.sleep(1)
    assert len(rig.stage.starts()) == 1

    rig.server.client.config_set("maxmemory", 0)
    assert write_obstacle(store) is None
    rig.complete("paid", "queued")
    rig.assert_charged_once_per_start("paid", 2)
    rig.assert_charged_once_per_start("queued", 1)
    assert rig.client.goals()["total"] == 2
    assert all(process.alive for process in processes)


UNSUITABLE = {
    "too old": lambda: RedisServer(program=fetched("redis-server", "6.2.*") / "bin/redis-server"),
    "cluster": lambda: RedisServer("--cluster-enabled", "yes", "--cluster-port", free_port()),
    "read-only replica": lambda: RedisServer("--replicaof", "127.0.0.1", free_port()),
}


@pytest.mark.parametrize("cause", UNSUITABLE)
def test_a_server_of_the_wrong_kind_is_refused_in_one_line(cause, tmp_path):
    with UNSUITABLE[cause]() as server, Fleet(tmp_path, server) as fleet:
        with pytest.raises(Unsuitable, match=cause):
            fleet.client.overview()
        finding = examine(fleet.settings)[0]
        assert (finding.status, cause in finding.detail) == ("problem", True)

        # Each program makes the same check, so one of them for each cause is enough.
        if cause == "too old":
            flags = ("--objective", "Wait", "--host", "true", "--accept", "true")
            refusal = fleet.loopx("run", *flags)
        else:
            refusal = fleet.run([*CELERY, "worker" if cause == "cluster" else "beat"])
        [line] = refusal.stderr.splitlines()
        assert (refusal.returncode, cause in line) == (1, True)


def test_a_worker_carries_on_through_repeated_disconnects(rig):
    worker = rig.start_worker(LOOPX_LEASE_TTL="30s")
    goal_ids = [rig.submit(f"g{n}", todos=5, seconds=0.1) for n in range(4)]
    for _ in range(12):
        for kind in ("normal", "pubsub"):
            rig.server.client.client_kill_filter(_type=kind, skipme=True)
        time.sleep(0.2)
    rig.complete(*goal_ids)

    for goal_id in goal_ids:
        rig.assert_charged_once_per_start(goal_id, 5)
    with rig.other_service() as service:
        reply = service.send_task("loopx.goal.submit", [rig.stage.goal("sent")])
        rig.complete(reply.get(PATIENCE))
    assert worker.alive


def test_a_claim_or_settle_whose_reply_is_lost_applies_once(rig):
    rig.client.set_pool("team", turns=10)
    with LossyProxy(rig.server) as proxy:
        rig.start_worker(LOOPX_REDIS_URL=proxy.url)
        proxy.lose_next(*["claim", "settle"] * 4)  # Three turns, and the acceptance.
        rig.complete(rig.submit("g", todos=3, quota={"pool": "team"}))
        wait_for(lambda: proxy.lost == ["claim", "settle"] * 4)

    rig.assert_charged_once_per_start("g", 3)
    assert rig.results("g") == ["validated_completion"] * 3
    (pool,) = rig.client.pools()
    assert (pool["spent"]["turns"], pool["spent"]["tokens"]) == (3, 300)
    assert pool["reserved"]["turns"] == 0


def test_a_command_whose_reply_is_lost_applies_once(rig):
    gates = [{"id": "ship", "text": "Ship it?"}]
    with LossyProxy(rig.server) as proxy, Client(proxy.url, namespace="lossy") as client:
        proxy.lose_next(*["commit"] * 6)
        client.submit(rig.stage.goal("g", gates=gates))
        client.add_todo("g", "Another")
        client.send_message("g", "How is it going?")
        client.approve("g", "ship")
        client.pause("g")
        client.cancel("g")

        assert len(proxy.lost) == 6
        kinds = [event["kind"] for event in client.history("g")]
        assert len(kinds) == len(set(kinds)) >= 6
        assert len(client.inbox("g")) == 1
        assert len(client.goal("g")["todos"]) == 3

        proxy.lose_next("removal")
        client.remove("g")
        assert proxy.lost[-1] == "removal"
        assert client.goals()["total"] == 0
