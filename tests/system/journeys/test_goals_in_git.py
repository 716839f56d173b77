import json

from tests.support.waiting import wait_for
from tests.system.journeys.repository import AS_A_PERSON, FIX, TESTS, turns_of


def says(**result):
    return f"echo '{json.dumps(result)}' > \"$LOOPX_RESULT\""


def test_a_second_home_finishes_a_goal_whose_worker_was_killed(fleet, repository, tmp_path):
    bare, stuck = tmp_path / "origin.git", tmp_path / "stuck"
    repository.git("clone", "--bare", ".", str(bare))
    host = f"""
        if [ $LOOPX_TODO_ID = notes ]; then echo notes > NOTES; exit; fi
        if mkdir {stuck}; then echo half > HALF; sleep 600; fi
        test -f NOTES && {FIX}
    """
    todos = [{"id": "notes", "text": "Take notes"}, {"text": "Fix add()", "validate": TESTS}]
    first = fleet.start_worker(home=tmp_path / "first", LOOPX_LEASE_TTL="6s")
    fleet.client.submit(
        repository.goal("fix", {"command": host}, todos=todos, workspace=f"file://{bare}")
    )
    wait_for(stuck.exists, 60)
    first.kill()
    fleet.start_worker(home=tmp_path / "second")

    assert fleet.client.wait("fix", 120)["status"] == "complete"
    results = [turn["result_kind"] for turn in turns_of(fleet.client, "fix")]
    assert results == ["validated_completion", "host_failure", "validated_completion"]
    repository.git("fetch", str(bare), "loopx/fix:result")
    assert repository.changed_on("result") == [["NOTES"], ["calculator.py"]]


def test_a_goal_with_only_an_objective_plans_its_own_todos(worker, repository):
    plan = says(todos=[{"text": "Write a.txt"}, {"text": "Write b.txt"}])
    host = f'[ -z "$LOOPX_TODO_ID" ] && {plan} || echo x > "$(grep -om1 "^Write .*" | cut -c7-)"'
    worker.client.submit(repository.goal("plan", {"command": host}, accept="test -f b.txt"))
    worker.drain()

    assert worker.client.goal("plan")["status"] == "complete"
    assert repository.changed_on("loopx/plan") == [["a.txt"], ["b.txt"]]


def test_a_refused_turns_edits_are_kept_at_the_ref_that_the_next_prompt_names(worker, repository):
    todos = [{"text": "Fix add()", "validate": "false"}]
    worker.client.submit(repository.goal("fix", {"command": "echo try > IDEA"}, todos=todos))
    worker.step()

    (refused,) = turns_of(worker.client, "fix")
    assert refused["set_aside"] in worker.client.prompt("fix")
    assert repository.git("show", f"{refused['set_aside']}:IDEA") == "try"
    assert repository.changed_on("loopx/fix") == []


def test_the_edits_of_a_turn_that_asked_count_once_a_later_check_passes(worker, repository):
    asks = says(status="ask", question="Shall I?")
    host = f"if test -f DRAFT; then touch FINAL; else touch DRAFT; {asks}; fi"
    todos = [{"text": "Draft it", "validate": "test -f FINAL"}]
    worker.client.submit(repository.goal("ask", {"command": host}, todos=todos, accept="true"))
    worker.drain()
    assert repository.changed_on("loopx/ask") == []

    worker.client.approve("ask", worker.client.gates("ask")[0]["id"], "Yes")
    worker.drain()
    assert repository.changed_on("loopx/ask") == [["DRAFT", "FINAL"]]


def test_a_goal_can_build_on_the_branch_of_the_one_before_it(worker, repository):
    second = {"command": "test -f ONE && touch TWO"}
    worker.client.submit(
        repository.goal("two", second, accept="test -f TWO", after=["one"], base="loopx/one")
    )
    worker.client.submit(repository.goal("one", {"command": "touch ONE"}, accept="test -f ONE"))
    worker.drain()
    assert repository.changed_on("loopx/two") == [["ONE"], ["TWO"]]


def test_removing_a_goal_keeps_its_commits_and_lets_it_be_added_again(worker, repository):
    goal = repository.goal("keep", {"command": "echo $LOOPX_TURN_KEY >> LOG"}, accept="test -f LOG")
    for commits in (1, 2):
        worker.client.submit(goal)
        worker.drain()
        worker.client.remove("keep")
        assert repository.changed_on("loopx/keep") == [["LOG"]] * commits


def test_a_missing_validator_is_found_before_a_host_is_paid(worker, repository, tmp_path):
    todos = [{"text": "Fix add()", "validate": "./no-such-check"}]
    worker.client.submit(repository.goal("fix", {"command": f"touch {tmp_path}/ran"}, todos=todos))
    worker.drain()

    decision = worker.client.should_run("fix")
    assert decision["effective_action"] == "blocked_health"
    assert "./no-such-check" in decision["reason"]
    assert not (tmp_path / "ran").exists()
    assert worker.client.goal("fix")["spent"]["turns"] == 0


def test_committing_a_forgotten_host_script_mends_the_goal(worker, repository):
    script = repository.path / "host.sh"
    script.write_text("#!/bin/sh\necho hello > greeting\n")
    script.chmod(0o755)
    goal = repository.goal("g", {"command": "./host.sh"}, accept="test -f greeting")
    worker.client.submit(goal)
    worker.drain()
    assert worker.client.goal("g")["standing"] == "unhealthy"

    repository.git("add", "host.sh")
    repository.git(*AS_A_PERSON, "commit", "-m", "Add the host")
    worker.client.retry("g")
    worker.drain()

    assert worker.client.goal("g")["status"] == "complete"
    assert repository.changed_on("loopx/g") == [["greeting"]]


def test_a_goal_that_has_taken_a_turn_does_not_follow_its_base(worker, repository):
    goal = repository.goal("g", {"command": "true"}, todos=[{"text": "One"}, {"text": "Two"}])
    worker.client.submit(goal)
    worker.step()
    start = repository.git("rev-parse", "loopx/g")

    repository.git(*AS_A_PERSON, "commit", "--allow-empty", "-m", "Something else")
    worker.step()

    assert len(turns_of(worker.client, "g")) == 2
    assert repository.git("rev-parse", "loopx/g") == start
