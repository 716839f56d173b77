"""A goal's branch is deleted between its two todos."""

import re

import pytest

TODOS = [{"id": "a", "text": "A"}, {"id": "b", "text": "B", "after": ["go"]}]


@pytest.fixture
def halfway(project, worker):
    def start(**fields):
        host = "echo work >$LOOPX_TODO_ID"
        worker.client.submit(project.goal(host, todos=TODOS, gates=[{"id": "go"}], **fields))
        worker.drain()
        project.sh("echo 2 >src/app.py; git commit -qam Later")

    return start


def carry_on(worker):
    worker.client.approve("g", "go")
    worker.drain()
    return worker.client.goal("g")["standing"]


def choose(project, worker, choice):
    project.sh(re.findall("`(git .*?)`", worker.client.should_run("g")["reason"])[choice])
    worker.client.retry("g")
    worker.drain()
    assert worker.client.goal("g")["status"] == "complete"


MERGES = {
    "merged": "git merge -q --no-edit loopx/g",
    "squashed with its own message": "git merge -q --squash loopx/g; git commit -qm All",
    "squashed, then edited": "git merge -q --squash loopx/g; git commit -q --no-edit; "
    "echo fix >a; git commit -qam Fix",
}


@pytest.mark.parametrize("merge", MERGES)
def test_a_merged_branch_is_made_again_at_its_base(project, worker, halfway, merge):
    halfway()
    project.sh(f"{MERGES[merge]}; git branch -D loopx/g")

    assert (carry_on(worker), project.changed()) == ("complete", ["b"])


@pytest.mark.parametrize(("choice", "files"), [(0, {"a", "b"}), (1, {"b"})], ids=["keep", "drop"])
def test_unmerged_work_holds_the_goal_until_a_person_chooses(
    project, worker, halfway, choice, files
):
    halfway()
    project.sh("git branch -D loopx/g")
    assert (carry_on(worker), worker.client.goal("g")["spent"]["turns"]) == ("unhealthy", 1)

    choose(project, worker, choice)

    assert {"a", "b"} & set(project.sh("git ls-tree --name-only loopx/g").split()) == files


def test_a_branch_that_was_deleted_on_a_remote_can_be_pushed_again(project, worker, halfway):
    url = project.url()
    halfway(workspace=url)
    project.sh(f"git remote add origin {url}; git fetch -q origin; git push -q origin :loopx/g")
    assert carry_on(worker) == "unhealthy"

    choose(project, worker, 0)

    assert project.pushed() == ["a", "b"]
