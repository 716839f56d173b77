"""Validated work reaches the branch in the end, and its host is not paid twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx.errors import LeaseLost
from loopx.model.process import StopReason
from loopx.process.runner import LeasedRunner
from tests.support.waiting import wait_for
from tests.workspaces.project import answer_gate, finish, says, sh


def retry(worker, times=1):
    for _ in range(times):
        worker.client.retry("g")
        worker.step()


def status(worker):
    return worker.client.goal("g")["status"]


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_five_failed_pushes_open_a_gate_and_either_answer_keeps_the_work(project, worker, answer):
    worker.client.submit(project.goal("touch work", workspace=project.url()))
    mend = project.refuse_pushes()
    worker.step()
    retry(worker, 3)
    assert worker.client.gates("g") == []
    retry(worker)
    assert "Read-only today" in worker.client.gates("g")[0]["text"]

    mend()
    answer_gate(worker, answer)
    worker.drain()
    assert worker.results("g") == ["writeback_failed"]
    assert worker.client.goal("g")["spent"]["turns"] == 1
    if answer == "approve":
        assert (status(worker), project.pushed()) == ("complete", ["work"])
    else:
        assert (status(worker), project.pushed()) == ("paused", [])
        (copy,) = worker.settings.home.glob("workspaces/*/*/repository.git")
        assert "work" in sh(copy, "git ls-tree $(git rev-parse --glob=refs/loopx/g/sealed)")


def test_a_reply_does_not_disturb_a_pending_writeback(project, worker):
    worker.client.submit(project.goal("touch $LOOPX_ACTION", workspace=project.url()))
    mend = project.refuse_pushes()
    worker.step()
    worker.client.send_message("g", "How is it going?")
    worker.step()
    mend()
    worker.client.retry("g")
    worker.drain()
    assert worker.results("g") == ["writeback_failed", "validated_progress"]
    assert (status(worker), project.pushed()) == ("complete", ["run_now"])


def test_a_writeback_goes_to_the_machine_with_the_only_copy(project, worker, other_machine):
    worker.client.submit(project.goal("touch work", workspace=project.url()))
    mend = project.refuse_pushes()
    worker.step()
    mend()
    retry(other_machine)
    worker.client.retry("g")
    assert other_machine.step()["skipped"] == "passed_to_another_worker"
    worker.drain()
    assert (status(worker), project.pushed()) == ("complete", ["work"])


def block_refs(project, *groups):
    """A ref cannot be made under another. Returns a host that does so, and what undoes it."""
    refs = [f"refs/loopx/g/{group}" for group in groups]
    host = "; ".join(f"git -C '{project.repo}' update-ref {ref} HEAD" for ref in refs)
    return host, "; ".join(f"git update-ref -d {ref}" for ref in refs)


@pytest.mark.parametrize("blocked", [["sealed"], ["sealed", "held"]])
def test_work_that_could_not_be_committed_is_committed_later(project, worker, blocked):
    block, mend = block_refs(project, *blocked)
    host = f"touch $LOOPX_ACTION; test $LOOPX_ACTION = inbox_reply || {{ {block}; }}"
    worker.client.submit(project.goal(host, validate="touch dropping"))
    worker.step()
    assert (worker.results("g"), project.changed()) == (["writeback_failed"], [])
    project.sh(mend)
    worker.client.send_message("g", "How is it going?")
    worker.client.retry("g")
    worker.drain()
    assert (status(worker), project.changed()) == ("complete", ["run_now"])


def test_a_todo_is_not_done_while_its_validated_edits_cannot_be_applied(project, worker):
    block, mend = block_refs(project, "sealed")
    worker.client.submit(project.goal(f"echo host >src/app.py; {block}"))
    worker.step()
    project.sh(f"{mend}; git switch -q loopx/g; echo p >src/app.py; git commit -qam P")
    project.sh("git switch -q main")
    retry(worker)
    assert worker.client.goal("g")["todos"][0]["status"] == "open"
    assert "refs/loopx/g/aside/held-" in worker.client.should_run("g")["reason"]


def test_accept_runs_again_if_the_branch_is_not_what_it_passed_on(project, worker):
    person = (
        f"cd '{project.repo}'; git switch -q loopx/g; touch broken; git add broken;"
        "git -c user.name=P -c user.email=p@example.com commit -qm P; git switch -q main"
    )
    goal = project.goal(f"touch work; {person}; {says()}", todos=[], accept="test ! -e broken")
    worker.client.submit(goal)
    worker.step()
    worker.step()
    assert project.changed() == ["broken", "work"]
    assert status(worker) == "active"
    worker.step()
    assert worker.client.history("g")[-1]["kind"] == "accept_failed"


def test_a_push_that_outlives_its_lease_is_stopped_and_a_successor_goes_on(project):
    url, runner = project.url(), LeasedRunner(600_000)
    stale = project.opened("touch stale", workspace=url, runner=runner)
    sealed = stale.seal("Late")
    hook, pushing = project.root / "remote.git/hooks/pre-receive", project.root / "pushing"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\ntouch {pushing}; exec sleep 600\n")
    hook.chmod(0o755)
    with ThreadPoolExecutor() as pool:
        push = pool.submit(stale.branch.publish, sealed.commit, sealed.parent)
        try:
            wait_for(pushing.exists)
        finally:
            runner.stop(StopReason.LEASE_LOST)
        with pytest.raises(LeaseLost):
            push.result()
    hook.unlink()
    assert project.pushed() == []
    finish(project.opened("touch work", workspace=url))
    assert project.pushed() == ["work"]


def test_marking_the_todo_done_does_not_abandon_its_commit(project, worker):
    worker.client.submit(project.goal("touch work", workspace=project.url()))
    mend = project.refuse_pushes()
    worker.step()

    worker.client.complete_todo("g", "t")
    mend()
    retry(worker)
    worker.drain()

    assert (status(worker), project.pushed()) == ("complete", ["work"])
