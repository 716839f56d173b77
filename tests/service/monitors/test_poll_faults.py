"""What must not wake a goal, and what must not be lost when things happen at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from loopx.service.worker.poll import poll
from loopx.state import alarms
from tests.support.waiting import wait_for

FLAG = {"id": "m", "file": "flag", "every": "20ms", "priority": "P4"}
HANGS = "touch started; until test -e go; do sleep 0.02; done"


@contextmanager
def meanwhile(folder, job):
    """The body runs while the job is in the command HANGS."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(job)
        try:
            wait_for((folder / "started").exists)
            yield running
        finally:
            (folder / "go").touch()


def test_an_idle_goal_gets_no_hint_in_a_hundred_ticks(worker, folder):
    worker.submit(folder, monitors=[{"id": "m", "on_change": "Look"}])
    worker.drain()
    assert {(worker.step(), worker.next_hint()) for _ in range(100)} == {(None, None)}
    assert worker.results("g") == []


def test_a_goals_own_summary_does_not_wake_it(worker, folder):
    host = """echo '{"summary": "Please look at this again"}' > "$LOOPX_RESULT" """
    worker.submit(folder, host, monitors=[FLAG | {"on_change": "Look"}], todos=[{"text": "one"}])
    worker.drain()
    assert [(worker.poll(), worker.step()) for _ in range(5)] == [("quiet", None)] * 5
    assert worker.results("g") == ["validated_completion"]


@pytest.mark.parametrize("by_quota", [False, True], ids=["pause", "compute 0"])
def test_no_trigger_gets_past_a_pause(worker, folder, by_quota):
    client = worker.client
    todos = [{"text": f"after {other}", "after": [other]} for other in ("m", "fed", "ok")]
    worker.submit(folder, monitors=[FLAG, {"id": "fed"}], gates=[{"id": "ok"}], todos=todos)
    client.set_quota("g", compute=0) if by_quota else client.pause("g")

    (folder / "flag").touch()
    assert (poll(worker.runtime, "g", "m"), worker.alarm("m")) == ("not_due", None)
    client.monitor_poll("g", todo_id="fed", material_change=True, execute=True)
    client.approve("g", "ok")
    client.send_message("g", "Hello?")
    client.add_todo("g", "More")
    client.set_quota("g", turns=99)
    client.retry("g")
    alarms.ring(worker.ledger.store, alarms.turn_alarm("g"))
    worker.drain()
    assert (worker.results("g"), worker.todo("m")["polls"]) == ([], 0)

    client.set_quota("g", compute=1) if by_quota else client.resume("g")
    assert worker.poll() == "changed"
    worker.drain()
    assert client.goal("g")["status"] == "complete"


def test_polls_go_on_while_a_goal_is_throttled(worker, folder):
    todos = [{"text": "one"}, {"text": "two"}]
    worker.submit(folder, monitors=[FLAG], todos=todos, quota={"turns": 1})
    worker.drain()
    assert worker.client.should_run("g")["effective_action"] == "throttled_skip"
    assert [worker.poll() for _ in range(3)] == ["quiet"] * 3


def test_an_approval_in_mid_turn_gives_exactly_one_follow_up(worker, folder):
    todos = [{"text": "one"}, {"text": "two", "after": ["ok"]}]
    worker.submit(folder, HANGS, todos=todos, gates=[{"id": "ok"}])
    with meanwhile(folder, worker.step):
        worker.client.approve("g", "ok")
    worker.drain()
    assert worker.results("g") == ["validated_completion"] * 2


def test_a_change_in_mid_turn_voids_nothing_and_gets_a_todo_of_its_own(worker, folder):
    worker.submit(folder, HANGS, monitors=[FLAG | {"on_change": "Look"}])
    worker.poll()
    (folder / "flag").write_text("1")
    worker.let_fall_behind("m")
    worker.poll()  # It pays the debt, so the turn runs however slow this machine is.
    with meanwhile(folder, worker.step):
        assert worker.client.goal("g")["todo_summary"]["claimed_monitors"] == ["m"]
        assert worker.poll() == "quiet"
        (folder / "flag").write_text("2")
        assert worker.poll() == "changed"
    assert [todo["status"] for todo in worker.work()] == ["done", "open"]


def test_polls_between_failing_turns_do_not_move_the_stall_count(worker, folder):
    todo = {"text": "one", "validate": "false"}
    worker.submit(folder, monitors=[FLAG | {"watch_only": True}], todos=[todo])
    for turn in range(5):
        (folder / "flag").write_text(str(turn))
        worker.poll(), worker.poll(), worker.step()
    worker.drain()
    assert worker.results("g") == ["validation_failed"] * 5
    assert [gate["cause"] for gate in worker.client.gates("g")] == ["stall"]


def test_two_beats_and_late_ticks_give_one_hint_and_doubled_hints_one_poll(worker, folder):
    worker.submit(folder, monitors=[{"id": "m", "command": f"{HANGS}; false", "every": "1h"}])
    for _ in range(20):
        alarms.ring_due_monitors(worker.ledger.store)
    hint = worker.next_hint()
    with meanwhile(folder, lambda: poll(worker.runtime, *hint)) as first:
        assert poll(worker.runtime, *hint) == "not_due"
    assert (first.result(), poll(worker.runtime, *hint)) == ("quiet", "not_due")
    assert worker.todo("m")["polls"] == 1


def test_downtime_is_followed_by_one_poll(worker, folder):
    worker.submit(folder, monitors=[FLAG])
    came_back = worker.ledger.store.now() + 10 * 20
    wait_for(lambda: worker.ledger.store.now() > came_back)
    worker.poll()
    (monitor,) = worker.ledger.read("g").goal.monitors
    assert (monitor.polls, monitor.due_at) == (1, monitor.polled_at + 20)
    assert monitor.polled_at >= came_back


SLOW = {"id": "m", "command": HANGS, "every": "1h"}
INTERRUPTIONS = {
    "edited": (lambda w, folder: w.submit(folder, monitors=[SLOW | {"command": "false"}]), "rung"),
    "dropped": (lambda w, _: w.client.drop_todo("g", "m"), None),
    "paused": (lambda w, _: w.client.pause("g"), None),
    "cancelled": (lambda w, _: w.client.cancel("g"), None),
    "removed": (lambda w, _: w.client.remove("g"), None),
}


@pytest.mark.parametrize("what", INTERRUPTIONS)
def test_a_result_that_is_no_longer_wanted_is_discarded(worker, folder, what):
    interrupt, alarm = INTERRUPTIONS[what]
    worker.submit(folder, monitors=[SLOW])
    with meanwhile(folder, worker.poll) as polled:
        interrupt(worker, folder)
    assert (polled.result(), worker.alarm("m"), worker.run_files()) == ("discarded", alarm, [])


def test_a_quiet_report_from_outside_does_not_void_a_running_probe(worker, folder):
    worker.submit(folder, monitors=[SLOW])
    with meanwhile(folder, worker.poll) as polled:
        worker.client.monitor_poll("g", execute=True)
    assert polled.result() == "changed"


def test_a_worker_that_leaves_hands_its_poll_back_with_no_error(worker, folder):
    worker.submit(folder, monitors=[SLOW])
    with meanwhile(folder, worker.poll) as polled:
        worker.runtime.leaving.set()
        assert polled.result(30) == "discarded"
    assert (worker.alarm("m"), worker.todo("m")["errors"]) == ("rung", 0)


def test_a_hint_with_nothing_behind_it_is_dropped(worker):
    alarms.ring(worker.ledger.store, alarms.poll_alarm("g", "m"))
    assert (poll(worker.runtime, "g", "m"), worker.alarm("m")) == ("not_due", None)


def test_many_monitors_of_one_goal_polled_at_once_each_count_once(worker, folder):
    names = [f"m{number}" for number in range(40)]
    worker.submit(folder, monitors=[{"id": name, "file": name, "every": "1h"} for name in names])
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: poll(worker.runtime, "g", name), names * 2))
    assert [monitor["polls"] for monitor in worker.client.goal("g")["monitors"]] == [1] * 40
