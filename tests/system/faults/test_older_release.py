"""The first release's worker and client, from git history, beside today's on one Redis."""

import json
import sys

import pytest

from loopx.errors import Refused
from loopx.state import alarms
from loopx.state.fleet import BEAT_STAMP
from loopx.state.store import Store
from tests.support import first_release
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE, Rig

CALL = """
import json, sys, loopx
method, *arguments = json.loads(sys.argv[1])
print(json.dumps(getattr(loopx.Client(), method)(*arguments)))
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return first_release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def rig(redis_server, tmp_path):
    with Rig(tmp_path, redis_server, LOOPX_LEASE_TTL="15s") as rig:
        yield rig


@pytest.fixture
def old_worker(rig, release):
    worker = rig.start_worker(**release)
    wait_for(lambda: rig.client.overview()["workers"], PATIENCE)
    return worker


@pytest.fixture
def old_client(rig, release):
    def call(*words):
        ran = rig.run([sys.executable, "-c", CALL, json.dumps(words)], **release)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    return call


def newer(rig, goal_id, **fields):
    """A goal that the older release would get wrong, as it knows nothing of `metric`."""
    metric = {"command": "find . -name '*.done' | wc -l", "better": "higher", "target": 1}
    return rig.stage.goal(goal_id, metric=metric, **fields)


def workers_of(rig, goal_id):
    """The process ids of those that ran its turns, from their names."""
    names = {receipt["worker"] for receipt in rig.receipts(goal_id)}
    return {int(name.partition("@")[0].rpartition("-")[2]) for name in names}


def test_a_goal_that_uses_nothing_new_passes_between_the_releases(rig, old_worker, old_client):
    gates = [{"id": "go", "text": "Go on?", "after": ["t0"]}]
    for goal_id, submit in (("ours", rig.client.submit), ("theirs", None)):
        goal = rig.stage.goal(goal_id, todos=2, gates=gates)
        goal["todos"][1]["after"] = ["go"]
        submit(goal) if submit else old_client("submit", goal)
    wait_for(lambda: len(rig.client.gates()) == 2, PATIENCE)
    old_worker.terminate()
    old_worker.wait()

    new_worker = rig.start_worker()
    old_client("approve", "ours", "go")
    rig.client.approve("theirs", "go")

    rig.complete("ours", "theirs")
    for goal_id in ("ours", "theirs"):
        rig.assert_charged_once_per_start(goal_id, 2)
        assert workers_of(rig, goal_id) == {old_worker.pid, new_worker.pid}
        assert old_client("goal", goal_id)["status"] == "complete"


def test_a_newer_goal_waits_for_a_worker_that_reads_it_and_why_says_so(rig, old_worker, release):
    rig.start_beat(**release)
    probed = rig.folder / "probed"
    rig.client.submit(newer(rig, "new", monitors=[{"id": "ci", "command": f"touch {probed}"}]))
    rig.complete(rig.submit("plain", todos=3))

    assert (rig.stage.starts("new"), probed.exists()) == ([], False)
    decision = rig.client.should_run("new")
    assert (decision["should_run"], "format" in decision["reason"]) == (False, True)

    new_worker = rig.start_worker()
    rig.complete("new")
    assert workers_of(rig, "new") == {new_worker.pid}
    assert "NewerFormat" not in old_worker.log


def test_a_newer_goal_that_an_older_worker_wakes_is_taken_back_at_the_next_tick(rig, old_worker):
    store, alarm = Store(rig.settings), alarms.turn_alarm("new")
    rig.submit("first", "park")
    rig.stage.wait_until_parked("first")
    rig.client.submit(newer(rig, "new", after=["first"]))
    with InlineWorker(rig.settings) as inline:  # It puts the goal to sleep, and leaves.
        inline.drain()

    rig.stage.release("first")
    wait_for(lambda: store.redis.zscore(store.keys.due, alarm), PATIENCE, "it to be put off")
    alarms.ring_due_turns(store, BEAT_STAMP)

    assert store.redis.hget(store.keys.hinted, alarm).endswith(b".turns.v2")
    assert rig.stage.starts("new") == []


def test_an_older_workers_turn_settles_whatever_a_newer_client_writes_meanwhile(rig, old_worker):
    rig.submit("g", "park")
    rig.stage.wait_until_parked("g")

    rig.client.send_message("g", "How is it going?")
    rig.client.set_quota("g", turns=10)
    with pytest.raises(Refused, match="when that turn has ended"):
        rig.client.submit(newer(rig, "g"))
    rig.stage.release("g")

    wait_for(lambda: rig.results("g") == ["validated_completion"], PATIENCE)
    assert workers_of(rig, "g") == {old_worker.pid}


def test_a_field_that_todays_worker_does_not_know_is_neither_ignored_nor_erased(rig):
    store = Store(rig.settings)
    key = store.keys.goal(rig.submit("later"))
    spec = json.dumps({**json.loads(store.redis.hget(key, "spec")), "curfew": "22:00"}).encode()
    store.redis.hset(key, "spec", spec)

    rig.start_worker(slots=1)
    rig.complete(rig.submit("plain"))

    assert rig.stage.starts("later") == []
    assert store.redis.hget(key, "spec") == spec
