"""No edit or command is a way round a gate or a wait that work is behind."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.control_plane.goals import commands
from loopx.control_plane.todos import gates
from loopx.errors import Refused
from loopx.model.goal import TodoStatus
from loopx.model.spec import TodoKind, TodoSpec
from loopx.model.turn import LoopXTurnResultKind as Kind
from tests.control_plane.bench import Bench
from tests.control_plane.scripts import asked, many, scripted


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

    todos = [{"id": "tag", "text": "Tag it"}, {"text": "Deploy", "after": ["tag"]}]
    client.submit(scripted(todos=todos))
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


def open_gates(client):
    return [gate["id"] for gate in client.gates("g")]


@pytest.mark.parametrize("close", ["drop_todo", "complete_todo"])
@pytest.mark.parametrize("edited", [False, True])
def test_closing_the_todo_between_frees_nothing_from_a_gate(worker, client, close, edited):
    client.submit(chain("qa-gate", "notes", "deploy"))
    getattr(client, close)("g", "notes")
    if edited:
        client.submit(chain("qa-gate", "notes", "deploy", objective="Another edit"))
    worker.drain()
    assert asked("todo_id") == []

    client.approve("g", "qa-gate")
    worker.drain()
    assert asked("todo_id") == ["deploy"]


def test_rewording_rejected_work_brings_back_what_is_before_it_and_no_more(worker, client):
    def submit(text):
        todos = [
            {"id": "migrate", "text": "Migrate", "after": ["ci"]},
            {"id": "deploy", "text": text, "after": ["migrate"]},
            {"id": "announce", "text": "Announce", "after": ["ok"]},
        ]
        monitors = [{"id": "ci", "after": ["ok"]}]
        client.submit(scripted(todos=todos, monitors=monitors, gates=[{"id": "ok"}]))

    submit("Deploy to all")
    client.reject("g", "ok")
    submit("Deploy to the canary")
    client.resume("g")
    client.approve("g", "ok")
    worker.drain()
    assert asked("todo_id") == []

    client.monitor_poll("g", todo_id="ci", material_change=True, execute=True)
    worker.drain()
    assert asked("todo_id") == ["migrate", "deploy"]


def test_a_todo_that_was_turned_down_at_its_own_question_does_not_come_back(worker, client):
    client.submit(scripted({"status": "ask", "question": "Really?"}, todos=["wipe"]))
    worker.drain()
    client.reject("g", *open_gates(client))

    client.add_todo("g", "Report", id="report", after=["wipe"])
    client.resume("g")
    worker.drain()

    assert asked("todo_id") == ["wipe", "report"]


def test_a_done_todo_that_becomes_a_gate_is_asked(worker, client):
    client.submit(scripted(todos=["review"]))
    worker.drain()

    client.submit(scripted(todos=[{"text": "Go", "after": ["review"]}], gates=[{"id": "review"}]))
    worker.drain()

    assert (asked("todo_id"), open_gates(client)) == (["review"], ["review"])


def test_a_gate_that_leaves_the_file_stays_only_for_work_that_a_person_added(worker, client):
    client.submit(chain("old-gate", "ship"))
    client.add_todo("g", "Announce", id="announce", after=["old-gate"])

    client.submit(chain("new-gate", "ship"))
    worker.drain()
    assert (asked("todo_id"), open_gates(client)) == ([], ["new-gate", "old-gate"])

    client.drop_todo("g", "announce")
    client.submit(chain("new-gate", "ship", objective="Another edit"))
    assert open_gates(client) == ["new-gate"]


def test_a_todo_cannot_be_added_again_behind_its_own_follower(worker, client):
    client.submit(chain("build", "qa-gate", "ship"))
    worker.drain()

    with pytest.raises(Refused, match="after: makes a cycle"):
        client.add_todo("g", "build", id="build", after=["ship"])


def test_rejected_work_that_has_left_the_file_does_not_come_back(worker, client):
    client.submit(chain("qa-gate", "wipe"))
    client.reject("g", "qa-gate")
    client.submit(chain("qa-gate"))

    client.add_todo("g", "Notes", id="notes", after=["wipe"])
    client.resume("g")
    client.approve("g", "qa-gate")
    worker.drain()

    assert asked("todo_id") == ["notes"]


def test_followers_wait_again_for_a_todo_that_is_added_again(worker, client):
    client.submit(
        scripted(todos=["build", {"text": "Ship", "after": ["build"]}], gates=[{"id": "ok"}])
    )
    client.drop_todo("g", "build")

    client.add_todo("g", "build", id="build", after=["ok"])
    worker.drain()

    assert asked("todo_id") == []


def test_closing_a_todo_between_very_many_is_refused(client):
    first = many(800)
    followers = [{"text": f"After {name}", "after": ["hub"]} for name in first]
    client.submit(
        scripted(todos=[*first, {"id": "hub", "text": "Hub", "after": first}, *followers])
    )

    with pytest.raises(Refused, match="over 500,000 ways"):
        client.drop_todo("g", "hub")


NAMES = ("a", "b", "c", "d", "e")
names = st.sampled_from(NAMES)


@st.composite
def goal_files(draw):
    fields, earlier = {"todos": [], "gates": []}, []
    for name in draw(st.lists(names, min_size=2, unique=True)):
        after = draw(st.lists(st.sampled_from(earlier), max_size=2, unique=True)) if earlier else []
        item = {"id": name, "text": draw(st.sampled_from("xy")), "after": after}
        fields[draw(st.sampled_from(("todos", "todos", "gates")))].append(item)
        earlier.append(name)
    return fields


def edit(bench, fields):
    bench.file |= fields
    bench.submit()


def add(bench, name, after):
    if name != after and after in bench.archive.definitions:
        bench.apply(commands.add_todo, bench.archive, TodoSpec(name, "x", after=(after,)), "ann")


def close(bench, name, status):
    if name in bench.archive.definitions:
        bench.apply(commands.close_todo, bench.archive, name, status, "ann")


def answer(bench, verdict):
    for gate in bench.goal.open_gates[:1]:
        bench.apply(verdict, bench.archive, gate.id, "ann", "").apply(commands.resume, "ann")


def work(bench):
    decision = bench.decide()
    if decision.should_run and decision.lane.todo_id:
        bench.turn(Kind.VALIDATED_COMPLETION)


def gates_before(bench, todo_id):
    for other in bench.archive.definitions[todo_id].spec.after:
        if bench.archive.definitions[other].spec.kind is TodoKind.GATE:
            yield other
        yield from gates_before(bench, other)


steps = st.one_of(
    st.tuples(st.just(edit), goal_files()),
    st.tuples(st.just(add), st.sampled_from(("f", "g")), names),
    st.tuples(st.just(close), names, st.sampled_from((TodoStatus.DONE, TodoStatus.DROPPED))),
    st.tuples(st.just(answer), st.sampled_from((gates.approve, gates.reject))),
    st.tuples(st.just(work)),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(goal_files(), st.lists(steps, min_size=3, max_size=12))
def test_whatever_people_do_free_work_has_no_unapproved_gate_before_it(fields, taken):
    bench = Bench(**fields)
    for step, *arguments in taken:
        with suppress(Refused):
            step(bench, *arguments)
        still_open, closures = bench.goal.open_todos(), bench.archive.closures
        assert sorted([*(todo.id for todo in still_open), *closures]) == sorted(
            bench.archive.definitions
        )
        assert bench.goal.state.closed == len(closures)
        assert not any(other in closures for todo in still_open for other in todo.waits_for)
        assert not still_open or not all(todo.waits_for for todo in still_open)
        for free in (todo for todo in bench.goal.work if not todo.waits_for):
            for gate_id in gates_before(bench, free.id):
                assert gate_id in closures
                assert closures[gate_id].status is TodoStatus.DONE
