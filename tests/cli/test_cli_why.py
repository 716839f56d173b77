import shlex

import pytest

from loopx import Client
from loopx.cli.local.outlook import all_stuck
from tests.cli.goals import goal

GATE = {"id": "ship", "text": "Release it?"}
AFTER_GATE = {"gates": [GATE], "todos": [{"text": "Send", "after": ["ship"]}]}
TWO_TODOS = [{"text": "One"}, {"text": "Two"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"quota": {"compute": 0}},
        {"quota": {"turns": 1}, "todos": TWO_TODOS},
        {"quota": {"pool": "team"}},
        {"monitors": [{"id": "ci"}], "todos": [{"text": "Send", "after": ["ci"]}]},
        AFTER_GATE,
    ],
)
def test_the_command_that_why_prints_lifts_the_blocker(loopx, worker, fields):
    worker.client.submit(goal(**fields))
    worker.drain()

    remedy = loopx("why", "docs").out.splitlines()[-1].partition(": loopx ")[2]
    assert loopx(*shlex.split(remedy)).status == 0
    assert loopx("why", "docs").out.startswith("docs is ready to run")


def test_why_says_when_a_window_renews(loopx, worker):
    worker.client.submit(goal(quota={"turns": 1, "window": "2h"}, todos=TWO_TODOS))
    worker.drain()

    verdict, _, lifts, _ = loopx("why", "docs").out.splitlines()
    assert verdict == "docs is not running: it is out of budget."
    assert "Lifts by itself in " in lifts


def test_why_fits_15_lines_and_hides_no_kind_of_blocker(loopx, settings):
    gates = [{"id": f"g{n}", "text": "Line\n" * 50} for n in range(40)]
    fields = {"gates": gates, "monitors": [{"id": "ci"}], "todos": [], "quota": {"compute": 0}}
    with Client() as client:
        client.submit(goal(**fields, after=[f"missing{n}" for n in range(9)]))
        client.send_message("docs", "Hello?")

    lines = loopx("why", "docs").out.splitlines()

    assert len(lines) <= 15
    for part in ("compute quota is 0", "missing0", "gate g0", "monitor ci", "more:", "1 message"):
        assert any(part in line for line in lines), part
    assert lines[-1].startswith("No worker is running")


def test_why_mentions_a_gate_that_is_not_the_blocker(loopx, worker):
    worker.client.submit(goal(gates=[GATE]))

    assert "Open gates: ship" in loopx("why", "docs").out


def stuck(worker, goal_id="docs"):
    worker.drain()
    return all_stuck(worker.client, worker.client.summaries([goal_id]))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (AFTER_GATE, True),
        ({**AFTER_GATE, "monitors": [{"id": "ci"}]}, False),
        ({"monitors": [{"id": "ci"}], "quota": {"compute": 0}}, True),
        ({"quota": {"turns": 1, "window": "1h"}, "todos": TWO_TODOS}, True),
        ({"todos": [{"text": "Train", "needs": ["gpu"]}]}, True),
        ({"command": """echo '{"status": "wait", "retry_after": 900}' > $LOOPX_RESULT"""}, False),
        ({"quota": {"provider": "no_such_module:check"}}, True),
        ({"after": ["nobody"]}, True),
    ],
)
def test_run_stays_only_for_what_lifts_without_a_person(worker, fields, expected):
    worker.client.submit(goal(**fields))

    assert stuck(worker) is expected


def test_a_goal_is_as_stuck_as_the_chain_that_it_waits_for(worker):
    worker.client.submit(goal("first", monitors=[{"id": "ci"}]))
    worker.client.submit(goal("second", after=["first"]))
    worker.client.submit(goal(after=["second"]))
    assert not stuck(worker)

    worker.client.pause("first")
    assert stuck(worker)


def test_a_reply_that_is_only_backing_off_is_waited_for(worker):
    worker.client.submit(goal(command="exit 1", **AFTER_GATE))
    assert stuck(worker)

    worker.client.send_message("docs", "Hello?")
    assert not stuck(worker)
    assert worker.results("docs")[0] == "host_failure"


def test_a_message_past_the_limit_on_replies_is_told_how_to_get_one(loopx, worker):
    worker.client.submit(goal(accept="human", quota={"replies": 0}))
    worker.drain()

    sent = loopx("inbox", "send", "docs", "Hello?").out
    remedy = "loopx quota set docs --replies 5"
    assert remedy in sent
    assert remedy in loopx("why", "docs").out

    loopx(*remedy.split()[1:])
    worker.drain()
    assert worker.client.inbox("docs")[-1]["kind"] == "reply"


def test_a_paused_goal_with_only_accept_left_is_not_sent_to_start_a_worker(loopx, worker):
    worker.client.submit(goal())
    worker.client.pause("docs")
    worker.client.complete_todo("docs", "write")

    shown = loopx("why", "docs").out

    assert ("goal resume" in shown, "celery" in shown) == (True, False)
