"""The morning: landing goals on their base, and rejecting a turn."""

import pytest

from loopx.errors import Refused
from loopx.inputs.goal import parse_goal
from loopx.service.trial import try_checks
from tests.service.worker.crew import commit_on_main, events, is_complete, statuses
from tests.workspaces.conftest import project, worker
from tests.workspaces.project import says, turns

__all__ = ["project", "worker"]


def complete(project, worker, host, goal="g", **fields):
    worker.client.submit(project.goal(host, id=goal, **fields))
    worker.drain()
    assert is_complete(worker, goal)


def test_goals_land_one_after_another_each_proved_on_the_result_of_the_last(project, worker):
    for name in "abc":
        complete(project, worker, f"touch {name}", name, validate="! test -e a -a -e c")
    project.sh("echo mine >>src/app.py; touch notes")

    results = [worker.client.land(name) for name in "abc"]

    assert [result["landed"] for result in results] == [True, True, False]
    assert "the goal's validate failed" in results[2]["reason"]
    assert project.sh("git rev-parse main") == results[1]["commit"]
    assert project.sh("ls; git status -s").split() == [
        "a",
        "b",
        "notes",
        "src",
        "tests",
        "M",
        "src/app.py",
        "??",
        "notes",
    ]
    assert worker.client.land("a")["landed"]  # Again, which changes nothing.
    assert project.sh("git rev-parse main") == results[1]["commit"]


def test_a_conflict_names_its_file_and_the_command_that_hands_it_back(project, worker):
    complete(project, worker, "echo $LOOPX_TODO_ID >src/app.py")
    commit_on_main(project, "echo theirs >src/app.py")

    failed = worker.client.land("g")
    assert ("src/app.py" in failed["reason"], failed["remedy"]) == (True, "loopx goal retry g")

    worker.client.retry("g")
    worker.drain()
    assert worker.client.land("g")["landed"]
    assert project.sh("cat src/app.py").startswith("merge@")


def test_uncommitted_work_that_is_in_the_way_keeps_the_base_where_it_is(project, worker):
    complete(project, worker, "echo ours >src/app.py")
    project.sh("echo mine >src/app.py")

    assert not worker.client.land("g")["landed"]
    assert (project.sh("cat src/app.py"), project.sh("git rev-list --count main")) == ("mine", "1")


def test_a_squash_is_one_commit(project, worker):
    complete(project, worker, "touch $LOOPX_TODO_ID", todos=[{"id": n, "text": n} for n in "ab"])

    worker.client.land("g", squash=True)

    assert project.sh("git log --format=%s main").splitlines() == ["Work", "First"]


def test_a_goal_that_is_not_complete_does_not_land(project, worker):
    worker.client.submit(project.goal("touch a"))

    with pytest.raises(Refused, match="not complete"):
        worker.client.land("g")


def test_land_merge_completes_only_once_the_base_has_the_work(project, worker):
    host = "echo $LOOPX_TODO_ID >src/app.py"
    worker.client.submit(project.goal(host, land="merge"))
    worker.step()
    commit_on_main(project, "echo theirs >src/app.py")

    worker.drain()

    assert (is_complete(worker), len(events(worker, "land_failed"))) == (True, 1)
    assert worker.client.goal("g")["landed"] == project.sh("git rev-parse main")
    assert project.sh("cat src/app.py").startswith("sync@")


def test_land_merge_waits_for_free_on_a_base_that_is_broken(project, worker):
    worker.client.submit(project.goal("touch a", land="merge", validate="test ! -e broken"))
    worker.step()
    commit_on_main(project, "touch broken")

    worker.drain()
    assert "cannot land" in worker.client.should_run("g")["reason"]

    commit_on_main(project, "rm broken")
    worker.client.retry("g")
    worker.drain()
    assert (is_complete(worker), len(turns(worker))) == (True, 1)


def test_a_persons_acceptance_lands_the_work(project, worker):
    worker.client.submit(project.goal("touch a", land="merge", accept="human", sync=True))
    worker.drain()

    worker.client.approve("g", "accept")
    worker.drain()

    assert (is_complete(worker), (project.repo / "a").exists()) == (True, True)


def test_a_rejected_turn_is_reverted_with_no_fleet_and_its_todo_is_told_why(project, worker):
    todos = [{"id": name, "text": name} for name in "ab"]
    complete(
        project,
        worker,
        f"touch $LOOPX_TODO_ID; {says(summary='Did it')}",
        todos=todos,
        validate="true",
    )

    result = worker.client.reject_turn("g", 1, "Use the helper")

    assert (result["reverted"], project.changed()) == (True, ["b"])
    assert statuses(worker) == {"a": "open", "b": "done"}
    prompt = worker.client.prompt("g")
    assert ("Use the helper" in prompt, "- a: Did it" in prompt, "- b: Did it" in prompt) == (
        True,
        False,
        True,
    )
    with pytest.raises(Refused, match="rejected already"):
        worker.client.reject_turn("g", 1, "Again")
    worker.drain()
    assert (is_complete(worker), project.changed()) == (True, ["a", "b"])


@pytest.mark.parametrize(
    ("host", "validate"),
    [("echo $LOOPX_TODO_ID >f", "true"), ("touch $LOOPX_TODO_ID", "test -e a")],
    ids=["conflict", "failed check"],
)
def test_a_revert_that_cannot_be_made_becomes_work(project, worker, host, validate):
    complete(project, worker, host, todos=[{"id": n, "text": n} for n in "ab"], validate=validate)
    tip = project.sh("git rev-parse loopx/g")

    assert not worker.client.reject_turn("g", 1, "Wrong")["reverted"]

    assert project.sh("git rev-parse loopx/g") == tip
    assert "Undo the changes of commit" in worker.client.prompt("g")


def test_a_turn_that_did_not_count_cannot_be_rejected(project, worker):
    worker.client.submit(project.goal("touch a", validate="false"))
    worker.step()

    with pytest.raises(Refused, match="nothing to reject"):
        worker.client.reject_turn("g", 1, "No")


def test_checks_are_tried_on_the_untouched_base_and_leave_nothing(project, settings):
    project.sh("touch uncommitted")
    checks = {
        "setup": "touch made",
        "validate": "test -e made -a ! -e uncommitted",
        "accept": "false",
    }

    results = try_checks(settings, parse_goal(project.goal("true", **checks)))

    assert [(r["name"], r["passed"]) for r in results] == [
        ("setup", True),
        ("validate", True),
        ("accept", False),
    ]
    assert project.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main"
