"""The seven routes and the ten kinds of result: as rules, and then in a real fleet."""

import json
import subprocess

import pytest

from loopx.control_plane.quota.provider.static import allow
from loopx.control_plane.turn_driver.driver import (
    REPAIR_ACTIONS,
    REPLAN_ACTIONS,
    LoopXTurnRoute,
    _typed_route,
    envelope_mistakes,
)
from loopx.control_plane.turn_driver.transaction import LoopXTurnResultKind, _result_kind
from loopx.errors import ContractError
from tests.control_plane.bench import goal_file
from tests.support.fleet import Fleet
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for

Route, Kind = LoopXTurnRoute, LoopXTurnResultKind
BARE = {"action": "run", "should_run": True, "schema_version": "v2"}


@pytest.mark.parametrize(
    ("fields", "route"),
    [
        ({}, Route.READY_FOR_HOST),
        ({"action": "anything_else"}, Route.READY_FOR_HOST),
        ({"action": "database_repair_required"}, Route.REPAIR_REQUIRED),
        ({"action": "index-repair"}, Route.REPAIR_REQUIRED),
        *(({"action": action}, Route.REPAIR_REQUIRED) for action in sorted(REPAIR_ACTIONS)),
        *(({"action": action}, Route.REPLAN_REQUIRED) for action in sorted(REPLAN_ACTIONS)),
        ({"should_run": False, "user_action_required": True}, Route.USER_ACTION_REQUIRED),
        ({"should_run": False, "quiet_noop_allowed": True}, Route.WAIT),
        ({"should_run": False, "action": "quiet-noop"}, Route.WAIT),
        ({"should_run": False, "action": "self_repair"}, Route.BLOCKED),
    ],
)
def test_an_envelope_is_routed_by_its_intent_and_then_its_action(fields, route):
    assert _typed_route({**BARE, **fields}) is route


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("schema_version", "v1"),
        ("should_run", "false"),
        ("should_run", 1),
        ("action", None),
        ("quiet_noop_allowed", "yes"),
        ("signature", None),
        ("signature", {"source_hash": "a", "gate_id": "b", "digest": "c"}),
        ("budget", []),
        ("budget", {"turns": 0}),
        ("budget", {"turns": 1, "usd": float("inf")}),
    ],
)
def test_a_malformed_envelope_is_a_contract_error_that_names_the_field(field, value):
    envelope = {**BARE, field: value}

    assert _typed_route(envelope) is Route.CONTRACT_ERROR
    assert [mistake.field.split(".")[0] for mistake in envelope_mistakes(envelope)] == [field]


def test_each_members_value_is_its_name_in_lower_case():
    assert (len(Route), len(Kind)) == (7, 10)
    assert all(member.value == member.name.lower() for member in (*Route, *Kind))
    assert all(_result_kind(kind.value) is Kind(kind.value) for kind in Kind)


def test_a_hosts_claim_is_validated_only_by_its_checks():
    assert _result_kind("done") is _result_kind("progress") is Kind.VALIDATION_FAILED
    assert _result_kind("done", checks_passed=True) is Kind.VALIDATED_COMPLETION
    assert _result_kind("progress", checks_passed=True) is Kind.VALIDATED_PROGRESS


@pytest.mark.parametrize("raw", ["finished", None, 3])
def test_an_unknown_result_is_refused(raw):
    with pytest.raises(ContractError, match="result_kind"):
        _result_kind(raw)


PAUSERS = {}


def pause_then_allow(payload):
    PAUSERS[payload["goal_id"]].pause(payload["goal_id"])
    return allow(payload)


@pytest.fixture(scope="module")
def running(redis_server, tmp_path_factory):
    """One fleet for every test below."""
    with Fleet(tmp_path_factory.mktemp("driver"), redis_server) as fleet:
        fleet.worker = fleet.start_worker()
        yield fleet


def reports(**result):
    return f"echo '{json.dumps(result)}' > \"$LOOPX_RESULT\""


def turns_of(fleet, goal_id, count):
    def turns():
        found = [event for event in fleet.client.history(goal_id) if event["kind"] == "turn"]
        return found if len(found) >= count else None

    return wait_for(turns)


COMMANDS = {
    Kind.VALIDATED_COMPLETION: "true",
    Kind.VALIDATED_PROGRESS: f"touch step; {reports(status='progress')}",
    Kind.VALIDATION_FAILED: "touch broken",
    Kind.HOST_FAILURE: "exit 3",
    Kind.QUOTA_SPEND_FAILED: f"{reports(usage={'tokens': 101})}; sleep 100",
    Kind.WAIT: reports(status="wait"),
    Kind.USER_ACTION_REQUIRED: reports(status="ask", question="Which one?"),
    Kind.REPAIR_REQUIRED: reports(status="repair"),
    Kind.REPLAN_REQUIRED: reports(status="replan"),
}


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.WRITEBACK_FAILED])
def test_a_real_turn_ends_in_each_kind_and_is_charged_once(running, kind):
    host, quota = {"command": COMMANDS[kind]}, {"turns": 1, "turn_tokens": 100}
    running.client.submit(goal_file(kind.value, host=host, validate="! ls broken", quota=quota))

    (turn,) = turns_of(running, kind.value, 1)

    goal = running.client.goal(kind.value)
    assert Kind(turn["result_kind"]) is kind
    assert goal["spent"]["turns"] == 1
    assert (goal["todos"][0]["status"] == "done") is (kind is Kind.VALIDATED_COMPLETION)


def test_a_refused_push_is_a_failed_writeback_that_is_retried_with_no_host(running, tmp_path):
    remote, hook = tmp_path / "remote.git", tmp_path / "remote.git/hooks/pre-receive"
    script = """git init -q seed && git -C seed -c user.name=a -c user.email=a@b.c \
        commit -q --allow-empty -m a && git clone -q --bare seed remote.git"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    start_refusing = f"printf '#!/bin/sh\\nexit 1' > {hook}; chmod +x {hook}"
    host = {"command": f"echo work >> file; {start_refusing}"}
    running.client.submit(goal_file("push", host=host, workspace=remote.as_uri()))
    assert turns_of(running, "push", 1)[0]["result_kind"] == Kind.WRITEBACK_FAILED

    hook.unlink()

    assert running.client.wait("push", 60)["spent"]["turns"] == 1
    assert subprocess.check_output(["git", "show", "loopx/push:file"], cwd=remote) == b"work\n"


def test_a_stall_takes_the_three_routes_to_a_host_and_then_the_one_to_a_person(running, tmp_path):
    host = {"command": f"echo $LOOPX_ACTION >> {tmp_path}/asked"}
    running.client.submit(goal_file("stall", host=host, validate="false"))

    wait_for(lambda: running.client.gates("stall"))

    asked = (tmp_path / "asked").read_text().split()
    routes = [Route.READY_FOR_HOST] * 3 + [Route.REPAIR_REQUIRED, Route.REPLAN_REQUIRED]
    assert [_typed_route({**BARE, "action": action}) for action in asked] == routes
    assert running.client.should_run("stall")["route"] == Route.USER_ACTION_REQUIRED


@pytest.mark.parametrize(
    ("quota", "standing", "route"),
    [
        ({"pool": "empty"}, "throttled", Route.WAIT),
        ({"provider": "loopx.control_plane.quota.provider.static:deny"}, "blocked", Route.BLOCKED),
    ],
)
def test_a_worker_parks_a_goal_whose_route_leads_to_no_host(running, quota, standing, route):
    client = running.client
    client.set_pool("empty", turns=0)
    client.submit(goal_file(standing, quota=quota))

    wait_for(lambda: client.goal(standing)["standing"] == standing)

    assert client.should_run(standing)["route"] == route
    assert client.goal(standing)["spent"]["turns"] == 0


def test_an_envelope_that_went_stale_starts_no_host(settings):
    quota = {"provider": f"{__name__}:pause_then_allow"}
    with InlineWorker(settings) as worker:
        PAUSERS["stale"] = worker.client
        worker.client.submit(goal_file("stale", quota=quota))

        assert worker.step()["skipped"] == "stale_envelope"

        goal = worker.client.goal("stale")
    assert (goal["status"], goal["running"], goal["spent"]["turns"]) == ("paused", None, 0)
