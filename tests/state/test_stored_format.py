"""What one release stored, every later release opens. The files in formats/ are never edited."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from loopx.errors import LoopXError, NewerFormat
from loopx.state import codec
from tests.state import sample, sample_2
from tests.state.sample import keys_of
from tests.support.inline import InlineWorker
from tests.system.faults.stage import new_repository

FORMATS = Path(__file__).with_name("formats")


def load_keys(worker, path):
    """The file has one Redis command a line. Folders of the machine that made it are blank."""
    for line in path.read_text("utf-8").split("\n")[:-1]:
        words = json.loads(line.replace("NAMESPACE", worker.settings.namespace))
        worker.ledger.store.redis.execute_command(*words)


def test_the_keys_of_format_1_open_and_carry_on(worker):
    load_keys(worker, FORMATS / "1.redis.jsonl")
    sample.finish(worker)


def test_an_export_of_format_1_opens_and_carries_on(worker):
    worker.client.import_file(FORMATS / "1.export.jsonl")
    sample.finish(worker)


@pytest.mark.parametrize("kind", ["redis", "export"])
def test_the_keys_and_an_export_of_format_2_open_and_carry_on(worker, tmp_path, kind):
    project, path = new_repository(tmp_path / "project"), tmp_path / "stored"
    stored = (FORMATS / f"2.{kind}.jsonl").read_text("utf-8")
    path.write_text(stored.replace("/PROJECT", str(project)), "utf-8")
    if kind == "redis":
        load_keys(worker, path)
        assert [token["name"] for token in worker.client.tokens()] == ["ada"]
    else:
        worker.client.import_file(path)
    sample_2.finish(worker, project)


def stored_format(worker, goal_id):
    return int(worker.ledger.store.redis.hget(worker.ledger.keys.goal(goal_id), "schema"))


def test_a_goal_is_stored_in_the_lowest_format_that_it_needs(worker):
    formats = []
    for fields in ({}, {"sandbox": True}, {}, {"protect_existing": ["tests/"]}):
        worker.client.submit(sample.goal("g", **fields))
        formats.append(stored_format(worker, "g"))

    assert formats == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("field", "newer"),
    [
        ("schema", lambda _: codec.SCHEMA + 1),
        ("spec", lambda raw: json.dumps({**json.loads(raw), "quantum": True})),
        ("spec", lambda raw: raw.replace(b'"host":{', b'"host":{"quantum":"on",')),
        ("work", lambda raw: json.dumps([[*json.loads(raw)[0][:2], 2, [], [], False, "quantum"]])),
    ],
)
def test_a_newer_record_is_read_but_never_run_or_written(worker, field, newer):
    redis, key = worker.ledger.store.redis, worker.ledger.keys.goal("new")
    worker.client.submit(sample.goal("new", todos=["Work"]))
    redis.hset(key, field, newer(redis.hget(key, field)))
    before = redis.hgetall(key)

    with pytest.raises(NewerFormat, match="Upgrade LoopX"):
        worker.client.pause("new")
    assert worker.drain() == [{"goal": "new", "skipped": "newer_format"}]
    assert "Upgrade one" in worker.client.should_run("new")["reason"]
    assert redis.hgetall(key) == before


def test_a_newer_pool_is_never_written(worker):
    worker.client.set_pool("team", turns=1)
    worker.ledger.store.redis.hset(worker.ledger.keys.pool("team"), "schema", codec.SCHEMA + 1)
    with pytest.raises(NewerFormat):
        worker.client.set_pool("team", turns=2)


def test_a_damaged_record_says_so_and_hides_no_other_goal(worker):
    for goal_id in ("damaged", "sound"):
        worker.client.submit(sample.goal(goal_id))
    worker.ledger.store.redis.hset(worker.ledger.keys.goal("damaged"), "state", "{")

    with pytest.raises(LoopXError, match="loopx goal remove damaged"):
        worker.client.goal("damaged")
    assert [goal["id"] for goal in worker.client.status()["goals"]] == ["sound"]
    worker.client.remove("damaged")
    assert worker.client.goals()["total"] == 1


def test_removing_goals_leaves_no_trace_of_them(worker):
    sample.fill(worker)
    sample.finish(worker)
    worker.client.submit(sample.goal("polled", monitors=[{"file": "flag", "every": "1h"}]))
    worker.client.submit(sample.goal("parked", after=["missing"]))
    worker.drain()
    goal_ids = [goal["id"] for goal in worker.client.goals()["goals"]]
    for goal_id in goal_ids:
        worker.client.remove(goal_id)

    store, keys = worker.ledger.store, worker.ledger.keys
    of_the_fleet = {keys.alive, keys.sites, keys.workers, keys.fleet, keys.counters, keys.lanes}
    of_the_fleet |= {keys.lanes_v2}
    shared = {keys.pools, keys.pool("team"), keys.pool_marks("team")}
    remembered = {keys.scopes, keys.preferences("all")}
    undelivered = {keys.outbox, keys.hinted, keys.ready(worker.settings.queue("monitors"))}
    assert set(keys_of(store)) <= of_the_fleet | shared | remembered | undelivered
    assert all(alarm.startswith(b"notice/") for alarm in store.redis.hkeys(keys.hinted))


def test_history_and_logs_keep_their_latest_part_and_totals_keep_all(settings):
    with InlineWorker(replace(settings, history_limit=5, log_limit=2000)) as worker:
        host = {"command": "yes $LOOPX_TODO_ID | head -n 100"}
        todos = [{"id": f"step{number}", "text": "Work"} for number in range(12)]
        worker.client.submit(sample.goal("long", host=host, todos=todos, accept="true"))
        worker.drain()

        history, chunks = worker.client.history("long"), worker.client.logs("long")["chunks"]
        assert [event["kind"] for event in history] == ["turn"] * 4 + ["completed"]
        assert worker.client.history("long", after=history[-2]["seq"]) == history[-1:]
        kept = "".join(chunk["text"] for chunk in chunks)
        assert "step11" in kept
        assert len(kept) <= 2000
        assert worker.client.report("long")["results"] == {"validated_completion": 12}
