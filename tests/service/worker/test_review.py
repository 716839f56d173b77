"""A second agent reads each commit. It can refuse, and can never overrule a check."""

import pytest

from loopx.inputs.goal import parse_goal
from tests.control_plane.bench import goal_file
from tests.service.worker.crew import is_complete, statuses
from tests.workspaces.project import answer_gate, says, turns
from tests.workspaces.test_failed_writebacks import block_refs

APPROVE = says(verdict="approve", summary="Fine")
REJECT = says(verdict="reject", summary="It has no test")


def reviewed(project, reviewer, host="echo work >>a", review=(), **fields):
    command = f"cat >{project.root}/review; touch scribble; {reviewer}"
    return project.goal(host, review={"host": {"command": command}, **dict(review)}, **fields)


def verdicts(worker):
    return [turn.get("verdict") for turn in turns(worker) if turn["action"] == "review"]


def test_work_counts_once_its_reviewer_approves_and_the_review_is_charged(project, worker):
    instructions = {"instructions": "Be strict"}
    goal = reviewed(project, f"test $LOOPX_ACTION = review && {APPROVE}", review=instructions)
    worker.client.submit({**goal, "validate": "echo 3 passed"})
    worker.step()
    assert (project.changed(), statuses(worker)) == ([], {"t": "open"})
    assert worker.client.goal("g")["queue"][0]["waits_for"] == "review"

    worker.drain()

    assert (is_complete(worker), project.changed(), verdicts(worker)) == (True, ["a"], ["approve"])
    assert worker.client.goal("g")["spent"]["turns"] == 2
    prompt = (project.root / "review").read_text()
    assert [
        text for text in ("Do it", "Be strict", "3 passed", "+work") if text not in prompt
    ] == []


def test_a_refusal_goes_back_with_its_reasons_and_edits_and_the_rework_is_read_again(
    project, worker
):
    worker.client.submit(
        reviewed(project, f"if [ $(wc -l <a) = 2 ]; then {APPROVE}; else {REJECT}; fi")
    )

    worker.drain()

    assert (is_complete(worker), verdicts(worker)) == (True, ["reject", "approve"])
    assert "It has no test" in project.prompt()
    assert project.sh("git rev-list --count main..loopx/g") == "1"


@pytest.mark.parametrize(("answer", "changed"), [("approve", ["a"]), ("reject", [])])
def test_after_its_rounds_a_person_sees_both_sides_and_decides(project, worker, answer, changed):
    host = f"echo work >>a; {says(summary='It needs none. ' * 200)}"
    worker.client.submit(reviewed(project, REJECT, host, {"rounds": 2}))
    worker.drain()
    (gate,) = worker.client.gates("g")
    assert verdicts(worker) == ["reject", "reject"]
    assert "It needs none" in gate["text"]
    assert "It has no test" in gate["text"][:2000]

    answer_gate(worker, answer)
    worker.drain()

    assert (project.changed(), len(turns(worker))) == (changed, 4)


@pytest.mark.parametrize("reviewer", ["true", f"{APPROVE}; exit 1", says(summary="approve")])
def test_a_crash_or_no_verdict_is_no_approval(project, worker, reviewer):
    worker.client.submit(reviewed(project, reviewer))

    while not worker.client.gates("g"):
        worker.drain()
        worker.client.retry("g")

    assert (project.changed(), verdicts(worker)) == ([], [None] * 3)


def test_no_budget_is_no_approval(project, worker):
    worker.client.submit(reviewed(project, APPROVE, quota={"turns": 1}))

    worker.drain()

    assert (project.changed(), worker.client.goal("g")["standing"]) == ([], "throttled")


def test_work_that_fails_a_check_is_never_shown_to_the_reviewer(project, worker):
    worker.client.submit(reviewed(project, APPROVE, validate="false"))

    worker.drain()

    assert (project.changed(), verdicts(worker)) == ([], [])


def test_reviews_run_side_by_side_with_other_work(crew, project, worker):
    crew.submit(list("abc"), review={"host": {"command": APPROVE}}, parallel=2)
    crew.start_all()

    crew.finish("a")

    assert crew.start_all() == ["c"]
    assert (project.changed(), verdicts(worker)) == (["a"], ["approve"])
    crew.finish_goal()


@pytest.mark.parametrize(("reviewer", "changed"), [(APPROVE, ["a"]), (REJECT, [])])
def test_work_that_git_could_commit_only_later_is_still_reviewed(
    project, worker, reviewer, changed
):
    block, mend = block_refs(project, "sealed")
    worker.client.submit(reviewed(project, reviewer, f"touch a; {block}", {"rounds": 1}))
    worker.step()
    assert worker.results("g") == ["writeback_failed"]

    project.sh(mend)
    worker.client.retry("g")
    worker.drain()

    assert (project.changed(), len(verdicts(worker))) == (changed, 1)


def test_a_reviewer_is_metered_whenever_the_goals_host_is():
    metered = {"kind": "claude", "meter": True}

    goal = parse_goal(goal_file(host=metered, workspace="/repo", review={"host": "codex"}))

    assert goal.spec.review.host.meter
