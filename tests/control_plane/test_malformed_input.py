"""Status payloads and host results that do not fit are refused by name, and never count."""

import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.errors import ContractError
from tests.control_plane.scripts import scripted

NAN, INFINITY = float("nan"), float("inf")
FULL = {
    "now": "2027-01-15T08:00:00+00:00",
    "workers": [{"name": "w", "capabilities": ["gpu"]}],
    "pools": [{"name": "p", "turns": 5, "used": {"turns": 1}, "window": "1h", "usd": 9}],
    "goals": [
        {
            "id": "g",
            "after": ["first"],
            "quota": {"compute": 0.5, "turns": 8, "usd": 4, "turn_usd": 1, "pool": "p"},
            "spent": {"turns": 1, "usd": 0.5},
            "todos": [{"id": "a", "text": "x", "after": ["ci"]}, {"text": "y", "needs": ["gpu"]}],
            "monitors": [{"id": "ci", "command": "false", "every": "1m", "priority": "P1"}],
            "gates": [{"id": "ship", "text": "Ship?", "after": ["a"]}],
        },
        {"id": "first", "status": "complete"},
    ],
}


def one(**fields):
    return {"goals": [{"id": "g", "todos": [{"text": "x"}], **fields}]}


@pytest.mark.parametrize(
    ("status", "field"),
    [
        (None, "status payload"),
        ({"goals": "g"}, "goals"),
        ({"goals": [{}]}, "goals[0].id"),
        ({"goals": [{"id": "g"}, {"id": "g"}]}, "goals[1].id"),
        ({**one(), "now": "today"}, "now"),
        (one(status="asleep"), "goals[0].status"),
        (one(quota={"compute": NAN}), "goals[0].quota.compute"),
        (one(quota={"compute": "0"}), "goals[0].quota.compute"),
        (one(quota={"turns": -1}), "goals[0].quota.turns"),
        (one(quota={"usd": INFINITY}), "goals[0].quota.usd"),
        (one(quota={"window": 0}, spent={"turns": 50}), "goals[0].quota.window"),
        (one(quota={"trns": 0}), "trns"),
        (one(spent={"tokens": NAN}), "goals[0].spent.tokens"),
        (one(todos=[{"after": ["nothing"]}]), "goals[0].todos[0].after"),
        (one(todos=[{"id": "a", "after": ["a"]}]), "goals[0].todos"),
        ({**one(quota={"pool": "p"}), "pools": [{"name": "p", "usd": -1}]}, "pools[0].usd"),
    ],
)
def test_a_malformed_status_payload_is_refused_by_field(status, field):
    with pytest.raises(ContractError, match=re.escape(field)):
        build_quota_should_run(status, "g")


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


junk = st.sampled_from(
    [None, True, 0, -1, 1e-320, 10**30, NAN, INFINITY, "", "g", "a", "\ud800", [], [[]], {}, {1: 2}]
)


@settings(max_examples=800, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(places(FULL))[1:]), junk)
def test_junk_anywhere_in_a_status_payload_is_decided_or_refused(path, value):
    status = parent = copy.deepcopy(FULL)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value

    try:
        outcome = build_quota_should_run(status, "g")["decision"]
    except ContractError as error:
        outcome = str(error).partition(":")[0]

    assert outcome in ("run", "skip", "status payload")


@pytest.mark.parametrize(
    ("result", "field"),
    [
        ({"status": "finished"}, "status"),
        ({"usage": {"tokens": -5}}, "usage.tokens"),
        ({"usage": {"usd": NAN}}, "usage.usd"),
        ({"usage": {"usd": INFINITY}}, "usage.usd"),
        ({"status": "wait", "retry_after": -1}, "retry_after"),
        ({"quota": {"turns": 999}}, "quota"),
    ],
)
def test_a_malformed_host_result_is_a_charged_failure(worker, client, result, field):
    client.submit(scripted(result, quota={"turns": 1}))

    worker.drain()

    (turn,) = [event for event in client.history("g") if event["kind"] == "turn"]
    assert turn["result_kind"] == "host_failure"
    assert field in turn["detail"]
    assert client.goal("g")["spent"] == {"turns": 1, "tokens": 0, "usd": 0}
    assert [todo["status"] for todo in client.goal("g")["todos"]] == ["open"]
