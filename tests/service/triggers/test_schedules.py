"""Triggers with `cron` or `every`."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

import pytest
from msgspec.structs import replace

from loopx.errors import NotFound
from loopx.model.spec import TriggerSpec
from loopx.model.units import HOUR, SECOND
from loopx.service.triggers import fire
from loopx.service.triggers.templates import next_run
from loopx.state import triggers
from loopx.state.store import Batch
from tests.service.forge.support import Clone, ForgeWorker


class Local:
    """The little that a Clone needs of a forge."""

    remote = "nowhere"


@pytest.fixture
def worker(settings):
    with ForgeWorker(settings) as worker:
        yield worker


def template(**fields):
    return {
        "id": "nightly",
        "objective": "Tidy up",
        "host": {"command": "touch done"},
        "accept": "test -f done",
        "trigger": {"every": "6h"},
        **fields,
    }


def make_due(worker, ago=0):
    store = worker.ledger.store
    stored = triggers.read(store, "nightly")
    store.run(triggers.put(Batch(), store, replace(stored.trigger, due_at=stored.now - ago)))


def runs(worker):
    return [
        each.decode() for each in worker.ledger.store.redis.zrange(worker.ledger.keys.goals, 0, -1)
    ]


def the_trigger(worker):
    (trigger,) = worker.client.triggers()
    return trigger


def test_each_run_is_a_goal_of_its_own_that_starts_from_the_base_of_its_day(worker, tmp_path):
    clone = Clone(Local, tmp_path / "clone")
    clone.git("commit", "-q", "--allow-empty", "-m", "Monday")
    worker.client.submit(template(workspace=str(clone.folder), todos=["Tidy"], quota={"turns": 1}))
    assert runs(worker) == []
    make_due(worker, ago=5 * SECOND)
    worker.drain()
    clone.git("commit", "-q", "--allow-empty", "-m", "Tuesday")
    clone.git("checkout", "-q", "-b", "experiment")
    clone.git("commit", "-q", "--allow-empty", "-m", "Not on the base")
    make_due(worker)
    worker.drain()

    assert all(re.fullmatch(r"nightly-\d{8}T\d{6}Z", run) for run in runs(worker))
    assert [worker.ledger.status(run) for run in runs(worker)] == ["complete", "complete"]
    bases = [clone.git("log", "-1", "--format=%s", f"loopx/{run}~") for run in runs(worker)]
    assert bases == ["Monday", "Tuesday"]
    assert (the_trigger(worker)["runs"], the_trigger(worker)["last_run"]) == (2, runs(worker)[1])


def test_a_run_is_skipped_while_the_last_is_going_and_an_edit_waits_for_the_next(worker):
    worker.client.submit(template(accept="human"))
    make_due(worker, ago=9 * SECOND)
    worker.drain()
    (first,) = runs(worker)
    worker.client.submit(template(accept="human", objective="Tidy more"))
    make_due(worker, ago=5 * SECOND)
    worker.drain()
    assert the_trigger(worker)["skipped"] == f"the last run, {first}, is still going"

    worker.client.approve(first, "accept")
    (second,) = worker.client.run_trigger("nightly")["started"]

    objectives = [worker.ledger.read(run).goal.spec.objective for run in runs(worker)]
    assert (runs(worker), objectives) == ([first, second], ["Tidy up", "Tidy more"])


@pytest.mark.parametrize(
    ("fields", "is_skipped"),
    [
        ({}, True),
        ({"setup": "touch ready", "accept": "test -f ready"}, True),
        ({"accept": "false"}, False),
        ({"todos": ["Tidy"]}, False),
        ({"metric": {"command": "echo 1", "better": "lower"}}, False),
    ],
)
def test_a_run_is_skipped_if_accept_passes_and_nothing_else_is_asked(
    worker, tmp_path, fields, is_skipped
):
    clone = Clone(Local, tmp_path / "clone")
    clone.git("commit", "-q", "--allow-empty", "-m", "Start")
    worker.client.submit(template(**{"workspace": str(clone.folder), "accept": "true", **fields}))
    make_due(worker)

    worker.step_forge()

    assert len(runs(worker)) == (not is_skipped)
    assert the_trigger(worker)["skipped"] == ("accept already passes" if is_skipped else None)
    assert clone.git("branch", "--list", "loopx/*") == ""


def test_downtime_is_followed_by_one_run_however_many_workers_hear_of_it(worker):
    worker.client.submit(template(todos=["Tidy"]))
    make_due(worker, ago=100 * HOUR)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: fire(worker.runtime, "nightly"), range(4)))
    worker.drain()

    stored = triggers.read(worker.ledger.store, "nightly")
    assert (outcomes.count("started"), len(runs(worker))) == (1, 1)
    assert 5 * HOUR < stored.trigger.due_at - stored.now <= 6 * HOUR


def test_a_paused_or_removed_trigger_starts_nothing_and_makes_up_for_nothing(worker):
    client = worker.client
    client.submit(template(todos=["Tidy"]))
    make_due(worker, ago=HOUR)
    assert client.pause_trigger("nightly")["status"] == "paused"
    worker.drain()
    assert client.resume_trigger("nightly")["next_run_at"]
    worker.drain()
    make_due(worker)
    client.remove_trigger("nightly")
    worker.drain()

    assert (runs(worker), client.triggers()) == ([], [])
    with pytest.raises(NotFound, match="loopx trigger list"):
        client.run_trigger("nightly")


def test_a_template_is_warned_without_a_pool(worker):
    worker.client.submit(template())
    assert "no common limit" in the_trigger(worker)["warnings"][0]
    worker.client.submit(template(quota={"pool": "night"}))
    assert the_trigger(worker)["warnings"] == []


@pytest.mark.parametrize("first_day", ["2026-03-27", "2026-10-23"])
def test_a_change_of_daylight_saving_time_neither_doubles_nor_drops_a_run(first_day):
    spec = TriggerSpec(cron="30 2 * * *", timezone="Europe/Berlin")
    start = int(datetime.fromisoformat(f"{first_day}T12:00Z").timestamp()) * SECOND

    # Also when it is asked at any moment in between, as after an edit or a catch-up.
    moments = sorted({next_run(spec, start + n * HOUR // 4) for n in range(4 * 24 * 4)})

    assert len(moments) == 5
    assert all(23 * HOUR <= b - a <= 25 * HOUR for a, b in pairwise(moments))
