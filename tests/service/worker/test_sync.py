"""With `sync`, the branch takes in its base before each turn and before `accept`."""

import pytest

from loopx.errors import BadInput
from tests.service.worker.crew import commit_on_main, events, is_complete
from tests.workspaces.project import turns

TODOS = [{"id": "a", "text": "a"}, {"id": "b", "text": "b"}]


def start(project, worker, host="touch $LOOPX_TODO_ID", **fields):
    worker.client.submit(project.goal(host, todos=TODOS, sync=True, **fields))
    worker.step()


def has_main(project):
    return project.sh("git rev-list --count loopx/g..main") == "0"


def test_new_commits_are_taken_in_for_free_before_a_turn_and_before_accept(project, worker):
    start(project, worker, "ls >$LOOPX_TODO_ID", accept="test -e later")
    commit_on_main(project, "touch news")
    while len(turns(worker)) < 2:
        worker.step()
    commit_on_main(project, "touch later")

    worker.drain()

    assert (is_complete(worker), has_main(project)) == (True, True)
    assert "news" in project.sh("git show loopx/g:b")
    assert (worker.client.goal("g")["spent"]["turns"], len(events(worker, "synced"))) == (2, 2)


def test_the_base_is_the_branch_that_was_checked_out_at_submission(project, worker):
    start(project, worker)
    commit_on_main(project, "touch news")
    project.sh("git switch -qc elsewhere; touch stray; git add stray; git commit -qm Stray")

    worker.drain()

    assert (has_main(project), project.changed()) == (True, ["a", "b"])


def test_a_conflict_becomes_a_repair_turn_that_is_told_both_sides(project, worker):
    repair = f"cp {project.root}/prompt {project.root}/repair; echo both >src/app.py"
    start(
        project, worker, f"case $LOOPX_TODO_ID in sync*) {repair};; a) echo ours >src/app.py;; esac"
    )
    commit_on_main(project, "echo theirs >src/app.py")

    worker.drain()

    prompt = (project.root / "repair").read_text()
    assert ("ours" in prompt, "theirs" in prompt) == (True, True)
    assert (is_complete(worker), has_main(project), len(turns(worker))) == (True, True, 3)
    assert project.sh("git show loopx/g:src/app.py") == "both"


def test_a_check_that_only_the_merge_breaks_becomes_a_repair_turn(project, worker):
    host = "case $LOOPX_TODO_ID in sync*) mv a mended;; *) touch $LOOPX_TODO_ID;; esac"
    start(project, worker, host, validate="! test -e a -a -e news")
    commit_on_main(project, "touch news")

    worker.drain()

    assert (is_complete(worker), has_main(project), project.changed()) == (
        True,
        True,
        ["b", "mended"],
    )


def test_a_repair_turn_that_gives_up_the_merge_does_not_count(project, worker):
    host = "case $LOOPX_TODO_ID in sync*) git merge --abort;; *) echo ours >src/app.py;; esac"
    start(project, worker, host)
    commit_on_main(project, "echo theirs >src/app.py")

    while len(turns(worker)) < 2:
        worker.step()

    assert turns(worker)[1]["result_kind"] == "validation_failed"


def test_a_base_that_fails_by_itself_is_explained_and_costs_nothing(project, worker):
    start(project, worker, validate="test ! -e broken")
    commit_on_main(project, "touch broken")

    worker.drain()

    assert (is_complete(worker), has_main(project), len(turns(worker))) == (True, False, 2)
    assert len(events(worker, "sync_skipped")) == 1
    assert "fail the checks by themselves" in worker.client.should_run("g")["notes"][0]


def test_a_rewritten_base_stops_the_goal_for_free_until_a_person_chooses(project, worker):
    start(project, worker)
    project.sh("git commit -q --amend -m Rewritten --allow-empty")

    worker.drain()

    assert "main was rewritten" in worker.client.should_run("g")["reason"]
    assert len(turns(worker)) == 1


@pytest.mark.parametrize(
    ("script", "fields"), [("git switch -q --detach", {}), ("git tag v1", {"base": "v1"})]
)
def test_a_base_that_is_no_branch_is_refused_at_submission(project, worker, script, fields):
    project.sh(script)

    with pytest.raises(BadInput, match="base"):
        worker.client.submit(project.goal("true", sync=True, **fields))

    assert worker.client.goals()["total"] == 0


def test_a_folder_that_is_not_in_git_is_refused_at_submission(project, worker, tmp_path):
    with pytest.raises(BadInput, match="sync: needs a git repository"):
        worker.client.submit(project.goal("true", sync=True, workspace=str(tmp_path)))
