"""Several todos of one goal at once, inside the five promises."""

import json

import pytest

from loopx.control_plane.quota.should_run_prepare import LOSSES_BEFORE_RUNNING_ALONE
from loopx.model.workspace import Sealed
from loopx.service import lifecycle
from loopx.state.store import Batch
from tests.control_plane.bench import Bench
from tests.service.worker.crew import events, is_complete, statuses
from tests.support.waiting import wait_for
from tests.workspaces.project import says, turns


def requests(project, todos):
    return [json.loads((project.root / f"request.{todo}").read_text()) for todo in todos]


def test_ready_todos_run_at_once_each_in_a_workspace_that_is_set_up_once(crew, project, worker):
    todos = [*"abcd", {"id": "e", "text": "e", "after": ["a"]}]
    work = f"ls >{project.root}/saw.$LOOPX_TODO_ID; touch $LOOPX_TODO_ID"
    crew.submit(todos, work, parallel=3, setup=f"echo $LOOPX_SLOT >>{project.root}/setups")

    assert crew.start_all() == ["a", "b", "c"]
    shown = worker.client.goal("g")
    assert [(t["todo_id"], t["slot"]) for t in shown["running_turns"]] == [
        ("a", 1),
        ("b", 2),
        ("c", 3),
    ]
    assert (shown["running"], shown["standing"]) == (shown["running_turns"][0], "running")
    assert [b["cause"] for b in worker.client.should_run("g")["blockers"]] == ["running"] * 3

    crew.finish_goal()
    assert (project.changed(), sorted(crew.starts)) == (list("abcde"), list("abcde"))
    assert "a" in (project.root / "saw.e").read_text().split()
    assert (project.root / "setups").read_text().split() == ["1", "2", "3", "0"]  # 0 is accept's.
    assert sorted(int(turn["turn_key"].partition("-")[0]) for turn in turns(worker)) == [
        1,
        2,
        3,
        4,
        5,
    ]


@pytest.mark.parametrize(
    "quota",
    [{"turns": 3}, {"tokens": 350, "turn_tokens": 100}, {"usd": 3, "turn_usd": 1}, {"pool": "p"}],
)
def test_eight_slots_on_a_budget_for_three_turns_start_three_hosts(crew, worker, quota):
    worker.client.set_pool("p", turns=3)
    crew.submit(list("abcdefgh"), says(usage={"tokens": 100, "usd": 1}), quota=quota)

    assert crew.start_all() == ["a", "b", "c"]
    crew.finish("a", "b", "c")

    assert crew.start_all() == []
    assert worker.client.goal("g")["standing"] == "throttled"


def test_with_no_cap_the_budget_is_divided_among_the_turns_that_can_start(crew, project):
    work = f"cp $LOOPX_REQUEST {project.root}/request.$LOOPX_TODO_ID"
    crew.submit(list("abcd"), work, quota={"usd": 10})

    crew.finish(*crew.start_all())

    assert [request["allowance"]["usd"] for request in requests(project, "abcd")] == [2.5] * 4


def test_waiting_entries_are_checked_together_and_a_failing_batch_is_split(crew, project, worker):
    validate = f"[ $LOOPX_SLOT != 0 ] || echo ? >>{project.root}/batches; ! test -e b -a -e d"
    crew.submit(list("abcd"), validate=validate)
    crew.finish(*crew.start_all())
    assert [entry["todo_id"] for entry in worker.client.goal("g")["queue"]] == list("abcd")

    worker.step()

    batches = (project.root / "batches").read_text().splitlines()
    assert batches == ["a b c d", "a b", "a b c d", "a b c", "a b c d"]
    assert (project.changed(), statuses(worker)["d"]) == (["a", "b", "c"], "open")


def test_a_todo_that_keeps_losing_runs_alone_and_that_is_no_stall(crew, project, worker):
    crew.submit(list("abcde"), "echo $LOOPX_TODO_ID >src/app.py", parallel=4)
    for _ in range(2):  # Each round's first todo wins, and the others conflict with it.
        for todo in "abcde":
            (project.root / f"go.{todo}").unlink(missing_ok=True)
        crew.finish(*crew.start_all())
    for todo in "abcde":
        (project.root / f"go.{todo}").unlink(missing_ok=True)

    assert crew.start_all() == ["c"]
    assert "it conflicts with newer commits on the branch in src/app.py" in crew.prompt("c")

    crew.finish_goal()
    assert {turn["action"] for turn in turns(worker)} == {"run_now"}


def test_a_pause_lets_running_turns_finish_and_a_cancel_stops_them_all(crew, project, worker):
    crew.submit(list("abcd"), parallel=3)
    crew.start_all()
    worker.client.pause("g")
    crew.finish("a")
    assert crew.start_all() == []

    worker.client.cancel("g")

    wait_for(lambda: not worker.client.goal("g")["running_turns"])
    assert [turn.get("stopped") for turn in turns(worker)] == [None, "cancelled", "cancelled"]
    assert (worker.client.goal("g")["spent"]["turns"], project.changed()) == (3, [])
    assert worker.client.goal("g")["queue"] == []


@pytest.mark.parametrize(
    ("work", "cause"),
    [(says(status="ask", question="Which?"), "gate"), (says(status="wait"), "backoff")],
)
def test_a_question_or_a_wait_stops_only_its_own_todo(crew, project, worker, work, cause):
    crew.submit(list("abc"), f"touch $LOOPX_TODO_ID; [ $LOOPX_TODO_ID != a ] || {work}", parallel=2)
    (project.root / "go").touch()

    worker.drain()

    assert project.changed() == ["b", "c"]  # Without the edits that are held for a.
    assert [blocker["cause"] for blocker in worker.client.should_run("g")["blockers"]] == [cause]


def test_a_lost_turn_is_settled_by_its_own_lease_and_its_sibling_goes_on(crew, worker):
    crew.submit(["a", "b"])
    crew.start_all()
    lost = worker.ledger.read("g").goal.turns[0]

    def recovered():
        worker.ledger.store.run(Batch().do("renew", "g", lost.key, 0, 0, ""))
        return lifecycle.recover(worker.ledger, worker.ledger.read("g"), lost)

    wait_for(recovered)

    assert [turn["todo_id"] for turn in worker.client.goal("g")["running_turns"]] == ["b"]
    crew.finish_goal()
    assert sorted(crew.starts) == ["a", "a", "b"]
    assert worker.client.goal("g")["spent"]["turns"] == 3


def test_a_message_lets_the_slots_drain_and_its_reply_runs_alone(crew, project, worker):
    crew.submit(list("abc"), "touch done.$LOOPX_TODO_ID", parallel=2)
    crew.start_all()
    worker.client.send_message("g", "How is it going?")
    crew.finish("a")
    assert crew.start_all() == []

    crew.finish_goal()
    assert [turn["action"] for turn in turns(worker)][2:] == ["inbox_reply", "run_now"]


def test_a_wide_goal_takes_one_slot_at_a_time_in_turn_with_the_others(crew, project, worker):
    crew.submit(list("abcdef"))
    worker.client.submit(
        {"id": "other", "objective": "Wait", "host": {"command": "true"}, "accept": "true"}
    )

    crew.start_all()

    assert turns_started_before(worker, events(worker, "turn", "other")[0]["at"]) <= 3


def turns_started_before(worker, moment):
    return sum(turn["started_at"] < moment for turn in worker.client.goal("g")["running_turns"])


def test_a_planning_turn_says_what_depends_on_what_and_otherwise_its_order_is_kept(project, worker):
    todos = [
        {"text": "Build", "id": "1", "after": []},
        {"text": "Document", "after": []},
        {"text": "Test", "after": ["1"]},
        {"text": "Release"},
    ]
    worker.client.submit(project.goal(says(status="progress", todos=todos), todos=[], parallel=4))

    worker.step()

    listed = worker.client.goal("g")["todos"]
    texts = {todo["id"]: todo["text"] for todo in listed}
    assert [[texts[key] for key in todo["waits_for"]] for todo in listed] == [
        [],
        [],
        ["Build"],
        ["Test"],
    ]
    assert not is_complete(worker)


def test_edits_that_are_held_for_a_todo_outlive_a_rise_in_parallel(project, worker):
    goal = project.goal(f"test -e half || {{ touch half; {says(status='wait')}; }}")
    worker.client.submit(goal)
    worker.drain()

    worker.client.submit({**goal, "parallel": 2})
    worker.client.retry("g")
    worker.drain()

    assert (worker.results("g"), project.changed()) == (["wait", "validated_completion"], ["half"])


def test_a_todo_that_runs_alone_is_not_overtaken_during_its_review():
    bench = Bench(todos="ab", workspace="/repo", parallel=2, review={})
    bench.goal.draft("a").losses = LOSSES_BEFORE_RUNNING_ALONE
    bench.turn(sealed=Sealed("c" * 40, "p" * 40))

    bench.claim()

    assert [turn.action for turn in bench.goal.turns] == ["review"]
    assert not bench.decide().should_run


def test_a_stalled_todo_stops_no_other(project, worker):
    todos = [{"id": "bad", "text": "Bad", "validate": "false"}, {"id": "good", "text": "Good"}]
    worker.client.submit(project.goal("touch $LOOPX_TODO_ID", todos=todos, parallel=2))

    worker.drain()

    (gate,) = worker.client.gates("g")
    assert (gate["holds"], project.changed()) == (["bad"], ["good"])


def test_an_edit_of_one_todo_repeats_only_that_todo(crew, worker):
    goal = crew.submit(["a", "b"])
    crew.start_all()

    worker.client.submit({**goal, "todos": [{"id": "a", "text": "Other"}, goal["todos"][1]]})
    crew.finish_goal()

    assert crew.starts == ["a", "b", "a"]
