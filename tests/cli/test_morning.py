"""The commands that look at a goal's branch, and take its work in or turn it down."""

import json
import re
import subprocess
import sys

import pytest

from tests.cli.goals import commit_all, git, goal, goal_file

PAID = 'echo \'{"summary": "Wrote it", "usage": {"usd": 0.25}}\' > "$LOOPX_RESULT"'
WRITES = f'echo "$LOOPX_GOAL_ID" > "$LOOPX_TODO_ID.txt"; {PAID}'


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    git(folder, "init", "-qb", "main")
    commit_all(folder)
    return folder


@pytest.fixture
def finish(worker, project):
    def run(goal_id="docs", command=WRITES, **fields):
        worker.client.submit(goal(goal_id, command, workspace=str(project), **fields))
        worker.drain()

    return run


def commit_file(project, name):
    (project / name).write_text("theirs\n")
    commit_all(project)


def test_every_view_names_the_branch_and_where_it_stands(loopx, finish, project):
    finish(validate="true")
    commit_file(project, "write.txt")
    tip = git(project, "rev-parse", "loopx/docs")[:8]

    stands = "loopx/docs, 1 ahead of main, 1 behind, conflicts in write.txt"
    for view in ("goal show docs", "report docs", "report --since 1h", "why docs"):
        assert stands in loopx(*view.split()).out, view
    assert "loopx/docs, 1 ahead, 1 behind, conflicts in 1 file" in loopx("status").out
    assert re.search(rf"done +{tip} +\$0.25 +turn 1, write: Wrote it", loopx("history", "docs").out)


def test_running_a_complete_goal_again_says_that_its_base_has_moved(loopx, finish, project):
    finish()
    commit_file(project, "other.txt")

    again = loopx("run", goal_file(project.parent, command=WRITES, workspace=str(project)))

    assert again.status == 0
    assert "1 behind" in again.out
    assert "loopx land docs" in again.out


def test_work_that_nothing_checked_and_a_turn_that_changed_nothing_say_so(loopx, finish):
    finish(command=PAID)

    for view in ("history docs", "report --since 1h"):
        assert "turn 1, write (unchecked, no file changed)" in loopx(*view.split()).out
    assert re.search("No file changed +turn 1", loopx("report", "docs").out)


def test_a_diff_is_exact_in_a_pipe_and_visible_on_a_terminal(loopx, finish, project, monkeypatch):
    finish(command=r"printf 'a\033[2J\r\n' > write.txt")

    patch = loopx("diff", "docs", "1").out
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=project, check=True)
    assert (project / "write.txt").read_bytes() == b"a\x1b[2J\r\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "+a<U+001B>[2J<U+000D>\n" in loopx("diff", "docs").out


def test_a_rejected_turn_leaves_the_branch_and_its_note_reaches_the_prompt(loopx, finish):
    finish()

    said = loopx("turn", "reject", "docs", "1", "--note", "Too terse").out

    assert "Reverted it" in said
    assert loopx("diff", "docs").out == ""
    assert "Too terse" in loopx("goal", "show", "docs", "--prompt").out


def test_goals_land_in_turn_and_one_that_conflicts_fails_alone(loopx, finish, project):
    finish("first")
    finish("clash")
    finish("last", todos=[{"id": "other", "text": "Write more"}])
    assert loopx("land", "first", "nobody").status == 2
    assert not (project / "write.txt").exists()

    result = loopx("land", "first", "clash", "last")

    assert result.status == 1
    assert re.search("first: landed.*not land clash.*write.txt.*last: landed", result.out, re.S)
    assert [(project / f"{name}.txt").read_text() for name in ("write", "other")] == [
        "first\n",
        "last\n",
    ]
    assert "Hand it back to the agent: loopx goal retry clash" in result.out
    assert "Reopened clash" in loopx("goal", "retry", "clash").out
    assert "Its work is on main" in loopx("why", "first").out


def test_a_goal_that_cannot_land_yet_does_not_stop_the_others(loopx, finish, project):
    finish("first")
    finish("open", accept="human")
    assert loopx("land", "open").status == 2

    result = loopx("land", "open", "first", "--format", "json")

    assert (result.status, [each["landed"] for each in result.json["goals"]]) == (1, [False, True])
    assert "open is not complete" in result.json["goals"][0]["reason"]


def test_a_report_shows_every_digit_of_a_score_and_a_turn_that_had_none(loopx, finish):
    metric = {"command": "cat size || echo 12345678", "better": "lower", "patience": 1}
    finish(
        command="test -e size && echo none >size || echo 12345677 >size", todos=[], metric=metric
    )

    assert "12345678 > 12345677 > (no score)" in loopx("report", "docs").out


def test_a_squashed_goal_is_shown_as_landed(loopx, finish, project):
    finish()

    assert loopx("land", "docs", "--squash").status == 0
    assert "loopx/docs, landed" in loopx("status").out


def test_a_report_shows_a_metrics_curve_and_a_reviews_verdicts(loopx, finish):
    approve = 'echo \'{"verdict": "approve", "summary": "Fine"}\' > "$LOOPX_RESULT"'
    metric = {"command": "cat *.txt 2>/dev/null | wc -l", "better": "higher", "target": 2}
    finish("count", "echo x >> lines.txt", todos=[], metric=metric)
    finish("read", review={"host": {"command": approve}})

    assert re.search("Scores +0 > 1 > 2", loopx("report", "count").out)
    assert re.search("Reviews +1 approved", loopx("report", "read").out)
    assert re.search(r"approved .*\(review\): Fine", loopx("history", "read").out)


def test_pruning_says_what_it_would_remove_and_then_does(loopx, finish, project):
    finish()
    assert "Removed 0 goals" in loopx("prune").out

    assert "Would remove 1 goal" in loopx("prune", "--older-than", "1ms", "--dry-run").out
    assert loopx("goal", "show", "docs").status == 0
    assert "Removed 1 goal" in loopx("prune", "--older-than", "1ms").out
    assert loopx("goal", "list", "--format=json").json == []
    assert git(project, "show", "loopx/docs:write.txt") == "docs\n"


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        (
            {"setup": "touch made", "validate": "test -f made", "accept": "false"},
            0,
            "fails for now",
        ),
        ({"validate": "echo no such tool; false"}, 1, "| no such tool"),
        ({"setup": "false"}, 1, "setup FAILS"),
    ],
)
def test_checks_are_tried_on_the_base_with_no_redis(
    loopx, project, monkeypatch, fields, status, said
):
    monkeypatch.setenv("LOOPX_REDIS_URL", f"unix://{project}/nothing.sock")
    file = goal_file(project.parent, workspace=str(project), **fields)

    result = loopx("goal", "check", file, "--run")

    assert (result.status, said in result.out) == (status, True)
    assert git(project, "status", "--porcelain") + git(project, "branch", "--list", "loopx/*") == ""


def test_checking_lists_a_plan_its_cost_and_what_may_disappoint(loopx, project):
    (project / "PLAN.md").write_bytes("- [ ] Café\n- [ ]* Polish".encode("cp1252"))
    fields = {"todos": [], "todos_from": "PLAN.md", "after": ["api"], "quota": {"usd": 5}}
    file = goal_file(project, workspace=".", **fields)

    said = loopx("goal", "check", file).out
    (checked,) = loopx("goal", "check", file, "--format", "json").json["goals"]

    for part in ("Café", "skipped, as optional: Polish", "Windows-1252", "reports no cost"):
        assert part in said
    assert "after api, whose work the base will lack" in said
    assert checked["worst_case"]["text"] in said


def test_a_template_is_stored_steered_and_run_but_not_by_run(loopx, tmp_path):
    file = goal_file(tmp_path, "nightly", trigger={"every": "6h"})
    assert "loopx goal add" in loopx("run", file).err

    assert "Warning:" in loopx("goal", "add", file).out
    loopx("trigger", "pause", "nightly")
    assert re.search("nightly +paused +every 6h", loopx("trigger", "list").out)
    loopx("trigger", "resume", "nightly")
    assert "Started nightly-" in loopx("trigger", "run", "nightly").out
    loopx("trigger", "remove", "nightly")
    assert loopx("trigger", "list", "--format=json").json == []


def test_a_named_token_is_printed_alone_and_only_once(loopx):
    secret = loopx("token", "create", "ci", "--role", "viewer", "--expires", "1d").out

    listed = loopx("token", "list").out
    assert re.fullmatch(r"\S{20,}\n", secret)
    assert re.search("ci +viewer", listed)
    assert secret.strip() not in listed + loopx("token").out
    loopx("token", "revoke", "ci")
    assert json.loads(loopx("token", "list", "--format", "json").out) == []
