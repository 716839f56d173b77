"""The branch moves only to a tree on which the checks passed, whatever happens meanwhile."""

import pytest

from loopx.errors import LeaseLost, WorkspaceError
from loopx.workspaces.git.branch import LocalBranch
from loopx.workspaces.git.workspace import GitWorkspace
from tests.service.worker.crew import commit_on, events, is_complete, statuses
from tests.workspaces.project import answer_gate, says, turns


def once(project, script):
    return f"[ -e {project.root}/once ] || {{ touch {project.root}/once; {script}; }}"


def test_a_turn_that_meets_a_persons_commit_is_checked_again_as_merged_for_free(project, worker):
    person = commit_on(project, "loopx/g", "touch b")
    validate = f"ls >>{project.root}/seen"
    worker.client.submit(project.goal(f"touch a; {person}", validate=validate))

    worker.drain()

    assert (is_complete(worker), project.changed()) == (True, ["a", "b"])
    assert (project.root / "seen").read_text().split() == [
        "a",
        "src",
        "tests",
        "a",
        "b",
        "src",
        "tests",
    ]
    assert worker.client.goal("g")["spent"]["turns"] == 1
    assert events(worker, "merged")[0]["commit"] == project.sh("git rev-parse loopx/g")


def test_work_that_fails_only_beside_a_persons_commit_goes_back_to_its_todo(project, worker):
    person = once(project, f"touch a; {commit_on(project, 'loopx/g', 'touch b')}; exit")
    goal = project.goal(f"{person}; mv a c", validate="! test -e a -a -e b")
    worker.client.submit(goal)

    worker.step()
    worker.step()
    assert (project.changed(), statuses(worker)) == (["b"], {"t": "open"})

    worker.drain()
    assert (is_complete(worker), project.changed()) == (True, ["b", "c"])
    assert "was sent back: merged with the branch, the goal's validate failed" in project.prompt()


def test_a_conflict_comes_back_with_its_markers_and_is_refused_until_they_are_gone(project, worker):
    first = once(
        project,
        f"echo host >src/app.py; {commit_on(project, 'loopx/g', 'echo p >src/app.py')}; exit",
    )
    resolve = f"[ ! -e {project.root}/resolve ] || echo both >src/app.py"
    worker.client.submit(project.goal(f"{first}; {resolve}"))

    for _ in range(3):
        worker.step()
    assert "conflict markers from a merge" in project.prompt()
    assert worker.results("g") == ["validated_completion", "validation_failed"]

    (project.root / "resolve").touch()
    worker.drain()
    assert (is_complete(worker), project.sh("git show loopx/g:src/app.py")) == (True, "both")


def test_each_check_sees_the_commits_tree_and_not_an_earlier_checks_edits(project, worker):
    todos = [{"id": "t", "text": "Do it", "validate": "grep -q made src/app.py"}]
    worker.client.submit(project.goal("touch a", todos=todos, validate="echo made >src/app.py"))

    worker.step()

    assert worker.results("g") == ["validation_failed"]


def test_a_check_that_rewrites_a_protected_file_does_not_count(project, worker):
    host = "echo 'echo x >tests/t.py' >run.sh"
    worker.client.submit(project.goal(host, validate="sh run.sh", protect=["tests/"]))

    worker.step()

    assert "changed protected files: tests/t.py" in turns(worker)[0]["summary"]
    assert project.changed() == []


def test_the_work_of_a_todo_that_is_dropped_during_its_turn_is_set_aside(crew, project, worker):
    crew.submit(["a", "b"], parallel=1)
    crew.start_all()
    worker.client.drop_todo("g", "a")

    crew.finish_goal()

    assert project.changed() == ["b"]
    assert turns(worker)[0]["summary"] == "(the todo was dropped during this turn)"
    (aside,) = events(worker, "set_aside")
    assert "a" in project.sh(f"git ls-tree --name-only {aside['set_aside']}").split()


@pytest.mark.parametrize(("answer", "changed"), [("approve", ["a", "b"]), ("reject", ["b"])])
def test_the_work_of_a_todo_that_is_gated_during_its_turn_waits_for_the_answer(
    crew, project, worker, answer, changed
):
    goal = crew.submit(["a", "b"], parallel=1)
    crew.start_all()
    goal["todos"][0]["after"] = ["go"]
    worker.client.submit({**goal, "gates": [{"id": "go", "text": "Go?"}]})
    (project.root / "go").touch()
    crew.finish("a")
    worker.drain()
    assert project.changed() == ["b"]

    answer_gate(worker, answer)
    worker.drain()
    assert project.changed() == changed


def test_work_is_checked_again_if_the_goals_validate_was_edited_meanwhile(crew, project, worker):
    goal = crew.submit(["a"], parallel=1, validate="true")
    crew.start_all()
    worker.client.submit({**goal, "validate": "test ! -e a"})

    crew.finish("a")
    worker.step()

    assert (project.changed(), len(events(worker, "sent_back"))) == ([], 1)


def test_a_goal_that_passes_only_where_the_host_worked_is_told_what_its_branch_lacks(
    project, worker
):
    project.sh("echo lib/ >>.gitignore; git commit -qam Ignore")
    unignore = f"! grep -q 'branch lacks.*lib/' {project.root}/prompt || sed -i /lib/d .gitignore"
    host = f"mkdir -p lib; echo true >lib/u.sh; {unignore}"
    worker.client.submit(project.goal(host, accept="sh lib/u.sh"))

    worker.step()
    worker.step()
    assert not is_complete(worker)

    worker.drain()
    assert (is_complete(worker), project.changed()) == (True, [".gitignore", "lib/u.sh"])


def test_a_host_that_never_mends_what_the_branch_lacks_stalls_in_five_turns(project, worker):
    worker.client.submit(project.goal("touch out.log", todos=[], accept="test -e out.log"))

    worker.drain()

    assert [gate["cause"] for gate in worker.client.gates("g")] == ["stall"]
    assert len(turns(worker)) == 5


def test_accept_in_workspace_is_for_a_result_that_is_not_in_git(project, worker):
    worker.client.submit(
        project.goal("touch out.log", accept="test -e out.log", accept_in="workspace")
    )

    worker.drain()

    assert is_complete(worker)


def test_work_that_no_check_passed_is_called_unchecked_everywhere(project, worker):
    todos = [{"id": "t", "text": "Do it", "validate": "true"}]
    first = once(project, f"touch a; {says(status='progress')}; exit")
    host = f"{first}; touch b"
    worker.client.submit(project.goal(host, todos=todos))

    worker.drain()

    assert [turn["unchecked"] for turn in turns(worker)] == [True, False]
    assert "# Kept so far, unchecked" in project.prompt()
    assert "Verified so far" not in project.prompt()
    trailers = project.sh("git log --format='%(trailers:key=LoopX-Checks,valueonly)' main..loopx/g")
    assert trailers.split("\n\n") == ["the todo's validate", "unchecked"]


def test_a_turn_says_which_files_it_changed_or_that_it_changed_none(project, worker):
    todos = [{"id": "a", "text": "Add a file"}, {"id": "b", "text": "Add a changelog entry"}]
    worker.client.submit(project.goal("touch a", todos=todos))

    worker.drain()

    assert [(t["changed"], t["changed_files"]) for t in turns(worker)] == [
        (True, ["a"]),
        (False, []),
    ]


def test_a_commits_subject_says_what_an_open_ended_turn_did(project, worker):
    result = says(status="progress", summary="Rename the parser")
    worker.client.submit(project.goal(f"touch a; {result}", todos=[]))

    worker.step()

    assert project.sh("git log -1 --format=%s loopx/g") == "Rename the parser"


def test_a_check_that_lacks_the_users_packages_costs_one_turn_and_names_setup(project, worker):
    project.sh(
        "echo node_modules >>.gitignore; echo {} >package.json; echo {} >package-lock.json;"
        "git add .; git commit -qm Node; mkdir -p node_modules/.bin; touch node_modules/.bin/vitest"
    )
    goal = project.goal("touch a", validate="sh -c 'vitest run'")
    worker.client.submit(goal)

    for _ in range(3):
        worker.drain()
        assert 'setup = "npm ci"' in worker.client.should_run("g")["reason"]
        worker.client.retry("g")
    assert worker.client.goal("g")["spent"]["turns"] == 1

    worker.client.submit({**goal, "validate": "true"})
    worker.drain()
    assert (is_complete(worker), project.changed()) == (True, ["a"])


def test_each_stalled_todos_gate_shows_its_own_failure(project, worker):
    todos = [{"id": name, "text": name, "validate": f"echo {name} broke; false"} for name in "abc"]
    worker.client.submit(project.goal("true", todos=todos))

    worker.drain()

    shown = [gate["evidence"]["failure"]["summary"] for gate in worker.client.gates("g")]
    assert [f"{name} broke" in text for name, text in zip("abc", shown, strict=True)] == [True] * 3


def test_the_prompt_names_other_todos_by_their_texts(project, worker):
    worker.client.submit(
        project.goal("true", todos=[{"text": "First"}, {"text": "Add None to the types"}])
    )

    worker.step()

    assert "- Add None to the types" in project.prompt()


def test_a_worker_logs_one_line_at_each_claim_and_settle(project, worker, caplog):
    worker.client.submit(project.goal(says(usage={"tokens": 7, "usd": 0.25})))

    with caplog.at_level("INFO", "loopx.turns"):
        key = worker.step()["turn"]

    assert caplog.messages == [
        f"Claimed goal=g todo=t turn={key} action=run_now",
        f"Settled goal=g todo=t turn={key} result=validated_completion turns=1 tokens=7 cost=$0.25",
    ]


def end_a_turn_with_no_commit(worker, monkeypatch):
    """Its lease runs out just after its checks, so its edits are only in its workspace."""

    def cut_off(*_):
        raise LeaseLost("Cut off")

    with monkeypatch.context() as patch:
        patch.setattr(GitWorkspace, "seal", cut_off)
        patch.setattr(GitWorkspace, "hold", cut_off)
        assert worker.step()["result"] == "writeback_failed"


def test_edits_that_have_no_ref_outlast_a_merge_that_fails(project, worker, monkeypatch):
    def refuse(*_):
        raise WorkspaceError("Not today")

    worker.client.submit(project.goal("touch a", validate="true"))
    end_a_turn_with_no_commit(worker, monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(LocalBranch, "publish", refuse)
        worker.run_until(lambda: "Not today" in worker.client.should_run("g")["reason"])

    worker.run_until(lambda: is_complete(worker))

    assert (project.changed(), len(turns(worker))) == (["a"], 1)


def test_a_todo_whose_edits_cannot_be_found_is_done_again(project, worker, monkeypatch):
    todos = [{"id": name, "text": name} for name in "ab"]
    worker.client.submit(project.goal("touch $LOOPX_TODO_ID", todos=todos, parallel=2))
    worker.run_until(lambda: is_complete(worker))
    for name in "cd":
        worker.client.add_todo("g", name, id=name)
    end_a_turn_with_no_commit(worker, monkeypatch)

    worker.run_until(lambda: is_complete(worker))

    assert project.changed() == list("abcd")
    assert "cut off before it could commit" in events(worker, "sent_back")[0]["summary"]
