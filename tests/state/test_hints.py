from loopx.state import alarms
from loopx.state.fleet import BEAT_STAMP
from tests.state import sample


def queued(worker):
    return worker.ledger.store.redis.llen(worker.settings.queue("turns"))


def test_hints_do_not_pile_up_while_no_slot_is_free(worker, monkeypatch):
    monkeypatch.setattr(alarms, "LOST_AFTER", 0)
    for number in range(20):
        worker.client.submit(sample.goal(f"goal-{number}"))
    for number in range(50):
        worker.client.add_todo("goal-0", f"More work {number}")
        alarms.ring_due_turns(worker.ledger.store, BEAT_STAMP)
    assert queued(worker) == 20


def test_a_tick_replaces_the_hints_that_were_lost(worker):
    for number in range(5):
        worker.client.submit(sample.goal(f"goal-{number}", accept="true"))
    worker.ledger.store.redis.ltrim(worker.settings.queue("turns"), 1, 2)
    worker.run_until(lambda: worker.client.overview()["standings"]["complete"] == 5)
    assert worker.client.overview()["totals"]["turns"] == {"validated_completion": 5}


def test_the_next_turn_is_hinted_by_the_commit_that_settles_this_one(worker):
    worker.client.submit(sample.goal("two", todos=[{"text": "First"}, {"text": "Second"}]))
    worker.step()
    assert queued(worker) == 1


def test_a_chain_of_5000_todos_runs_in_order_and_is_dropped_by_one_rejection(worker):
    chain = [{"id": f"t{n}", "text": "Work", "after": [f"t{n - 1}"]} for n in range(5000, 0, -1)]
    worker.client.submit(sample.goal("chain", todos=chain, gates=[{"id": "t0", "text": "Go?"}]))
    worker.client.reject("chain", "t0")
    assert {todo["status"] for todo in worker.client.goal("chain")["todos"]} == {"dropped"}

    worker.client.submit(sample.goal("again", todos=[*chain, {"id": "t0", "text": "Work"}]))
    assert [worker.step()["todo"] for _ in range(4)][-3:] == ["t1", "t2", "t3"]
