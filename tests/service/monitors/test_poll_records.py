"""The record of a poll and the todo helpers, with no Redis."""

import json
from pathlib import Path

import pytest

from loopx.control_plane.quota.monitor_poll import (
    _find_monitor_poll_turn,
    record_quota_monitor_poll_for_decision,
)
from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.control_plane.todos.todo_summary import (
    build_todo_summary,
    todo_item_is_due_monitor,
    todo_item_is_watch_only_monitor,
    todo_item_missing_monitor_schedule,
)
from loopx.errors import BadInput

QUIET = {"effective_action": "monitor_quiet_skip"}


def record(root, before=QUIET, goal_id="g", **fields):
    return record_quota_monitor_poll_for_decision(
        before, {"runtime_root": str(root)}, goal_id=goal_id, **{"execute": True, **fields}
    )


def index(root):
    return [
        json.loads(line) for line in (root / "goals/g/runs/index.jsonl").read_text().splitlines()
    ]


def test_a_dry_run_on_a_bare_decision_writes_nothing(tmp_path):
    status = {"runtime_root": str(tmp_path)}
    result = record_quota_monitor_poll_for_decision(
        {"goal_id": "g", **QUIET}, status, goal_id="g", after_decision=lambda s: s, todo_id="m"
    )
    assert result["monitor_event"]["monitor_mode"] == "monitor_quiet_until_material_transition"
    assert [run["todo_id"] for run in result["after"]["run_history"]["g"]] == ["m"]
    assert (list(tmp_path.iterdir()), list(status)) == ([], ["runtime_root"])


def test_an_executed_poll_writes_json_markdown_and_an_index_line(tmp_path):
    result = record(tmp_path, render_markdown=lambda event: event["monitor_event"]["mode"])
    (path,) = (tmp_path / "goals/g/runs").glob("*-quota-monitor-poll.json")
    assert json.loads(path.read_text())["monitor_event"] == result["monitor_event"]
    assert Path(result["markdown_path"]).read_text() == "quiet"
    assert [entry["json_path"] for entry in index(tmp_path)] == [str(path)]
    assert len(list(path.parent.iterdir())) == 3


@pytest.mark.parametrize(
    ("goal", "unchanged", "changed"),
    [
        (
            {"monitors": [{"file": "f", "next_due_at": "2020-01-01T00:00:00Z"}]},
            "due_monitor_observed_without_material_transition",
            "due_monitor_material_transition",
        ),
        (
            {"monitors": [{"id": "fed"}]},
            "external_monitor_observed_without_material_transition",
            "external_monitor_material_transition",
        ),
        (
            {"after": ["first"]},
            "blocked_successor_wait_without_material_transition",
            "monitor_material_transition",
        ),
        ({}, "monitor_quiet_until_material_transition", "monitor_material_transition"),
    ],
)
def test_the_decision_alone_selects_the_mode(tmp_path, goal, unchanged, changed):
    before = build_quota_should_run({"goals": [{"id": "g", **goal}, {"id": "first"}]}, "g")
    results = [record(tmp_path, before, material_change=flag) for flag in (False, True)]
    assert [result["monitor_event"]["monitor_mode"] for result in results] == [unchanged, changed]


def test_a_replay_merges_the_first_record_with_the_new_decision(tmp_path):
    first = record(tmp_path, turn_instance_id="t", result_hash="a")
    record(tmp_path, turn_instance_id="other", result_hash="t")
    again = record(tmp_path, {"effective_action": "run_now"}, turn_instance_id="t", result_hash="b")
    assert (again["monitor_event"], again["replayed"]) == (first["monitor_event"], True)
    assert (again["before"], len(index(tmp_path))) == ({"effective_action": "run_now"}, 2)
    assert _find_monitor_poll_turn({"runtime_root": tmp_path}, "g", "a") is None


def test_a_writer_that_died_in_the_index_line_leaves_one_record(tmp_path):
    first = record(tmp_path, turn_instance_id="t")
    path = Path(first["index_path"])
    path.write_bytes(path.read_bytes()[:-20])
    assert record(tmp_path, turn_instance_id="t")["json_path"] == first["json_path"]
    assert (len(index(tmp_path)), len(list(path.parent.iterdir()))) == (1, 3)


def test_text_stays_text_and_names_no_file(tmp_path):
    text = "```\n# <script>\x1b[2J\ud800\n../../x"
    result = record(tmp_path, reason_summary=text, turn_instance_id=text, todo_id="../../y")
    markdown = Path(result["markdown_path"]).read_text()
    assert markdown.endswith("````text\n```\n# <script>\n../../x\n````\n")
    assert json.loads(Path(result["json_path"]).read_text())["turn_instance_id"] == text
    assert {path.parent for path in tmp_path.rglob("*.*")} == {tmp_path / "goals/g/runs"}


@pytest.mark.parametrize("goal_id", ["..", "../out", "{tmp}/out", "", "a\0b", "x" * 300, None])
def test_a_goal_id_cannot_leave_the_runtime_root(tmp_path, goal_id):
    with pytest.raises(BadInput, match="goal_id"):
        record(tmp_path / "root", goal_id=goal_id and goal_id.format(tmp=tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "fields", [{"goal_id": "absent"}, {"todo_id": "absent"}, {"todo_id": "w"}, {"source": "x"}]
)
def test_what_the_status_does_not_know_is_refused(tmp_path, fields):
    status = {"runtime_root": tmp_path, "goals": [{"id": "g", "todos": [{"id": "w"}]}]}
    with pytest.raises(BadInput, match=next(iter(fields))):
        record_quota_monitor_poll_for_decision(
            QUIET, status, **{"goal_id": "g", "execute": True, **fields}
        )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("item", "due", "unscheduled", "watch_only"),
    [
        ({"text": "work"}, False, False, False),
        ({"kind": "work", "every": "1m", "watch_only": True}, False, False, False),
        ({"kind": "monitor"}, False, True, False),
        ({"command": "true", "every": "5m"}, True, False, False),
        ({"file": "f", "every": "5m", "after": ["x"]}, False, False, False),
        ({"file": "f", "every": "5m", "status": "done"}, False, False, False),
        ({"file": "f", "cron": "0 9 * * *", "watch_only": True}, False, False, True),
        ({"file": "f", "next_due_at": "2030-01-01T01:00:00+01:00"}, True, False, False),
        ({"file": "f", "next_due_at": "2030-01-01T00:00:01Z"}, False, False, False),
    ],
)
def test_the_helpers_read_hand_written_todos(item, due, unscheduled, watch_only):
    assert todo_item_is_due_monitor(item, "2030-01-01T00:00:00Z") is due
    assert todo_item_missing_monitor_schedule(item) is unscheduled
    assert todo_item_is_watch_only_monitor(item) is watch_only


def test_a_goal_file_and_the_stored_goal_have_the_same_summary(worker):
    monitors = [
        {"id": "now", "file": "f", "every": "1h"},
        {"id": "later", "file": "f", "every": "1h", "after": ["w"], "watch_only": True},
        {"id": "fed"},
    ]
    written = {"monitors": monitors, "todos": [{"id": "w", "text": "Work"}]}
    worker.submit(**written)
    summary = worker.client.goal("g")["todo_summary"]
    assert summary == build_todo_summary(written)
    assert (summary["due_monitors"], summary["watch_only_monitors"]) == (["now"], ["later"])
    assert (summary["monitors_without_schedule"], summary["open"]) == (["fed"], 4)
