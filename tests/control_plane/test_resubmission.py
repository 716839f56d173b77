import fakeredis
import pytest

from loopx.inputs.goal import parse_goal
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.service import lifecycle
from loopx.service.explain import explain
from loopx.service.transitions import Actor
from loopx.settings import load_settings
from loopx.state.ledger import Ledger
from loopx.state.store import Store
from tests.control_plane.bench import Bench, goal_file
from tests.control_plane.scripts import asked, scripted


def statuses(client):
    return {todo["text"]: todo["status"] for todo in client.goal("g")["todos"]}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Store(load_settings({}, home=tmp_path), fakeredis.FakeRedis()))


def submit(ledger, goal):
    lifecycle.submit(ledger, parse_goal(goal), Actor("ann"))
    return ledger.read("g")


def test_the_same_goal_again_writes_nothing(ledger):
    first, second = submit(ledger, goal_file()), submit(ledger, goal_file())

    assert (second.revision, second.source_hash) == (first.revision, first.source_hash)
    assert ledger.store.redis.llen(ledger.store.settings.queue("turns")) == 1


def test_an_edit_changes_the_source_hash_and_the_decision(ledger):
    before = submit(ledger, goal_file()).source_hash

    submit(ledger, goal_file(quota={"compute": 0}))

    assert explain(ledger, "g").plan.source_hash != before
    assert explain(ledger, "g").action == "stop_until_explicit_resume"


def test_a_complete_goal_is_reopened_by_new_work_and_not_by_a_new_budget(worker, client):
    client.submit(scripted(todos=[{"text": "One"}]))
    worker.drain()

    client.submit(scripted(todos=[{"text": "One"}], quota={"turns": 9}))
    assert client.goal("g")["status"] == "complete"

    client.submit(scripted(todos=[{"text": "Two"}, {"text": "One"}]))
    assert client.goal("g")["status"] == "active"
    worker.drain()
    assert [todo["text"] for todo in asked("todo")] == ["One", "Two"]
    assert (client.goal("g")["status"], client.goal("g")["spent"]["turns"]) == ("complete", 2)


def test_a_complete_goal_must_pass_an_accept_that_is_new(worker, client):
    client.submit(scripted(todos=[{"text": "One"}]))
    worker.drain()

    client.submit({**scripted(todos=[{"text": "One"}]), "accept": "echo stricter"})
    assert client.goal("g")["status"] == "active"
    worker.drain()
    goal = client.goal("g")
    assert (goal["status"], goal["spent"]["turns"]) == ("complete", 1)
    assert "stricter" in goal["evidence"]


def test_an_update_keeps_what_people_and_hosts_added_and_drops_what_left_the_file(worker, client):
    client.submit(scripted({"todos": ["Proposed"]}, todos=["a", "b", "c"], quota={"turns": 1}))
    worker.drain()
    client.add_todo("g", "Added", after=["b"])
    client.drop_todo("g", "c")

    client.submit(scripted(todos=["a", "c"]))
    worker.drain()

    done = dict.fromkeys(["a", "Proposed", "Added"], "done")
    assert statuses(client) == {**done, "b": "dropped", "c": "dropped"}


def test_a_todo_that_returns_to_the_file_is_open_again(client):
    for todos in (["a", "b"], ["a"], ["a", "b"]):
        client.submit(scripted(todos=todos))

    assert statuses(client) == {"a": "open", "b": "open"}


@pytest.mark.parametrize(
    ("edit", "results"),
    [
        ({"todos": [{"id": "a", "text": "Other"}]}, ["validated_progress", "validated_completion"]),
        ({"validate": "true"}, ["validated_progress", "validated_completion"]),
        ({"todos": ["b"]}, ["validated_progress", "validated_completion"]),
        ({"quota": {"turns": 9}}, ["validated_completion"]),
    ],
)
def test_a_turn_whose_todo_or_checks_were_edited_is_charged_but_cannot_complete_it(
    worker, client, edit, results
):
    client.submit(scripted(lambda _: client.submit(scripted(**edit)) and None))

    worker.drain()

    assert worker.results("g") == results
    assert client.goal("g")["spent"]["turns"] == len(results)
    assert client.goal("g")["status"] == "complete"


def test_an_accept_that_was_replaced_in_mid_turn_cannot_complete_the_goal(worker, client):
    stricter = {"todos": [], "accept": "false"}
    client.submit(scripted(lambda _: client.submit(scripted(**stricter)) and None, todos=[]))

    worker.drain()

    assert client.should_run("g")["effective_action"] == "operator_gate"


def test_correcting_a_stalled_todos_check_starts_its_ladder_afresh(worker, client):
    broken = {"id": "a", "text": "a", "validate": "false"}
    client.submit(scripted(todos=[broken], quota={"turns": 3}))
    worker.drain()

    client.submit(scripted(todos=[{**broken, "validate": "true"}]))
    worker.drain()

    assert asked("action") == ["run_now"] * 4


def test_a_todo_that_is_put_behind_a_gate_in_mid_turn_waits_for_it(worker, client):
    edit = {
        "todos": [{"id": "a", "text": "a", "after": ["x"]}],
        "gates": [{"id": "x", "text": "?"}],
    }
    client.submit(scripted(lambda _: client.submit(scripted(**edit)) and None))

    worker.drain()

    assert statuses(client)["a"] == "open"


def test_correcting_accept_lifts_the_stall_that_it_caused(worker, client):
    client.submit(scripted(accept="false"))
    worker.drain()
    assert [gate["cause"] for gate in client.gates("g")] == ["stall"]

    client.submit(scripted(accept="true"))
    worker.drain()

    assert client.goal("g")["status"] == "complete"


def test_a_person_is_asked_to_accept_the_objective_as_it_is_now(worker, client):
    client.submit(scripted(accept="human"))
    worker.drain()

    client.submit(scripted(accept="human", objective="Ship all of it"))
    worker.drain()

    assert [gate["text"] for gate in client.gates("g")] == ["Is this objective met? Ship all of it"]


def test_a_complete_goal_is_proved_again_in_another_workspace(worker, client, tmp_path):
    for name in ("first", "second"):
        (folder := tmp_path / name).mkdir()
        host = {"command": "touch out"}
        client.submit(goal_file(host=host, accept="test -f out", workspace=str(folder)))
        worker.drain()

        assert client.goal("g")["status"] == "complete"
        assert (folder / "out").exists()


def test_a_new_objective_is_new_work_for_a_goal_with_no_todos(worker, client):
    for objective in ("Ship it", "Write its docs"):
        client.submit(scripted(todos=[], objective=objective))
        worker.drain()

    assert asked("objective") == ["Ship it", "Write its docs"]


def test_turns_are_numbered_without_gaps_across_acceptance(worker, client):
    for todos in (["a"], ["a", "b"]):
        client.submit(scripted(todos=todos))
        worker.drain()

    assert [key.partition("-")[0] for key in asked("turn_key")] == ["1", "2"]


def test_a_new_host_does_not_inherit_the_usage_limit_of_the_old_ones_last_turn(worker, client):
    def switch_then_run_out(_):
        client.submit(goal_file())
        return {"status": "limited", "retry_after": 3600}

    client.submit(scripted(switch_then_run_out))
    worker.drain()

    assert worker.results("g") == ["wait", "validated_completion"]


def test_a_turn_that_closes_a_gap_is_taken_again_if_validate_changed_meanwhile():
    bench = Bench().turn(Kind.VALIDATED_COMPLETION).turn(accepted=False).claim()
    bench.file["validate"] = "false"

    bench.submit().settle(Kind.VALIDATED_COMPLETION, accepted=True)

    assert bench.decide().action == "projection_repair"


def test_accept_proves_nothing_if_isolation_changed_while_it_ran():
    bench = Bench(workspace="/project").turn(Kind.VALIDATED_COMPLETION).claim()
    bench.file["isolation"] = "none"

    bench.submit().settle(accepted=True)

    assert bench.goal.state.status == "active"


def test_a_goal_that_only_watches_still_works_on_its_objective(worker, client):
    for objective in ("One", "Two"):
        monitors = [{"id": "m", "watch_only": True}]
        client.submit(scripted(todos=[], monitors=monitors, objective=objective))
        worker.drain()

    assert asked("objective") == ["One", "Two"]


def test_a_wait_goes_with_the_todo_that_it_was_for(worker, client):
    client.submit(scripted({"status": "wait", "retry_after": 86400}, todos=["a"]))
    worker.drain()
    client.submit(scripted(todos=["a", "later"]))
    assert not client.should_run("g")["should_run"]

    client.submit(scripted(todos=["b"]))

    assert client.should_run("g")["should_run"]
