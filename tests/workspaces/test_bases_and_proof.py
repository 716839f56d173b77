"""Where a goal's branch starts, and that `accept` has passed on what the branch ends with."""

import pytest

from loopx.errors import WorkspaceError
from tests.workspaces.project import finish


def test_a_reply_does_not_fix_the_base_of_a_goal_that_has_yet_to_start(project, worker):
    gates = [{"id": "go", "text": "Go?"}]
    todos = [{"text": "Work", "after": ["go"]}]
    worker.client.submit(project.goal("cp late seen || true", gates=gates, todos=todos))
    worker.client.send_message("g", "Hello")
    worker.step()

    project.sh("touch late; git add late; git commit -qm Late")
    worker.client.approve("g", "go")
    worker.run_until(lambda: worker.client.goal("g")["status"] == "complete")

    assert project.changed() == ["seen"]


def test_an_unstarted_goal_follows_an_amended_base_and_is_set_up_again(project):
    first = project.turn(setup="true")
    first.open("", unstarted=True)
    first.finish_setup()
    first.close()
    project.sh("touch forgotten; git add forgotten; git commit -q --amend -m First")

    second = project.turn(setup="true")

    assert second.open("", unstarted=True).needs_setup
    assert (second.path / "forgotten").exists()


def test_a_new_goal_keeps_the_unmerged_commits_of_a_branch_that_was_there(project):
    finish(project.opened("touch earlier"))
    project.sh("git commit -q --allow-empty -m Later")

    project.turn().open("", unstarted=True)

    assert project.changed() == ["earlier"]


def test_accept_does_not_count_if_it_saw_a_validators_edits(project, worker):
    checks = {"validate": "touch generated", "accept": "test -f generated"}
    worker.client.submit(project.goal("touch work", todos=[], **checks))

    worker.drain()

    assert worker.results("g") == ["validated_progress"] + ["validation_failed"] * 5
    assert [gate["cause"] for gate in worker.client.gates("g")] == ["stall"]


def test_copy_refuses_a_folder_of_installed_packages(project):
    project.sh("mkdir node_modules; touch node_modules/left-pad.js")

    with pytest.raises(WorkspaceError, match="Have setup make it"):
        project.opened(copy=("node_modules",))
