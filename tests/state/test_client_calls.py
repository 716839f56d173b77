"""Calls that are repeated, or whose arguments could be misread."""

import pytest

from loopx.errors import BadInput, NotFound, Refused
from tests.control_plane.bench import goal_file


@pytest.fixture
def client(worker):
    worker.client.submit(goal_file(gates=[{"id": "go"}], quota={"usd": 5}))
    return worker.client


def test_one_request_id_applies_each_different_action_once(client):
    sender = client.acting_as("service", "request-1")
    for _ in range(2):
        sender.send_message("g", "One")
        sender.send_message("g", "Two")
        sender.approve("g", "go")
        sender.pause("g")
        sender.resume("g")

    assert [each["text"] for each in client.inbox("g")] == ["One", "Two"]
    assert [event["kind"] for event in client.history("g")][-3:] == ["gate", "paused", "resumed"]


def test_a_removal_that_is_sent_again_spares_a_newer_goal(client):
    sender = client.acting_as("service", "request-1")
    sender.remove("g")
    client.submit(goal_file(objective="Newer"))

    sender.remove("g")

    assert client.goal("g")["objective"] == "Newer"
    with pytest.raises(NotFound):
        sender.remove("another")


def test_adding_an_open_todo_with_other_fields_is_refused_and_says_what_works(client):
    for _ in range(2):
        client.add_todo("g", "Deploy", id="deploy")
    with pytest.raises(Refused, match="drop it, and add it again"):
        client.add_todo("g", "Deploy", id="deploy", validate="false")

    client.drop_todo("g", "deploy")
    client.add_todo("g", "Deploy", id="deploy", validate="false")

    assert [todo["validate"] for todo in client.goal("g")["todos"] if todo["id"] == "deploy"] == [
        "false"
    ]


def test_a_null_limit_is_refused_and_nothing_changes(client):
    before = client.goal("g")["quota"]
    with pytest.raises(BadInput, match="usd: is null"):
        client.set_quota("g", usd=None, turns=9)
    assert client.goal("g")["quota"] == before


def test_one_name_stands_for_a_list_of_one(client):
    assert [row["id"] for row in client.summaries("g")] == ["g"]
    assert client.should_run("g", "scheduler").keys() > client.should_run("g", None).keys()
    with pytest.raises(BadInput, match="timeout"):
        client.wait("g", "1s")
