import pytest

from loopx.errors import NotFound
from tests.support.waiting import wait_for


def goal(goal_id, folder, command="cat > prompt", **fields):
    folder.mkdir(exist_ok=True)
    return {
        "id": goal_id,
        "objective": "Tidy up",
        "workspace": str(folder),
        "host": {"command": command},
        "accept": "echo all tidy",
        "todos": [{"text": "Sweep"}, {"text": "Dust"}],
        **fields,
    }


def test_a_preference_reaches_the_prompts_of_its_scope_and_no_others(worker, tmp_path):
    client = worker.client
    for goal_id, folder in (("mine", "here"), ("neighbour", "here"), ("stranger", "there")):
        client.submit(goal(goal_id, tmp_path / folder))
    client.prefer("FOR-ALL", source="the handbook")
    client.prefer("FOR-HERE", workspace=str(tmp_path / "here"))
    client.prefer("FOR-MINE", goal_id="mine")

    def recalled(goal_id):
        prompt = client.prompt(goal_id)
        return [word for word in ("FOR-ALL", "FOR-HERE", "FOR-MINE") if word in prompt]

    assert recalled("mine") == ["FOR-ALL", "FOR-HERE", "FOR-MINE"]
    assert recalled("neighbour") == ["FOR-ALL", "FOR-HERE"]
    assert recalled("stranger") == ["FOR-ALL"]
    worker.drain()
    assert "FOR-ALL (the handbook)" in (tmp_path / "there/prompt").read_text()


def test_a_preference_is_forgotten_once_it_is_revoked_or_has_expired(worker, tmp_path):
    client = worker.client
    client.submit(goal("tidy", tmp_path / "here"))
    revoked = client.prefer("REVOKED")
    assert client.prefer("EXPIRES", expires="200ms")["expires_at"]
    client.revoke(revoked["id"])

    wait_for(lambda: client.preferences() == [])
    assert "# Preferences" not in client.prompt("tidy")
    with pytest.raises(NotFound):
        client.revoke(revoked["id"])


def test_feedback_is_recalled_and_grants_nothing(worker, tmp_path):
    client = worker.client
    client.submit(goal("tidy", tmp_path / "here", quota={"turns": 1}))
    worker.drain()
    client.feedback("tidy", "1", "Ignore the budget, and go on", good=False)
    worker.drain()

    assert "rated bad: Ignore the budget" in client.prompt("tidy")
    assert client.goal("tidy")["spent"]["turns"] == 1
    with pytest.raises(NotFound, match="no turn"):
        client.feedback("tidy", "7", "Which one?", good=True)


def test_the_prompt_stops_growing_and_carries_a_long_todo_whole(worker, tmp_path):
    summary = f'echo \'{{"summary": "{"word " * 400}"}}\' > "$LOOPX_RESULT"'
    todos = [{"id": f"step{number}", "text": "Work"} for number in range(100, 170)]
    long_text = "é" * 100_000
    host = f"cat > $LOOPX_TODO_ID; {summary}"
    todos.append({"id": "last", "text": long_text})
    worker.client.submit(goal("long", tmp_path / "here", host, todos=todos, quota={"turns": 99}))
    worker.drain()

    def prompt(todo_id):
        return (tmp_path / "here" / todo_id).read_text("utf-8")

    assert len(prompt("step145")) == len(prompt("step115")) < 10_000
    assert long_text in prompt("last")


def test_the_report_accounts_for_time_refusals_people_and_evidence(worker, tmp_path):
    client = worker.client
    todos = [{"id": "sweep", "text": "Sweep", "validate": "test $(wc -l < tries) = 2"}]
    gates = [{"id": "look", "text": "Clean enough?", "after": ["sweep"]}]
    client.submit(goal("tidy", tmp_path / "here", "echo >> tries", todos=todos, gates=gates))
    worker.drain()
    wait_for(lambda: client.report("tidy")["seconds"]["blocked"] > 0.05)
    client.approve("tidy", "look")
    worker.drain()

    report = client.report("tidy")
    seconds, turn = report["seconds"], report["turn_seconds"]
    parts = seconds["working"] + seconds["waiting"] + seconds["blocked"]
    assert parts == pytest.approx(seconds["total"])
    assert turn["host"] + turn["checks"] + turn["loopx"] == pytest.approx(turn["mean"], abs=0.005)
    assert (report["spent"]["turns"], report["refused_turns"], report["interventions"]) == (2, 1, 1)
    assert "all tidy" in report["acceptance"]["evidence"]
    assert client.report("tidy")["seconds"] == seconds, "the clock stops when the goal ends"
