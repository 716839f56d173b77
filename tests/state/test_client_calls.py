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


GOAL = goal_file(todos=("a", "b"), gates=[{"id": "go"}, {"id": "stop"}])
RELEASED = [
    ("submit", [GOAL], {}, "37fa6f0d8df507c01a3f6db9286eefee"),
    ("pause", ["g"], {}, "50050fafd1f528aab3019b2310d5c824"),
    ("resume", ["g"], {}, "b66281bdee09403ddda6bd7116966518"),
    ("retry", ["g"], {}, "500286f633a22354204933b213573628"),
    ("add_todo", ["g", "More"], {"validate": "true"}, "8c343d6353b28e72281c389d2a0aea4c"),
    ("complete_todo", ["g", "a"], {}, "d8f53a0d7a9b20083ab353e8053b1ade"),
    ("drop_todo", ["g", "b"], {}, "7b0b4ed22e2942cd64622d08e5e3182f"),
    ("approve", ["g", "go", "Yes"], {}, "9d6747fcf840a886ae564f0344bc0921"),
    ("reject", ["g", "stop"], {}, "2bf7f9706ad37111fab7891c812379e4"),
    ("send_message", ["g", "Hello"], {}, "c9164212983c394eaf30ca7440f79403"),
    ("set_quota", ["g"], {"usd": 3}, "3100c1e5f97a8e02b2c6b161ab3dfa53"),
    ("cancel", ["g"], {}, "5facb6208e382f2abbadbed6aa6871a4"),
    ("remove", ["g"], {}, "6407fe76892ae01f1677164752184062"),
]


def test_a_request_is_stored_under_the_key_that_release_2512737_gave_it(worker):
    """Otherwise one that is sent again across an upgrade would apply twice."""
    sender, store = worker.client.acting_as("ann", "request-1"), worker.ledger.store
    for method, args, kwargs, key in RELEASED:
        getattr(sender, method)(*args, **kwargs)
        stored = store.keys.removals if method == "remove" else store.keys.part("operations", "g")
        assert store.fetch("ZSCORE", stored, f"request/{key}"), method
