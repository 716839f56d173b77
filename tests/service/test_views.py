"""Paging, the streamed status, gates' consequences and the report of a period."""

import json
import tracemalloc

import pytest
from msgspec.structs import replace

from loopx.state import fleet, records
from loopx.state.store import Batch, Store
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for
from tests.web.goals import a_goal, gated, reporting


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def client(worker):
    return worker.client


def test_every_span_of_a_capped_log_has_exactly_its_chunks(client, settings):
    client.submit(a_goal())
    store = Store(replace(settings, log_limit=100))
    for number in range(1, 11):
        records.append_log(
            batch := Batch(), store, "docs", records.LogChunk("t", "host", f"{number:02}")
        )
        store.run(batch)
    dropped = client.logs("docs")["dropped"]
    assert 0 < dropped < 8
    for after in (0, 5, 9, 12):
        for before in (None, *range(13)):
            for latest in (None, 0, 2, 20):
                wanted = [
                    n
                    for n in range(dropped + 1, 11)
                    if after < n and (before is None or n < before)
                ]
                wanted = wanted if latest is None else wanted[::-1][:latest][::-1]
                page = client.logs("docs", after=after, before=before, latest=latest)
                assert [int(chunk["text"]) for chunk in page["chunks"]] == wanted
                assert list(range(page["start"] + 1, page["cursor"] + 1)) == wanted


def test_history_and_messages_are_read_backwards_page_by_page(client, worker, monkeypatch):
    client.submit(a_goal())
    for number in range(7):
        client.send_message("docs", f"Message {number}")
    for read, key in ((client.history, "seq"), (client.inbox, "number")):
        found = read("docs", latest=3)
        while older := read("docs", before=found[0][key], latest=3):
            found = older + found
        assert found == read("docs")
        assert len(found) >= 7
    monkeypatch.setattr(records, "_READ_AT_ONCE", 2)
    newest = records.newest_events(worker.ledger.store, "docs")
    assert [event["seq"] for event in newest] == list(range(8, 0, -1))
    client.cancel("docs")
    assert {message["state"] for message in client.inbox("docs")} == {"cancelled"}


def test_a_gate_names_all_that_rejecting_it_drops_and_rows_count_that_apart(client):
    todos = [
        {"id": "build", "text": "Build"},
        {"id": "deploy", "text": "Deploy", "after": ["go"]},
        {"id": "announce", "text": "Announce", "after": ["deploy"]},
    ]
    client.submit(a_goal(todos=todos, gates=[{"id": "go"}]))
    client.complete_todo("docs", "build")
    [gate] = client.gates()
    assert [each["text"] for each in gate["drops"]] == ["Deploy", "Announce"]

    client.reject("docs", "go", if_version=gate["version"])

    dropped = {todo["id"] for todo in client.goal("docs")["todos"] if todo["status"] == "dropped"}
    [row] = client.summaries(["docs"])
    assert dropped == {"go", *gate["drop_ids"]}
    assert (row["todos_done"], row["todos_dropped"]) == (1, 3)


def test_a_walk_of_an_index_misses_no_goal_through_ties_and_removals(worker):
    store, index = worker.ledger.store, worker.ledger.keys.goals
    times = {f"g{number:02}": number // 7 for number in range(30)}
    store.redis.zadd(index, times)
    found = []
    for batch in fleet.batches_of_ids(store, index, size=3):
        found += batch
        store.redis.zrem(index, batch[0])
    assert found == list(times)


def test_the_streamed_status_is_the_status_in_memory_that_does_not_grow(client):
    def peak_with(goals):
        for number in range(client.goals(limit=0)["total"], goals):
            client.submit(a_goal(f"g{number}"))
        tracemalloc.start()
        pieces = sum(1 for _ in client.status_json())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert pieces > goals
        return peak

    assert json.loads("".join(client.status_json()))["goals"] == []
    few = peak_with(200)
    streamed, whole = json.loads("".join(client.status_json())), client.status()
    assert streamed.keys() == whole.keys()
    assert [goal["todos"] for goal in streamed["goals"]] == [g["todos"] for g in whole["goals"]]
    assert peak_with(400) < 1.4 * few


def test_a_periods_report_has_what_ran_in_it_and_whatever_needs_a_person(client, worker):
    def paid(goal_id, usd, **fields):
        script = reporting(summary=f"Did {goal_id}", usage={"usd": usd})
        return a_goal(goal_id, script, **fields)

    two = [{"text": "One"}, {"text": "Two"}]
    for goal in (paid("old", 8), gated("asking"), paid("split", 1, todos=two, quota={"turns": 1})):
        client.submit(goal)
    worker.drain()
    store, earlier = worker.ledger.store, worker.ledger.store.recent_now()
    wait_for(lambda: store.now() > earlier + 2000)
    client.set_quota("split", turns=5)
    client.submit(paid("checked", 0.5, validate="true"))
    client.submit(paid("refused", 0.25, validate="false", quota={"turns": 1}))
    worker.drain()

    found = client.report_since((store.recent_now() - earlier - 1000) / 1000)

    rows = {row["id"]: row for row in found["goals"]}
    assert list(rows) == ["refused", "asking", "split", "checked"]
    assert found["spent"] == {"turns": 3, "tokens": 0, "usd": 1.75}
    assert (found["total"], found["finished"], found["needs_person"]) == (4, 2, 2)
    assert (rows["split"]["recent"]["spent"]["usd"], rows["split"]["spent"]["usd"]) == (1, 2)
    assert [need["remedy"] for need in rows["asking"]["needs"]] == [
        "loopx gate approve asking ship"
    ]
    assert rows["refused"]["needs"][0]["remedy"].startswith("loopx quota set refused")
    done = {
        name: [(t["summary"], t["unchecked"]) for t in rows[name]["recent"]["done"]]
        for name in rows
    }
    assert (done["checked"], done["refused"]) == ([("Did checked", False)], [])
    fewer = client.report_since("1h", limit=1)
    assert (len(fewer["goals"]), fewer["total"], fewer["spent"]["usd"]) == (1, 5, 10.75)
