"""What the loop does with an envelope: spend, wait, repair, replan, ask or end."""

import pytest

from loopx.control_plane.quota.effect_program import interpret_quota_should_run_packet
from loopx.control_plane.quota.turn_envelope import build_turn_envelope, decide_loop_disposition
from loopx.control_plane.turn_driver.transaction import LoopXTurnResultKind, TurnReceipt
from loopx.errors import ContractError
from tests.control_plane.bench import Bench

HASH = "sha256:def456"
RECEIPT = TurnReceipt(turn_key="1-a")


def envelope_for(should_run=True, action="run_now", gate_id="default", todo_id=None):
    signature = {"source_hash": HASH, "gate_id": gate_id}
    decision = interpret_quota_should_run_packet(
        {"should_run": should_run, "effective_action": action, "signature": signature}
    )
    return build_turn_envelope(
        quota_decision=decision, turn_key=RECEIPT.turn_key, selected_todo_id=todo_id
    )


@pytest.mark.parametrize(
    ("should_run", "action", "expected"),
    [
        (True, "run_now", "run"),
        (True, "inbox_reply", "run"),
        (True, "stall_repair", "repair"),
        (True, "autonomous_replan", "replan"),
        (False, "quiet-noop", "wait"),
        (False, "operator_gate", "ask"),
        (False, "capability_wait", "blocked"),
        (False, "stall_repair", "blocked"),
        (False, "terminal-no-follow-up", "terminate"),
    ],
)
def test_quota_is_spent_exactly_when_a_sound_envelope_says_run(should_run, action, expected):
    envelope = envelope_for(should_run, action)

    disposition = decide_loop_disposition(turn_receipt=RECEIPT, quota_decision=envelope)

    assert disposition["spends_quota"] is should_run
    assert disposition["disposition"] == expected
    assert envelope["quiet_noop_allowed"] is (expected in ("wait", "terminate"))
    assert envelope["replan_required"] is (expected == "replan")


def test_quota_failure():
    spent = Bench(quota={"turns": 1}).turn().payload()

    disposition = decide_loop_disposition(RECEIPT, build_turn_envelope(spent, RECEIPT.turn_key))

    assert (disposition["spends_quota"], disposition["disposition"]) == (False, "wait")
    assert "throttled_skip" in disposition["reason"]


def test_a_providers_no_blocks_whatever_action_it_names():
    envelope = envelope_for(False, "terminal_no_follow_up", gate_id="provider")

    assert decide_loop_disposition(RECEIPT, envelope)["disposition"] == "blocked"


def test_an_envelope_spends_only_while_the_ledger_is_as_it_was():
    assert decide_loop_disposition(RECEIPT, envelope_for(), ledger_hash=HASH)["spends_quota"]

    stale = decide_loop_disposition(RECEIPT, envelope_for(), ledger_hash="sha256:later")

    assert (stale["spends_quota"], stale["disposition"]) == (False, "stale")
    assert "source_hash" in stale["reason"]


@pytest.mark.parametrize(
    ("receipt", "envelope", "words"),
    [
        (TurnReceipt("2-b"), envelope_for(), "turn_key"),
        (TurnReceipt("1-a", "docs"), envelope_for(todo_id="port"), "selected_todo_id"),
        (TurnReceipt("1-a", result_kind=LoopXTurnResultKind.WAIT), envelope_for(), "settled"),
        (RECEIPT, {**envelope_for(False), "should_run": True}, "signature.digest"),
        (RECEIPT, {"schema_version": "v2", "action": "run", "should_run": True}, "signature"),
        (RECEIPT, None, "envelope"),
    ],
)
def test_an_envelope_that_is_not_this_turns_own_spends_nothing(receipt, envelope, words):
    disposition = decide_loop_disposition(receipt, envelope)

    assert (disposition["spends_quota"], disposition["route"]) == (False, "contract_error")
    assert words in disposition["reason"]


def test_a_receipt_must_be_a_receipt():
    with pytest.raises(ContractError, match="turn_receipt"):
        decide_loop_disposition({"turn_key": "1-a"}, envelope_for())
