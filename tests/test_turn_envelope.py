"""Reading a quota packet, and signing it into an envelope."""

import json
import sys

import pytest

from loopx.control_plane.quota.effect_program import (
    QuotaDecision,
    interpret_quota_should_run_packet,
)
from loopx.control_plane.quota.turn_envelope import (
    build_turn_envelope,
    quota_action_signature_document,
)
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute, _typed_route, envelope_mistakes
from loopx.errors import ContractError
from tests.control_plane.bench import Bench, goal_file

SIGNATURE = {"source_hash": "sha256:def456", "gate_id": "default"}
PACKET = {"should_run": True, "effective_action": "run_now", "signature": SIGNATURE}
TRACED = (
    "interpret_quota_should_run_packet",
    "quota_action_signature_document",
    "decide_loop_disposition",
)
SCRIPT = f"""
from loopx.control_plane.quota.turn_envelope import build_turn_envelope, decide_loop_disposition
from loopx.control_plane.turn_driver.transaction import TurnReceipt
envelope = build_turn_envelope({PACKET}, "1-a")
print(decide_loop_disposition(TurnReceipt("1-a"), envelope)["spends_quota"])
"""


def test_a_packet_needs_only_its_three_fields():
    signature = {"source_hash": "sha256:abc123", "gate_id": "explicit-quota-gate"}
    action = "stop_until_explicit_resume"

    decision = interpret_quota_should_run_packet(
        {"should_run": False, "effective_action": action, "signature": signature}
    )

    assert decision.should_run is False
    assert (decision.effective_action, decision.signature) == (action, signature)


@pytest.mark.parametrize(
    ("written", "read"),
    [("run", "run_now"), ("quiet-noop", "quiet_noop"), ("stall_repair", "stall_repair")],
)
def test_an_action_is_read_with_hyphens_or_underscores(written, read):
    assert build_turn_envelope({**PACKET, "effective_action": written}, "1-a")["action"] == read


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"should_run": "false"}, "should_run"),
        ({"should_run": 1}, "should_run"),
        ({"effective_action": " "}, "effective_action"),
        ({"signature": "sha256:abc"}, "signature"),
        ({"signature": {"gate_id": "default"}}, "signature.source_hash"),
        ({"selected_todo_id": 7}, "selected_todo_id"),
        ({"budget": {"turns": 0}}, "budget.turns"),
        ({"budget": {"turns": 1, "usd": float("nan")}}, "budget.usd"),
        ({"budget": {"turns": 1, "tokens": -1}}, "budget.tokens"),
    ],
)
@pytest.mark.parametrize("read", [interpret_quota_should_run_packet, lambda p: QuotaDecision(**p)])
def test_a_malformed_packet_is_refused_by_field(read, change, field):
    with pytest.raises(ContractError) as refusal:
        read({**PACKET, **change})

    assert [mistake.field for mistake in refusal.value.mistakes] == [field]


def test_every_missing_field_is_named_at_once():
    with pytest.raises(ContractError) as refusal:
        interpret_quota_should_run_packet({})

    assert [mistake.field for mistake in refusal.value.mistakes] == list(PACKET)


@pytest.mark.parametrize(
    "arguments", [(None, "1-a"), ("{}", "1-a"), (PACKET, ""), (PACKET, "\ud800"), (PACKET, "k", 7)]
)
def test_no_envelope_is_built_from_bad_arguments(arguments):
    with pytest.raises(ContractError):
        build_turn_envelope(*arguments)


def test_an_envelope_carries_the_decision_and_survives_json():
    payload = Bench(quota={"usd": 2.5}).payload()

    envelope = json.loads(json.dumps(build_turn_envelope(payload, "1-a")))

    assert envelope == build_turn_envelope(interpret_quota_should_run_packet(payload), "1-a")
    assert (envelope["schema_version"], envelope["selected_todo_id"]) == ("v2", "a")
    assert envelope["budget"] == {"turns": 1, "tokens": None, "usd": 2.5}
    assert envelope["signature"] == quota_action_signature_document(
        envelope, payload["signature"]["source_hash"], "default"
    )
    assert _typed_route(envelope) is LoopXTurnRoute.READY_FOR_HOST


@pytest.mark.parametrize(
    "change",
    [
        {"should_run": False},
        {"action": "stall_repair"},
        {"turn_key": "2-b"},
        {"selected_todo_id": "other"},
        {"budget": {"turns": 2}},
        {"replan_required": True},
        {"added": object()},
    ],
)
def test_the_signature_shows_a_change_to_any_field(change):
    damaged = {**build_turn_envelope(PACKET, "1-a"), **change}

    assert _typed_route(damaged) is LoopXTurnRoute.CONTRACT_ERROR
    assert [mistake.field for mistake in envelope_mistakes(damaged)] == ["signature.digest"]


def test_a_stale_hash_cannot_be_swapped_for_a_fresh_one():
    envelope = build_turn_envelope(PACKET, "1-a")
    envelope["signature"]["source_hash"] = "sha256:fresh"

    assert _typed_route(envelope) is LoopXTurnRoute.CONTRACT_ERROR


@pytest.mark.parametrize("level", ["debug", None])
def test_debug_traces_a_script_and_the_command_on_standard_error(fleet, level):
    fleet.client.submit(goal_file())

    script = fleet.run([sys.executable, "-c", SCRIPT], LOOPX_LOG_LEVEL=level)
    command = fleet.loopx("quota", "should-run", "--goal-id", "g", LOOPX_LOG_LEVEL=level)

    assert (script.stdout, json.loads(command.stdout)["should_run"]) == ("True\n", True)
    for done in (script, command):
        assert [done.stderr.count(name) for name in TRACED] == [int(bool(level))] * 3
