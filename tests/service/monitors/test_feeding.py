"""Observations from outside, through `Client.monitor_poll`."""

import multiprocessing
import shutil

import pytest

from loopx import Client
from loopx.errors import BadInput, LoopXError

WATCH = {"id": "m", "on_change": "Look"}


def feed(worker, **fields):
    return worker.client.monitor_poll("g", **{"execute": True, **fields})


def test_a_material_change_finishes_a_wait_and_a_hash_does_not(worker):
    worker.submit(monitors=[{"id": "m"}], todos=[{"text": "go", "after": ["m"]}])
    modes = [feed(worker, result_hash=each)["monitor_event"]["monitor_mode"] for each in "ab"]
    assert modes == ["external_monitor_observed_without_material_transition"] * 2
    result = feed(worker, material_change=True)
    assert result["monitor_event"]["monitor_mode"] == "external_monitor_material_transition"
    assert (result["before"]["should_run"], result["after"]["should_run"]) == (False, True)
    assert (len(worker.run_files()), worker.client.goal("g")["spent"]["turns"]) == (3, 0)


def test_the_first_hash_is_the_baseline_and_a_new_one_adds_the_todo(worker):
    worker.submit(monitors=[WATCH])
    told = {"reason_summary": "3 tests fail", "next_agent_todo": "Mend them"}
    events = [feed(worker, result_hash=each, **told)["monitor_event"] for each in "aab"]
    assert [event["material_change"] for event in events] == [False, False, True]
    (todo,) = worker.work()
    assert todo["id"] == events[-1]["follow_up"]
    assert todo["text"].startswith("Mend them")
    assert "3 tests fail" in todo["text"]


def test_a_dry_run_shows_what_would_happen_and_changes_nothing(worker):
    worker.submit(monitors=[WATCH])
    before = worker.client.goal("g")
    result = feed(worker, material_change=True, turn_instance_id="t", execute=False)
    assert (result["dry_run"], result["json_path"]) == (True, None)
    assert result["after"]["should_run"]
    assert worker.client.goal("g") == before
    assert not worker.settings.runtime_root.exists()
    assert feed(worker, material_change=True, turn_instance_id="t")["appended"]


def test_each_mode_is_chosen_from_the_goals_real_state(worker):
    nightly = {"id": "later", "file": "f", "cron": "0 0 29 2 *"}
    monitors = [{"id": "now", "file": "f"}, {"id": "fed"}, nightly]

    def modes():
        polls = (feed(worker, target_key=each["id"], execute=False) for each in monitors)
        return [each["monitor_event"]["mode"] for each in polls]

    worker.submit(monitors=monitors)
    assert modes() == ["due", "external", "quiet"]
    worker.submit(id="first")
    worker.submit(monitors=monitors, after=["first"])
    assert modes() == ["due", "external", "blocked-successor-wait"]


def test_feeding_stands_in_for_a_due_poll_and_puts_off_no_later_one(worker):
    worker.submit(monitors=[{"id": "m", "file": "f", "every": "1h"}], todos=[{"text": "Work"}])
    assert feed(worker)["monitor_event"]["mode"] == "due"
    due_at = worker.alarm("m")
    assert feed(worker)["monitor_event"]["mode"] == "quiet"
    assert worker.alarm("m") == due_at != "rung"


def test_with_no_monitor_the_record_is_about_the_goal(worker):
    worker.submit(gates=[{"id": "ok"}])
    event = feed(worker, material_change=True, next_agent_todo="Look")["monitor_event"]
    assert event["monitor_target"]["kind"] == "goal"
    assert [(todo["id"], todo["text"]) for todo in worker.work()] == [(event["follow_up"], "Look")]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"goal_id": "absent"}, 'no goal has the id "absent"'),
        ({"goal_id": "../g"}, "no goal has the id"),
        ({"todo_id": "watc"}, 'Did you mean "watch"'),
        ({"todo_id": "work"}, "is not a monitor"),
        ({"todo_id": "later"}, "starts after work"),
        ({"todo_id": "closed"}, "is done already"),
        ({"todo_id": None}, "several monitors"),
        ({"source": "cron"}, "Use one of adapter, controller, heartbeat, quota-monitor"),
        ({"material_change": "false"}, "must be true or false"),
        ({"result_hash": 7}, "result_hash"),
    ],
)
def test_a_refusal_is_clear_and_changes_nothing(worker, fields, says):
    monitors = [WATCH | {"id": "watch"}, {"id": "later", "after": ["work"]}, {"id": "closed"}]
    worker.submit(monitors=monitors, todos=[{"id": "work", "text": "Work"}])
    worker.client.complete_todo("g", "closed")
    before = worker.client.goal("g")
    good = {"goal_id": "g", "todo_id": "watch", "material_change": True, "execute": True}
    with pytest.raises(BadInput, match=says):
        worker.client.monitor_poll(**good | fields)
    assert worker.client.goal("g") == before
    assert not worker.settings.runtime_root.exists()


def test_a_repeat_returns_the_first_record_even_after_the_goal_has_ended(worker):
    worker.submit(monitors=[{"id": "m"}])
    told = {"material_change": True, "next_agent_todo": "Look", "turn_instance_id": "t"}
    first = feed(worker, **told)
    worker.drain()
    again = feed(worker, **told)
    assert (again["replayed"], again["appended"]) == (True, False)
    assert again["monitor_event"] == first["monitor_event"]
    assert again["after"]["state"] == "terminal"
    assert (len(worker.run_files()), len(worker.work())) == (1, 1)


def test_a_repeat_writes_the_files_that_were_lost_after_the_commit(worker):
    worker.submit(monitors=[WATCH])
    feed(worker, result_hash="a")
    runs = worker.settings.runtime_root / "goals" / "g" / "runs"
    shutil.rmtree(runs)
    runs.write_text("in the way")
    with pytest.raises(LoopXError, match="The ledger has the observation"):
        feed(worker, result_hash="b", turn_instance_id="t")
    runs.unlink()
    worker.drain()
    event = feed(worker, result_hash="b", turn_instance_id="t")["monitor_event"]
    assert event["material_change"]
    assert [todo["id"] for todo in worker.work()] == [event["follow_up"]]
    assert (len(worker.run_files()), worker.todo("m")["polls"]) == (1, 2)


def test_a_goal_that_is_added_again_does_not_replay_its_former_life(worker):
    for _ in range(2):
        worker.submit(monitors=[WATCH])
        assert not feed(worker, material_change=True, turn_instance_id="t")["replayed"]
        assert len(worker.work()) == 1
        worker.client.remove("g")


def send_twenty(settings, together, appended):
    client = Client(settings.redis_url, namespace=settings.namespace, home=settings.home)
    for turn in range(20):
        together.wait(60)
        result = client.monitor_poll(
            "g",
            material_change=True,
            next_agent_todo="Go",
            turn_instance_id=f"t{turn}",
            execute=True,
        )
        appended.put((result["appended"], result["monitor_event"]["follow_up"]))


def test_two_processes_at_once_give_one_record_and_one_follow_up(worker):
    worker.submit(gates=[{"id": "ok"}])
    context = multiprocessing.get_context("spawn")
    arguments = (worker.settings, context.Barrier(2), results := context.Queue())
    senders = [context.Process(target=send_twenty, args=arguments, daemon=True) for _ in range(2)]
    for sender in senders:
        sender.start()
    answers = sorted(results.get(timeout=60) for _ in range(40))
    for sender in senders:
        sender.join()
    follow_ups = sorted(todo["id"] for todo in worker.work())
    assert answers == [(wrote, each) for wrote in (False, True) for each in follow_ups]
    assert len(worker.run_files()) == 20
