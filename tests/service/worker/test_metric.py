"""A goal that improves a number keeps only the turns that beat its best."""

import pytest

from loopx.control_plane.goals.metric import score_in
from tests.service.worker.crew import commit_on_main, is_complete
from tests.workspaces.project import answer_gate, says, turns


def measured(project, scores, **metric):
    """Each turn writes the next of `scores`, and the last of them for ever."""
    commit_on_main(project, "echo 200 >score")
    (project.root / "scores").write_text("\n".join(map(str, scores)) + "\n")
    queue = f"{project.root}/scores"
    take = f"head -1 {queue} >score; [ $(wc -l <{queue}) = 1 ] || sed -i 1d {queue}"
    host = f"{take}; {says(summary='A try')}"
    goal = project.goal(
        host, todos=[], metric={"command": "cat score", "better": "lower", **metric}
    )
    del goal["accept"]
    return goal


def curve(worker):
    return [(each["score"], each["kept"]) for each in worker.client.goal("g")["metric"]["scores"]]


def test_a_regression_is_not_kept_and_a_plateau_ends_the_goal(project, worker):
    worker.client.submit(measured(project, [195, 202, 190, 191, "none", 193], patience=3))

    worker.drain()

    assert curve(worker) == [
        (195, True),
        (202, False),
        (190, True),
        (191, False),
        (None, False),
        (193, False),
    ]
    metric = worker.client.goal("g")["metric"]
    assert (metric["baseline"], metric["best"], is_complete(worker)) == (200, 190, True)
    assert project.sh("git show loopx/g:score") == "190"
    assert worker.client.goal("g")["spent"]["turns"] == 6
    assert "- Not kept, at 202: A try" in project.prompt()


def test_gains_go_on_past_the_stall_limit_to_the_target(project, worker):
    worker.client.submit(measured(project, range(199, 180, -1), target=188))

    worker.drain()

    assert (is_complete(worker), len(turns(worker))) == (True, 12)
    assert {turn["action"] for turn in turns(worker)} == {"run_now"}


def test_a_plateau_short_of_the_target_asks_a_person(project, worker):
    worker.client.submit(measured(project, [199.5, 199.8, 0], target=0, patience=2, min_delta=1))
    worker.drain()
    assert [gate["cause"] for gate in worker.client.gates("g")] == ["plateau"]

    answer_gate(worker)
    worker.drain()

    assert (is_complete(worker), curve(worker)) == (
        True,
        [(199.5, False), (199.8, False), (0, True)],
    )


def test_accept_must_pass_too_and_mending_it_need_not_gain(project, worker):
    goal = measured(project, [0], target=0)
    goal["host"]["command"] += "; [ $LOOPX_ACTION = run_now ] || touch mended"
    worker.client.submit({**goal, "accept": "test -e mended"})

    worker.drain()

    assert (is_complete(worker), project.changed()) == (True, ["mended", "score"])


@pytest.mark.parametrize("command", ["echo 3; false", "echo none"])
def test_a_metric_that_cannot_be_measured_costs_no_turn(project, worker, command):
    worker.client.submit(measured(project, [1], command=command))

    worker.drain()

    assert (worker.client.goal("g")["standing"], turns(worker)) == ("unhealthy", [])


def test_a_target_that_is_met_already_costs_no_turn(project, worker):
    worker.client.submit(measured(project, [1], better="higher", target=150))

    worker.drain()

    assert (is_complete(worker), turns(worker)) == (True, [])


@pytest.mark.parametrize(
    ("printed", "score"),
    [
        ("TOTAL 120 14 88%", 88),
        ("Found 1,234 errors.", 1234),
        ("took 0.25s", 0.25),
        ("loss: -1.5e-3", -0.0015),
        ("1,2,3", 3),
        ("ratio .5", 0.5),
        ("run-7", 7),
        ("3 warnings in file2", 3),
        ("1e999", None),
        ("nan", None),
    ],
)
def test_the_score_is_the_last_number_that_is_printed(printed, score):
    assert score_in(printed) == score
