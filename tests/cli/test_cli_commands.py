"""Each command, in this process, on a real ledger."""

import json
import re
import shlex
from pathlib import Path

import pytest

from loopx.cli.grammar import COMMANDS, GROUPS
from loopx.cli.parser import build_parser, parse
from tests.cli.goals import goal, goal_file

LOUD = "\x1b[31mred\x1b]0;title\x07\x1b[2J\r\x9b"
GATED = {
    "gates": [{"id": "ship", "text": "Release it?", "after": ["write"]}],
    "todos": [{"id": "write", "text": "Write"}, {"id": "send", "text": "Send", "after": ["ship"]}],
}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_help_has_an_example_that_parses(loopx, command):
    shown = loopx(*command.name.split(), "--help")
    example = shown.out.partition("example:")[2].strip().splitlines()[0]

    words = shlex.split(example.partition(">")[0])[1:]
    args = parse(build_parser(COMMANDS, GROUPS), [*words, "--format", "json"])
    assert (shown.status, args.command, args.format) == (0, command, "json")


def test_the_manual_names_every_command_and_flag():
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    for command in COMMANDS:
        assert f"loopx {command.name}" in manual
        for flag in (name for each in command.arguments for name in each.names if name[0] == "-"):
            assert flag in manual, f"{command.name} {flag}"


def test_the_version_is_printed(loopx):
    assert re.fullmatch(r"loopx \d+\.\d+\.\d+\n", loopx("--version").out)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("statsu", 'Did you mean "status"?'),
        ("goal", "loopx goal --help"),
        ("why", "GOAL"),
        ("why nobody", "nobody"),
        ("logs nobody", "nobody"),
        ("goal pause nobody", "nobody"),
        ("status --loud", "--loud"),
        ("run", "--objective"),
        ("run missing.toml", "missing.toml"),
        ("run goal.toml --usd 5", "--usd"),
        ("run --objective Go", "--host"),
        ("run --objective Go --host command", "--command"),
        ("run --objective Go --host cluade", "--host"),
        ("run --objective Go --host claude --usd nan", "--usd"),
        ("run goal.toml -c 0", "whole number"),
        ("pool set team --turns -3", "negative"),
        ("feedback docs 1", "--good"),
        ("quota monitor-poll --goal-id docs --execute --dry-run", "contradicts"),
        ("import missing.jsonl", "missing.jsonl"),
        ("up --port 99999", "65535"),
    ],
)
def test_bad_input_is_one_line_and_also_json(loopx, words, said):
    result = loopx(*words.split(), "--format", "json")

    assert result.status == 2
    assert len(result.err.splitlines()) == 1
    assert said in result.err
    assert said in result.json["error"]


def test_one_bad_file_stores_no_goal_and_every_mistake_is_told(loopx, tmp_path):
    good = goal_file(tmp_path, "good")
    files = [good, goal_file(tmp_path, "typo", acept="true"), goal_file(tmp_path, "b", quota=3)]
    twin = goal_file(tmp_path / "other", "good", "false")

    for command in ("goal add", "run"):
        result = loopx(*command.split(), *files, twin)
        assert result.status == 2
        assert re.search(r"typo.json: acept.*\n.*b.json: quota.*\n.*good.json: id", result.err)
    assert loopx("goal", "list", "--format=json").json == []


def test_checking_a_file_needs_no_redis(loopx, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPX_REDIS_URL", f"unix://{tmp_path}/nothing.sock")

    assert "2 todos, 1 gate" in loopx("goal", "check", goal_file(tmp_path, **GATED)).out
    assert "objective" in loopx("goal", "schema").json["properties"]


def test_adding_says_whether_a_goal_is_new_edited_or_the_same(loopx, tmp_path):
    said = [loopx("goal", "add", goal_file(tmp_path, command=c)).out for c in ("ls", "ls", "pwd")]

    assert [each.split()[0] for each in said] == ["Added", "Unchanged", "Updated"]
    assert "No worker is running" in said[0]


def test_adding_a_cancelled_goal_says_how_to_start_afresh(loopx, tmp_path):
    loopx("goal", "add", path := goal_file(tmp_path))
    loopx("goal", "cancel", "docs")

    assert "first run: loopx goal remove docs" in loopx("goal", "add", path).out


def test_checking_warns_of_a_cap_that_can_never_fit_unless_a_pool_may_lower_it(loopx, tmp_path):
    def check(**quota):
        return loopx("goal", "check", goal_file(tmp_path, quota={"usd": 1, **quota})).out

    assert "would not run: a turn is capped at $2.00" in check(turn_usd=2)
    assert "would not run" not in check(turn_usd=1) + check(turn_usd=2, pool="team")


def test_only_a_command_host_is_told_to_write_its_result_to_a_file(loopx, tmp_path):
    agent = goal_file(tmp_path, "agent", host={"kind": "claude"})
    loopx("goal", "add", goal_file(tmp_path), agent)

    assert "LOOPX_RESULT" in loopx("goal", "show", "docs", "--prompt").out
    assert "LOOPX_RESULT" not in loopx("goal", "show", "agent", "--prompt").out


def test_history_quotes_a_failure_only_if_that_adds_to_its_line(loopx, worker, tmp_path):
    once = {"quota": {"turns": 1}}
    garbled = goal_file(tmp_path, "garbled", "echo { > $LOOPX_RESULT", **once)
    loopx("goal", "add", garbled, goal_file(tmp_path, validate="false", **once))
    worker.drain()

    assert loopx("history", "garbled").out.count("is not JSON") == 1
    assert "validate failed: exit 1\n    | $ false\n" in loopx("history", "docs").out


def test_a_goal_is_steered_to_its_end(loopx, worker, tmp_path):
    loopx("goal", "add", goal_file(tmp_path, command="echo working", **GATED))
    assert "Write the docs" in loopx("goal", "show", "docs", "--prompt").out
    loopx("goal", "pause", "docs")
    assert loopx("quota", "should-run", "--goal-id", "docs").json["state"] == "paused"
    loopx("goal", "resume", "docs")
    for todo_id, verb in (("proof", "done"), ("index", "drop")):
        loopx("todo", "add", "docs", f"Do the {todo_id}", "--id", todo_id, "--priority", "P0")
        loopx("todo", verb, "docs", todo_id)
    worker.drain()
    assert "loopx gate list" in loopx("status").out
    assert "loopx gate approve docs ship" in loopx("gate", "list").out
    loopx("gate", "approve", "docs", "ship", "--note", "Looks right")
    worker.drain()

    shown = loopx("goal", "show", "docs", "--format", "json").json
    assert (shown["status"], shown["spent"]["turns"]) == ("complete", 2)
    assert {todo["id"]: todo["status"] for todo in shown["todos"]}["index"] == "dropped"
    assert "ship: Looks right" in loopx("history", "docs").out
    assert "--- turn 1: host\nworking\n" in loopx("logs", "docs", "-f").out
    assert "--- accept\n$ true\n" in loopx("logs", "docs").out
    assert re.search("Acceptance +passed", loopx("report", "docs").out)
    assert loopx("goal", "cancel", "docs").status == 2
    assert loopx("goal", "remove", "docs").status == 0
    assert "No goals yet" in loopx("status").out


def test_rejecting_a_gate_says_that_the_goal_is_paused(loopx, worker):
    worker.client.submit(goal(**GATED))
    worker.drain()

    assert "paused" in loopx("gate", "reject", "docs", "ship").out


def test_budgets_take_amounts_as_people_write_them(loopx, worker):
    worker.client.submit(goal())
    loopx("pool", "set", "team", "--tokens", "2M", "--turn-tokens", "50k", "--window", "24h")

    assert (
        "0/7 turns, $0.00/$5.00"
        in loopx(*["quota", "set", "docs", "--turns", "7", "--usd", "$5"]).out
    )
    assert "0/2,000,000 tokens per 1d" in loopx("pool", "list").out


def test_preferences_and_feedback_reach_the_prompt_until_revoked(loopx, worker):
    worker.client.submit(goal(**GATED))
    worker.drain()
    loopx("gate", "approve", "docs", "ship")
    preference = loopx("prefer", "add", "Spell it colour", "--format", "json").json
    loopx("feedback", "docs", "1", "--bad", "Far too long")
    assert "(bad) Far too long" in loopx("prefer", "list").out
    assert "Spell it colour" in loopx("goal", "show", "docs", "--prompt").out

    loopx("prefer", "revoke", preference["id"])
    prompt = loopx("goal", "show", "docs", "--prompt").out
    assert "Far too long" in prompt
    assert "Spell it colour" not in prompt


def test_a_poll_is_a_dry_run_unless_executed(loopx, worker, settings):
    worker.client.submit(goal(monitors=[{"id": "review"}]))
    words = [
        "quota",
        "monitor-poll",
        "--goal-id",
        "docs",
        "--todo-id",
        "review",
        "--material-change",
    ]

    assert loopx(*words).json["ok"]
    assert not list(settings.runtime_root.rglob("*.json"))
    said = loopx(*words, "--execute", "--next-agent-todo", "Read it", "--format", "text").out
    (record,) = settings.runtime_root.rglob("*.json")
    assert str(record) in said
    assert "Read it" in loopx("goal", "show", "docs").out


def test_an_export_is_imported_into_another_namespace(loopx, worker, tmp_path, monkeypatch):
    worker.client.submit(goal(objective="Écris \u202e ça"))
    exported = loopx("export").out
    assert len(loopx("export", "--format", "json").json) == exported.count("\n")
    (tmp_path / "ledger.jsonl").write_text(exported)

    monkeypatch.setenv("LOOPX_NAMESPACE", f"{worker.settings.namespace}-copy")
    assert loopx("import", "ledger.jsonl").status == 0
    assert loopx("goal", "show", "docs", "--format", "json").json["objective"] == "Écris \u202e ça"


@pytest.mark.parametrize("output", ["text", "json"])
def test_no_command_passes_on_what_a_terminal_would_obey(loopx, worker, tmp_path, output):
    (tmp_path / "result").write_text(
        json.dumps({"status": "ask", "question": LOUD, "summary": LOUD})
    )
    host = f"printf '\\033[2Jred\\033]0;x\\007'; cp {tmp_path}/result $LOOPX_RESULT"
    worker.client.submit(goal(command=host, objective=LOUD, todos=[{"text": LOUD}]))
    worker.drain()
    loopx("inbox", "send", "docs", LOUD)
    loopx("prefer", "add", LOUD)

    views = ("goal show docs", "goal show docs --prompt", "history docs", "logs docs", "why docs")
    for words in (*views, "status", "goal list", "gate list", "inbox list docs", "prefer list"):
        result = loopx(*words.split(), "--format", output)
        assert result.status == 0
        assert not re.search("[\x1b\x07\r\x9b]", result.out), words
        assert "red" in result.out or words in ("status", "goal list", "why docs")
        assert output == "text" or result.json
    assert "\x1b" not in loopx(LOUD).err


def test_a_skip_exits_0_and_an_unknown_goal_exits_2(loopx, worker):
    worker.client.submit(goal(quota={"compute": 0}))

    skipped = loopx("quota", "should-run", "--goal-id", "docs", "--include-detail", "scheduler")
    unknown = loopx("quota", "should-run", "--goal-id", "nobody")
    assert (skipped.status, skipped.json["decision"]) == (0, "skip")
    assert skipped.json["scheduler"]["hard_gate"]
    assert (unknown.status, unknown.json["ok"]) == (2, False)


def test_debug_traces_the_way_from_decision_to_disposition(loopx, worker, monkeypatch):
    worker.client.submit(goal())
    monkeypatch.setenv("LOOPX_LOG_LEVEL", "debug")

    result = loopx("quota", "should-run", "--goal-id", "docs")

    assert result.json["should_run"]
    assert set(re.findall(r"DEBUG (\w+):", result.err)) == {
        "interpret_quota_should_run_packet",
        "quota_action_signature_document",
        "decide_loop_disposition",
    }


def test_a_command_that_lacks_its_first_word_is_suggested(loopx):
    assert 'Did you mean "goal cancel"?' in loopx("cancel", "docs").err


@pytest.mark.parametrize("flag", ["--turns", "--usd"])
def test_a_limit_that_looks_like_an_increase_is_refused(loopx, worker, flag):
    worker.client.submit(goal())

    refused = loopx("quota", "set", "docs", flag, "+5")

    assert (refused.status, "Write the new total" in refused.err) == (2, True)
    assert worker.client.goal("docs")["quota"]["turns"] == 50
