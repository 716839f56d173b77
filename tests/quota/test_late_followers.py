"""Work that comes late to a goal still waits for the gates that it is behind."""

import pytest

from tests.quota.scripts import asked, scripted


def behind_ship(text, after="ship"):
    todos = [
        {"id": "tag", "text": "Tag it", "after": ["ship"]},
        {"text": text, "after": [after]},
    ]
    return scripted(todos=todos, gates=[{"id": "ship", "text": "Release it?"}])


@pytest.mark.parametrize("after", ["ship", "tag"])
@pytest.mark.parametrize("way_in", ["reworded", "added"])
def test_new_work_behind_a_rejected_gate_asks_again(worker, client, after, way_in):
    client.submit(behind_ship("Deploy to prod", after))
    client.reject("g", "ship", "Not today")

    if way_in == "reworded":
        client.submit(behind_ship("Deploy to production", after))
    else:
        client.add_todo("g", "Deploy to production", after=[after])
    client.resume("g")
    worker.drain()
    assert (asked("todo"), [gate["id"] for gate in client.gates("g")]) == ([], ["ship"])

    client.approve("g", "ship")
    client.submit(behind_ship("Deploy it", after))
    worker.drain()
    assert "Deploy it" in [todo["text"] for todo in asked("todo")]
    assert client.goal("g")["status"] == "complete"


def test_a_rejected_gate_that_has_left_the_file_holds_nothing(worker, client):
    client.submit(behind_ship("Deploy to prod"))
    client.reject("g", "ship", "Not today")

    client.submit(scripted(todos=["tag", {"text": "Deploy", "after": ["tag"]}]))
    client.resume("g")
    worker.drain()

    assert [todo["text"] for todo in asked("todo")] == ["Deploy"]


def chain(*names, objective="Ship it"):
    """Each comes after the one before. Those that end in "gate" are gates."""
    items = [
        {"id": name, "text": name, "after": list(names[at - 1 : at])}
        for at, name in enumerate(names)
    ]
    gates = [item for item in items if item["id"].endswith("gate")]
    todos = [item for item in items if item not in gates]
    return scripted(todos=todos, gates=gates, objective=objective)


@pytest.mark.parametrize(
    "edited",
    [
        ("qa-gate", "legal-gate", "ship-again"),
        ("legal-gate", "qa-gate", "ship-again"),
        ("fix", "qa-gate", "legal-gate", "ship-again"),
    ],
)
def test_gates_that_went_with_a_rejection_are_asked_again_in_order(worker, client, edited):
    client.submit(chain("qa-gate", "legal-gate", "ship"))
    client.reject("g", "qa-gate")
    client.submit(chain(*edited))
    client.submit(chain(*edited, objective="Another edit"))
    client.resume("g")

    for gate_id in (name for name in edited if name.endswith("gate")):
        worker.drain()
        assert [gate["id"] for gate in client.gates("g")] == [gate_id]
        assert "ship-again" not in asked("todo_id")
        client.approve("g", gate_id)
    worker.drain()

    assert asked("todo_id") == [name for name in edited if not name.endswith("gate")]
    (summary,) = client.summaries(["g"])
    assert (summary["status"], summary["todos_closed"]) == ("complete", len(edited) + 1)
