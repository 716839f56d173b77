"""Which queue a hint goes to: by its goal's stored format, and by the site that it prefers."""

import json
import os

import pytest

from loopx.state import alarms
from loopx.state.fleet import BEAT_STAMP
from loopx.state.store import Batch, Store
from tests.support.fleet import PROGRAMS
from tests.support.waiting import wait_for


@pytest.fixture
def store(settings):
    return Store(settings)


def set_format(store, number):
    store.redis.hset(store.keys.goal("g"), "schema", number)


def hints(store):
    """Tick, and take every hint, as its queue's name, its task and its arguments."""
    alarms.ring_due_turns(store, BEAT_STAMP)
    alarms.ring_due_monitors(store)
    found = []
    for queue in sorted(store.redis.keys(store.settings.queue("*"))):
        for message in map(json.loads, store.redis.rpop(queue, 100)):
            name = queue.decode().partition(".")[2]
            found.append((name, message["headers"]["task"], *json.loads(message["body"])[0]))
    return found


@pytest.mark.parametrize(
    ("alarm", "stored_format", "hint"),
    [
        ("turn/g", 1, ("turns", "loopx.turn", "g")),
        ("turn/g", 2, ("turns.v2", "loopx.turn", "g")),
        ("turn/g/g:7", 1, ("turns.v2", "loopx.turn", "g", "g:7")),
        ("poll/g/ci", 1, ("monitors", "loopx.poll", "g", "ci")),
        ("poll/g/ci", 2, ("monitors.v2", "loopx.poll", "g", "ci")),
        ("forge/g", 1, ("monitors.v2", "loopx.forge", "g")),
        ("trigger/g", 1, ("monitors.v2", "loopx.trigger", "g")),
        ("notice/g", 2, ("monitors", "loopx.notice", "g")),
    ],
)
def test_an_alarm_waits_and_rings_where_its_workers_look(store, alarm, stored_format, hint):
    set_format(store, stored_format)
    store.run(Batch().do("alarm", alarm, store.now() + 200))
    older_ticks_see = (store.keys.due, store.keys.due_monitors, store.keys.lanes)

    assert bool(store.redis.exists(*older_ticks_see)) == ("v2" not in hint[0])
    assert wait_for(lambda: hints(store)) == [hint]
    assert bool(store.redis.exists(*older_ticks_see)) == ("v2" not in hint[0])
    assert wait_for(lambda: hints(store)) == [hint]  # It was lost, so it is sent again.


def test_an_alarm_follows_its_goal_from_format_to_format(store):
    at = store.now() + 600_000
    store.run(Batch().do("alarm", "turn/g", at).do("alarm", "poll/g/ci", 0))
    hints(store)

    for number, index, queue in ((2, "due_v2", "monitors.v2"), (1, "due", "monitors")):
        set_format(store, number)
        store.run(Batch().do("reroute", "turn/g").do("reroute", "poll/g/ci"))
        assert store.redis.zscore(getattr(store.keys, index), "turn/g") == at
        assert store.redis.exists(store.keys.due, store.keys.due_v2) == 1
        assert hints(store) == [(queue, "loopx.poll", "g", "ci")]


def test_a_hint_for_a_site_keeps_its_format_and_comes_back_if_the_site_is_gone(store):
    set_format(store, 2)
    alarms.ring(store, "turn/g")
    hints(store)
    alarms.forward(store, "turn/g", "abc123", [])

    assert store.redis.llen(store.settings.queue("turns.v2.abc123")) == 1
    assert hints(store) == [("turns.v2", "loopx.turn", "g")]


def test_a_runs_goal_gets_its_environment_beside_an_idle_worker_and_then_any_worker(fleet):
    fleet.start_worker(slots=4)
    (tools := fleet.folder / "venv").mkdir()
    (tools / "only-here").write_text("#!/bin/sh\n")
    (tools / "only-here").chmod(0o755)
    todos = [{"text": f"Step {n}"} for n in range(4)]
    goal = {"id": "g", "objective": "Go", "host": {"command": "true"}, "todos": todos}
    (file := fleet.folder / "goal.json").write_text(
        json.dumps({**goal, "validate": "cd . && only-here"})
    )

    ran = fleet.run([PROGRAMS / "loopx", "run", file], PATH=f"{tools}{os.pathsep}{os.defpath}")

    assert ran.returncode == 3, ran.stdout + ran.stderr  # It waits for a person to accept it.
    assert fleet.client.overview()["totals"]["turns"] == {"validated_completion": 4}
    fleet.client.send_message("g", "Anyone there?")
    wait_for(lambda: any(e.get("action") == "inbox_reply" for e in fleet.client.history("g")))
