"""Edits that no check has passed are neither lost in silence nor counted."""

import pytest

from loopx.hosts.command import CommandHost
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from tests.workspaces.project import answer_gate, finish, says, turns

ASKS = says(status="ask", question="Shall I?")


def asks_first(project, then):
    return f"if mkdir {project.root}/asked; then touch draft; {ASKS}; else {then}; fi"


def test_held_edits_outlast_a_reply_and_a_refused_turn_whose_own_do_not_count(project, worker):
    then = f"touch $LOOPX_ACTION; if test $LOOPX_ACTION = run_now && mkdir {project.root}/tried;"
    host = asks_first(project, f"{then} then touch bad; fi")
    worker.client.submit(project.goal(host, validate="test -e draft -a ! -e bad"))
    worker.drain()
    worker.client.send_message("g", "How is it going?")
    worker.drain()
    answer_gate(worker)
    worker.drain()
    assert worker.results("g")[2:] == ["validation_failed", "validated_completion"]
    assert project.changed() == ["draft", "run_now"]


def test_accept_does_not_see_held_edits(project, worker):
    worker.client.submit(project.goal(asks_first(project, "true"), accept="test -e draft"))
    worker.drain()
    worker.client.complete_todo("g", "t")
    worker.step()
    assert worker.client.history("g")[-1]["kind"] == "accept_failed"
    assert project.changed() == []
    worker.drain()
    assert (worker.client.goal("g")["status"], project.changed()) == ("complete", ["draft"])


def test_a_machine_that_lacks_the_held_edits_says_so(project, worker, other_machine):
    worker.client.submit(project.goal(asks_first(project, "touch work"), workspace=project.url()))
    mend = project.refuse_pushes()
    worker.drain()
    mend()
    answer_gate(worker)
    other_machine.drain()
    assert project.pushed() == ["work"]
    assert "never reached this repository" in project.prompt()
    assert "still in the folder" not in project.prompt()
    assert "refs/loopx/g/held/" in turns(worker)[-1]["summary"]


def test_only_held_edits_that_a_later_commit_replaces_lose_their_ref(project):
    abandoned = project.opened("touch abandoned").hold()
    first = project.opened("touch first").hold()
    second = project.opened("touch second", first).hold()
    finish(project.opened(held=second))
    assert project.sh("git rev-parse --glob=refs/loopx/g") == abandoned


@pytest.mark.parametrize("status", ["ask", "wait"])
def test_in_a_folder_a_turn_that_pauses_cannot_change_protected_files(project, worker, status):
    host = f"echo x >tests/t.py; touch draft; {says(status=status, question='Shall I?')}"
    worker.client.submit(project.goal(host, isolation="none", protect=["tests/**"]))
    worker.drain()
    assert project.sh("cat tests/t.py; ls draft") == "t\ndraft"
    assert "restored: tests/t.py" in turns(worker)[0]["summary"]


def test_in_a_folder_a_person_can_mend_the_protected_file_that_failed_setup(project, worker):
    goal = project.goal("true", isolation="none", protect=["tests/**"], setup="grep ok tests/t.py")
    worker.client.submit(goal)
    worker.drain()
    project.sh("echo ok >tests/t.py")
    worker.client.retry("g")
    worker.drain()
    assert (worker.client.goal("g")["status"], project.sh("cat tests/t.py")) == ("complete", "ok")


def test_held_edits_to_files_that_are_protected_later_do_not_count(project):
    held = project.opened("echo gutted >tests/t.py; rm tests/u.py; touch tests/new work").hold()

    finish(project.opened(held=held, protect=("tests/**",)))

    assert project.changed() == ["work"]


def test_held_edits_outlast_another_todos_rejection_and_a_default_written_out(project, worker):
    host = f"if [ $LOOPX_TODO_ID = a ]; then {ASKS}; else {asks_first(project, 'true')}; fi"
    goal = project.goal(host, todos=[{"id": name, "text": name} for name in "ab"])
    worker.client.submit(goal)
    worker.drain()
    for_a, for_b = worker.client.gates("g")

    worker.client.reject("g", for_a["id"])
    worker.client.approve("g", for_b["id"])
    worker.client.submit({**goal, "isolation": "worktree"})
    worker.client.resume("g")
    worker.drain()

    assert project.changed() == ["draft"]


def test_edits_that_were_paid_for_before_the_credit_ran_out_are_held(project, worker, monkeypatch):
    def run_out(_, call):
        (call.workspace / "draft").touch()
        return HostReport(usage=Usage(100), trouble=Obstacle("No credit is left", "Buy some"))

    worker.client.submit(project.goal("true"))
    with monkeypatch.context() as patch:
        patch.setattr(CommandHost, "run", run_out)
        worker.drain()

    worker.client.retry("g")
    worker.drain()

    assert project.changed() == ["draft"]
    assert "still in the folder" in project.prompt()
