import pytest

from loopx.model.host import HostResult, HostStatus
from loopx.model.process import StopReason
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import HOUR, SECOND
from tests.control_plane.bench import Bench, goal_file
from tests.control_plane.scripts import asked, scripted

RUN, REPAIR, REPLAN, PERSON = "run_now", "stall_repair", "autonomous_replan", "operator_gate"
GAP = "projection_repair"
MISS, STEP = Kind.VALIDATION_FAILED, Kind.VALIDATED_PROGRESS
LADDER = [RUN, RUN, RUN, REPAIR, REPLAN]


def next_after(*kinds):
    bench = Bench()
    for kind in kinds:
        bench.turn(kind).later(HOUR)
    return bench.decide().action


@pytest.mark.parametrize(
    ("results", "action"),
    [
        ([MISS, Kind.HOST_FAILURE, Kind.QUOTA_SPEND_FAILED], REPAIR),
        ([MISS, MISS, STEP, MISS, MISS], RUN),
        ([STEP] * 9, RUN),
        ([STEP] * 10, REPAIR),
        ([STEP] * 20, RUN),
        ([STEP] * 21, REPLAN),
        ([STEP] * 32, PERSON),
        ([Kind.WAIT] * 9, RUN),
        ([Kind.WAIT] * 10, REPAIR),
        ([MISS, Kind.WAIT, MISS, Kind.WAIT, MISS], REPAIR),
        ([MISS, MISS, MISS, STEP], RUN),
        ([MISS, MISS, MISS, STEP, MISS, MISS, MISS], REPLAN),
        ([Kind.REPAIR_REQUIRED, STEP, Kind.REPAIR_REQUIRED], RUN),
        ([Kind.REPAIR_REQUIRED] * 3, PERSON),
        ([Kind.REPLAN_REQUIRED] * 2, PERSON),
    ],
)
def test_each_rung_is_used_once_and_in_order(results, action):
    assert next_after(*results) == action


def test_limits_replies_and_shutdowns_leave_the_count_where_it_was():
    bench = Bench().turn(MISS).turn(MISS)
    for _ in range(12):
        bench.turn(Kind.WAIT, result=HostResult(HostStatus.LIMITED)).later(HOUR)
        bench.turn(Kind.HOST_FAILURE, stopped=StopReason.SHUTDOWN)
        bench.message().turn(STEP)

    assert bench.decide().action == RUN
    assert bench.turn(MISS).decide().action == REPAIR


@pytest.mark.parametrize(
    ("kind", "result", "seconds"),
    [
        (Kind.HOST_FAILURE, None, [1, 2, 4, 8]),
        (Kind.WAIT, HostResult(HostStatus.LIMITED), [30, 60, 120, 240, 480, 960, 1800, 1800]),
        (Kind.WAIT, HostResult(HostStatus.WAIT), [30, 60, 120]),
        (Kind.WAIT, HostResult(HostStatus.WAIT, retry_after=0), [1, 1]),
        (Kind.WAIT, HostResult(HostStatus.LIMITED, retry_after=5 * HOUR), [18_000, 18_000]),
    ],
)
def test_a_delay_doubles_unless_the_host_names_it(kind, result, seconds):
    bench = Bench()
    for delay in seconds:
        assert bench.turn(kind, result=result).decide().wake.at == bench.now + delay * SECOND
        bench.later(delay * SECOND)


def test_a_host_that_only_fails_is_charged_five_turns_and_then_a_person_is_asked(worker, client):
    client.submit(goal_file(host={"command": "echo broken >&2; exit 1"}))

    for _ in range(7):
        worker.drain()
        client.retry("g")  # In place of waiting out the back-off.

    (gate,) = client.gates("g")
    assert worker.results("g") == ["host_failure"] * 5
    assert client.goal("g")["spent"]["turns"] == 5
    assert "broken" in gate["evidence"]["failure"]["output"]


def test_saying_done_proves_nothing_and_the_next_prompt_has_the_checks_output(worker, client):
    client.submit(scripted({"summary": "All done!"}, validate="echo $((40 + 2)) failed; false"))

    worker.drain()

    assert asked("action") == LADDER
    assert asked("todo_id") == ["a"] * 5
    assert ["42 failed" in prompt for prompt in asked("prompt")] == [False] + [True] * 4
    assert client.goal("g")["todos"][0]["status"] == "open"

    client.approve("g", client.gates("g")[0]["id"], "Try the other parser")
    worker.drain()
    assert asked("action") == LADDER * 2
    assert "Try the other parser" in asked("prompt")[5]


def test_a_stalled_todo_holds_up_no_other(worker, client):
    client.submit(scripted(todos=[{"id": "a", "text": "a", "validate": "false"}, "b"]))

    worker.drain()

    assert asked("todo_id") == ["a"] * 5 + ["b"]


def test_a_repair_turn_can_finish_the_stalled_todo(worker, client):
    host = {"command": f'[ "$LOOPX_ACTION" != {REPAIR} ] || touch mended'}
    client.submit(goal_file(host=host, validate="test -e mended"))

    worker.drain()

    assert worker.results("g") == ["validation_failed"] * 3 + ["validated_completion"]
    assert client.goal("g")["status"] == "complete"


def test_a_replans_todos_go_before_the_stalled_one(worker, client):
    answers = iter([{"status": "replan"}, {"status": "progress", "todos": ["Small"]}, {}, {}])
    client.submit(scripted(lambda _: next(answers)))

    worker.drain()

    assert [todo["text"] for todo in asked("todo")] == ["a", "a", "Small", "a"]


def test_progress_that_changes_nothing_is_a_miss(worker, client):
    client.submit(scripted({"status": "progress"}))

    worker.drain()

    assert worker.results("g") == ["validation_failed"] * 5


@pytest.mark.parametrize("status", ["done", "progress"])
def test_proposing_a_todo_that_the_goal_has_had_is_no_progress(worker, client, status):
    def repeat_the_plan(request):
        return {} if request["todo_id"] else {"status": status, "todos": ["The same thing"]}

    client.submit(scripted(repeat_the_plan, todos=[], accept="false"))

    worker.drain()

    assert asked("action") == [REPLAN, RUN, GAP, GAP, GAP, REPAIR, REPLAN]


def test_a_projection_gap_climbs_the_same_ladder_and_retry_tries_accept_again(
    worker, client, tmp_path
):
    client.submit(scripted(accept=f"echo $((40 + 2)) failed; test -e {tmp_path}/mended"))

    worker.drain()
    assert asked("action") == [RUN, GAP, GAP, GAP, REPAIR, REPLAN]
    assert "42 failed" in asked("prompt")[1]
    assert client.should_run("g")["effective_action"] == PERSON

    (tmp_path / "mended").touch()
    client.retry("g")
    worker.drain()
    assert (client.goal("g")["status"], len(asked("action"))) == ("complete", 6)


def test_a_goal_with_no_todos_plans_first_even_if_accept_passes(worker, client):
    client.submit(scripted(todos=[]))

    worker.drain()

    assert (asked("action"), client.goal("g")["status"]) == ([REPLAN], "complete")


def test_a_host_that_adds_no_todos_goes_on_until_it_says_done_and_accept_passes(worker, client):
    command = """echo x >> steps; [ $(wc -l < steps) -ge 5 ] ||
        echo '{"status": "progress"}' > "$LOOPX_RESULT" """
    client.submit(goal_file(todos=[], host={"command": command}))

    worker.drain()

    assert worker.results("g") == ["validated_progress"] * 4 + ["validated_completion"]
    assert client.goal("g")["status"] == "complete"


def test_accept_is_tried_after_a_repair_that_claims_only_progress(worker, client):
    progress = """touch ok; echo '{"status": "progress"}' > $LOOPX_RESULT"""
    host = {"command": f"if [ $LOOPX_ACTION = projection_repair ]; then {progress}; fi"}
    client.submit(goal_file(host=host, accept="test -f ok"))

    worker.drain()

    assert worker.results("g") == ["validated_completion", "validated_progress"]
    assert client.goal("g")["status"] == "complete"


def test_refused_edits_in_a_plain_folder_cannot_prove_the_goal(worker, client):
    checks = {"validate": "! test -f broken", "accept": "test -f ok"}
    client.submit(goal_file(host={"command": "touch ok broken"}, quota={"turns": 1}, **checks))
    worker.drain()

    client.drop_todo("g", "a")
    worker.drain()

    assert "accept_failed" in [event["kind"] for event in client.history("g")]
    assert client.goal("g")["status"] == "active"
