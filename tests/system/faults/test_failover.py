"""A fleet on Redis Sentinel, whose primary is replaced while turns run."""

import json
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from loopx.errors import BadInput, Unavailable
from loopx.service.worker.runtime import Runtime
from loopx.settings import load_settings
from loopx.state.connection import Sentinels, pool_options, safe_url, sentinels_of
from loopx.state.ledger import Ledger
from loopx.state.store import Batch, Store, write_obstacle
from tests.support.fleet import CELERY, PROGRAMS
from tests.support.redis_server import free_port
from tests.support.sentinel import PASSWORD, SentinelGroup
from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE, Rig


def page(port, path):
    with suppress(httpx.TransportError):
        reply = httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=30)
        return reply.is_success and reply.text


@pytest.mark.timeout(400)
def test_a_planned_failover_and_a_killed_primary_repeat_no_turn_and_end_no_process(tmp_path):
    web, flower = free_port(), free_port()
    with (
        SentinelGroup(tmp_path, tls=True) as group,
        Rig(tmp_path, group, LOOPX_LEASE_TTL="15s") as rig,
    ):
        rig.start([PROGRAMS / "loopx", "serve", "--port", web])
        rig.start([*CELERY, "flower", f"--port={flower}"])
        rig.start_workers(2, slots=3), rig.start_beat()
        assert "turns" in wait_for(lambda: page(flower, "/broker"), PATIENCE)

        for fault in (group.fail_over, group.kill_primary):
            group.wait_for_replicas(2)
            parked, *busy = (f"{fault.__name__}-{n}" for n in range(4))
            rig.submit(parked, "park")
            rig.stage.wait_until_parked(parked)
            for goal_id in busy:
                rig.submit(goal_id, todos=8, seconds=0.5)
            wait_for(lambda busy=busy: all(map(rig.stage.starts, busy)), PATIENCE)

            fault()

            rig.complete(*busy)
            rig.stage.release(parked)
            rig.complete(parked)
            for goal_id in (parked, *busy):
                rig.assert_charged_once_per_start(goal_id, len(rig.stage.starts(goal_id)))
                ended = [each.todo for each in rig.stage.entries("end", goal_id, "host")]
                assert set(Counter(ended).values()) == {1}

        assert all(process.alive for process in rig.processes)
        assert wait_for(lambda: page(web, "/healthz"), PATIENCE)
        shown = wait_for(lambda: page(flower, "/broker"), PATIENCE)
        assert "turns" in shown
        assert PASSWORD not in shown + "".join(process.log for process in rig.processes)
        sent = rig.run([*CELERY, "call", "loopx.pool.set", '--args=["p"]', '--kwargs={"turns":1}'])
        assert sent.returncode == 0, sent.stderr
        wait_for(rig.client.pools, PATIENCE)
        findings = json.loads(rig.loopx("doctor", "--format", "json").stdout)["checks"]
        problems = {each["check"] for each in findings if each["status"] == "problem"}
        assert problems == {"min-replicas-to-write"}


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with SentinelGroup(tmp_path_factory.mktemp("sentinels")) as group:
        yield group


def store_on(url, tmp_path):
    return Store(load_settings({}, redis_url=url, home=tmp_path, lease_ttl="5s"))


def counting(store, operation):
    batch = Batch().check("once", store.keys.heard, operation)
    batch.do("remember", store.keys.heard, operation, 600_000)
    return batch.write("HINCRBY", store.keys.counters, operation.partition("/")[0], 1)


def test_a_commit_is_not_acknowledged_while_a_replica_lacks_it(group, tmp_path):
    store = store_on(group.url, tmp_path)
    store.now()
    replica = group.client(next(port for port in group.servers if port != group.primary))
    replica.client_pause(60_000, all=False)  # It applies no write, and still answers Sentinel.
    try:
        for _sent_again in range(2):
            with pytest.raises(Unavailable, match="too few replicas"):
                store.run(counting(store, "lagging"), lambda: False)
            store.redis.connection_pool.disconnect()
    finally:
        replica.client_unpause()

    assert store.run(counting(store, "lagging")).repeated


def test_no_acknowledged_commit_is_lost_and_claims_wait_for_a_lease(group, tmp_path, monkeypatch):
    ask = Sentinels._ask  # For ten seconds after a replica joins, Sentinel does not count it.
    monkeypatch.setattr(Sentinels, "_ask", lambda self: ask(self)._replace(replicas=1))
    store = store_on(group.url, tmp_path)
    runtime = Runtime(Ledger(store), "worker", slots=1)
    runtime.pulse()
    assert runtime.may_claim
    old, sent = store.primary(), []

    def commit():
        store.run(counting(store, f"acknowledged/{len(sent)}"), lambda: True)
        sent.append(1)
        return store.primary() != old

    group.sentinel().execute_command("SENTINEL", "FAILOVER", "loopx")  # Not the one that we ask.
    wait_for(commit, PATIENCE)

    assert int(store.fetch("HGET", store.keys.counters, "acknowledged")) == len(sent)
    assert not runtime.may_claim
    noticed_at = store.now()
    newcomer = Runtime(Ledger(store), "newcomer", slots=1)
    newcomer.pulse()
    assert "failed over" in write_obstacle(store).problem
    wait_for(lambda: (newcomer.pulse(), newcomer.may_claim)[1], PATIENCE)
    assert store.now() >= noticed_at + 5000
    assert write_obstacle(store) is None


def test_a_dead_sentinel_is_passed_over_and_a_wrong_name_is_named(group, tmp_path):
    url = group.url.replace("@", f"@127.0.0.1:{free_port()},")
    assert store_on(url, tmp_path).now()

    with pytest.raises(Unavailable, match="no sentinel that names a primary") as refusal:
        store_on(group.url.replace("/loopx", "/other"), tmp_path).run(Batch(), lambda: False)
    assert PASSWORD not in str(refusal.value)


def test_a_sentinel_url_is_read_whole_and_shown_without_passwords():
    url = "redis+sentinel://ann:p%40ss@[::1]:1,b/main/3?sentinel_password=s%26s&socket_timeout=9"
    options = pool_options(url)
    asked = [each.connection_pool.connection_kwargs for each in sentinels_of(url).clients]

    assert [options[name] for name in ("username", "password", "db")] == ["ann", "p@ss", 3]
    assert options["socket_timeout"] == 9
    assert [(each["host"], each["port"], each["password"]) for each in asked] == [
        ("::1", 1, "s&s"),
        ("b", 26379, "s&s"),
    ]
    assert "p%40ss" not in safe_url(url)
    assert "s%26s" not in safe_url(url)
    assert safe_url("redis+sentinel://:secret@a/n") == "redis+sentinel://:***@a/n"


@pytest.mark.parametrize("rest", ["a:1", "a:1/", "a:x/n", "a:1,/n", "a:1/n/x", ":p/w@a:1/n"])
def test_a_malformed_sentinel_url_is_refused_with_its_form(rest, tmp_path):
    with pytest.raises(BadInput, match=r"LOOPX_REDIS_URL: is malformed.*host:port\]/name"):
        store_on(f"redis+sentinel://{rest}", tmp_path)
