import pytest

from loopx.errors import BadInput, NotFound, Refused
from tests.service.people.support import gated, goal, says

PORT = [{"id": "port", "text": "Port it"}]


def statuses(worker):
    return {todo["id"]: todo["status"] for todo in worker.client.goal("g")["todos"]}


def test_a_gate_holds_what_is_after_it_and_shows_the_evidence(worker):
    worker.client.submit(gated(work=says(summary="Ported"), validate="echo 12 passed"))
    worker.drain()

    (gate,) = worker.client.gates()
    assert (gate["id"], gate["text"], gate["holds"]) == ("ship", "Release it?", ["tag"])
    assert gate["evidence"]["verified"] == [
        {"todo": "port", "summary": "Ported", "unchecked": False}
    ]
    assert "12 passed" in gate["evidence"]["checks"]
    assert gate["evidence"]["spent"]["turns"] == 1
    assert worker.client.should_run("g")["effective_action"] == "operator_gate"

    worker.client.approve("g", "ship")
    worker.drain()
    assert worker.client.goal("g")["status"] == "complete"


def test_the_ledger_records_who_answered_and_when(worker):
    worker.client.submit(gated())
    worker.drain()
    before = worker.client.overview()["now"]
    worker.client.acting_as("Ada").approve("g", "ship", "Go")

    (event,) = [event for event in worker.client.history("g") if event["kind"] == "gate"]
    (gate,) = worker.client.goal("g")["gates"]
    assert (event["by"], event["answer"], event["summary"]) == ("Ada", "approved", "Go")
    assert (gate["closed_by"], gate["closed_at"], gate["note"]) == ("Ada", event["at"], "Go")
    assert before <= event["at"] <= worker.client.overview()["now"]


def test_an_early_unknown_or_second_answer_changes_nothing(worker):
    client = worker.client
    client.submit(gated())
    with pytest.raises(Refused, match="opens after port"):
        client.approve("g", "ship")
    worker.drain()
    with pytest.raises(NotFound, match="Its open gates: ship"):
        client.approve("g", "shipp")
    client.acting_as("Ada").approve("g", "ship")
    history = client.history("g")

    for answer in (client.approve, client.reject):
        with pytest.raises(Refused, match="already approved, by Ada"):
            answer("g", "ship")
    assert client.history("g") == history


def test_rejecting_drops_the_held_work_and_pauses(worker):
    worker.client.submit(gated())
    worker.drain()
    worker.client.reject("g", "ship", "Not this week")
    worker.drain()

    assert statuses(worker) == {"port": "done", "ship": "dropped", "tag": "dropped"}
    assert worker.client.goal("g")["status"] == "paused"
    assert worker.client.goal("g")["spent"]["turns"] == 1


def test_a_hosts_question_holds_its_todo_and_the_note_reaches_the_next_prompt(worker):
    asks = says(status="ask", question="Which database?")
    work = f"[ $LOOPX_TODO_ID = docs ] || grep -q 'Use Postgres' || {asks}"
    todos = [*PORT, {"id": "docs", "text": "Write the docs"}]
    worker.client.submit(goal(work, todos=todos, accept="true"))
    worker.drain()

    (gate,) = worker.client.gates("g")
    assert (gate["cause"], gate["text"], gate["holds"]) == ("question", "Which database?", ["port"])
    assert statuses(worker)["docs"] == "done"

    worker.client.approve("g", gate["id"], "Use Postgres")
    worker.drain()
    assert worker.client.goal("g")["status"] == "complete"


def test_rejecting_a_question_drops_its_todo(worker):
    worker.client.submit(goal(says(status="ask", question="May I?"), todos=PORT))
    worker.drain()
    worker.client.reject("g", worker.client.gates("g")[0]["id"])

    assert statuses(worker)["port"] == "dropped"
    assert worker.client.goal("g")["status"] == "paused"


def test_a_stall_reaches_a_person_with_the_failure_and_approval_restarts_the_counts(worker):
    worker.client.submit(goal(todos=PORT, validate="echo 3 failed; false"))
    worker.drain()

    (gate,) = worker.client.gates("g")
    assert (gate["cause"], gate["holds"]) == ("stall", ["port"])
    assert "3 failed" in gate["evidence"]["failure"]["output"]
    assert worker.results("g") == ["validation_failed"] * 5

    worker.client.approve("g", gate["id"])
    worker.drain()
    assert worker.results("g") == ["validation_failed"] * 10


def test_a_person_accepts_and_a_rejection_becomes_the_next_todo(worker):
    client = worker.client
    client.submit(goal(todos=PORT))
    worker.drain()
    with pytest.raises(BadInput, match="say what is missing"):
        client.reject("g", "accept")
    client.reject("g", "accept", "Add a changelog")
    assert "Add a changelog" in client.prompt("g")
    worker.drain()

    client.acting_as("Ada").approve("g", "accept")
    assert client.goal("g")["status"] == "complete"
    assert client.goal("g")["evidence"] == "Accepted by Ada"
    assert client.goal("g")["spent"]["turns"] == 2
