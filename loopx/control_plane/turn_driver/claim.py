"""Claiming: the transition that gives one worker a goal's lease, guard and budget."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.effect_program import interpret_quota_should_run_packet
from loopx.control_plane.quota.should_run_packet import budget_of, signature_of
from loopx.control_plane.quota.turn_envelope import build_turn_envelope, decide_loop_disposition
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute
from loopx.control_plane.turn_driver.transaction import TurnReceipt
from loopx.errors import ContractError, LeaseLost
from loopx.model.action import Action
from loopx.model.change import Change
from loopx.model.goal import Goal
from loopx.model.text import digest
from loopx.model.turn import Outcome, Turn


class StaleEnvelope(Exception):
    """The goal changed after the decision. Decide again."""


class Claimant(Struct, frozen=True):
    worker: str
    site: str
    nonce: str
    """Keeps turn keys apart when a goal is removed and added again."""


def claim(
    change: Change, decision: Decision, ledger_hash: str, claimant: Claimant
) -> LoopXTurnRoute:
    """Take the turn or the chore that the decision allows. Returns the envelope's route."""
    goal, state, lane = change.goal, change.goal.state, decision.lane
    # People know a turn by its number, so leases that leave no receipt use none up.
    key = f"{sum(goal.tally.results.values()) + 1}-{claimant.nonce}{state.epoch + 1}"
    todo_id = lane.todo_id if lane else None
    route = _check_envelope(decision, TurnReceipt(key, todo_id), ledger_hash)
    turn = Turn(
        key=key,
        epoch=state.epoch + 1,
        started_at=change.now,
        worker=claimant.worker,
        site=claimant.site,
        terms=terms_of(goal, todo_id),
        chore=decision.chore,
        folder=state.folder or "",
        last_message=goal.journal.messages[-1].number if state.unanswered else 0,
    )
    if lane is not None:
        turn = replace(
            turn,
            action=lane.action,
            todo_id=todo_id,
            stall_step=lane.stall_step,
            uses_fallback=lane.uses_fallback,
            host=goal.spec.host.kind,
            allowance=decision.allowance,
            pool=None if lane.action is Action.REPLY else goal.spec.quota.pool,
        )
    state.epoch, state.turn, state.served_at = turn.epoch, turn, change.now
    state.debt_paid, state.veto = False, None
    return route


def held_turn(goal: Goal, epoch: int, key: str) -> Turn:
    """The fence: only the turn that the ledger names may write."""
    turn = goal.state.turn
    if turn is None or (turn.epoch, turn.key) != (epoch, key):
        raise LeaseLost(f"turn {key} no longer holds the goal {goal.id}")
    return turn


def record_verdict(change: Change, turn: Turn, outcome: Outcome) -> None:
    change.goal.state.turn = replace(held_turn(change.goal, turn.epoch, turn.key), verdict=outcome)


def terms_of(goal: Goal, todo_id: str | None) -> str:
    spec, work = goal.spec, goal.find_work(todo_id)
    subject = work.terms if work else (spec.objective, spec.accept)
    return digest(msgspec.json.encode((subject, spec.validate, spec.protect, spec.place)))


def _check_envelope(decision: Decision, receipt: TurnReceipt, ledger_hash: str) -> LoopXTurnRoute:
    packet = interpret_quota_should_run_packet(
        {
            "goal_id": decision.plan.goal_id,
            "should_run": decision.should_run,
            "effective_action": decision.action,
            "signature": signature_of(decision),
            "budget": budget_of(decision),
        }
    )
    envelope = build_turn_envelope(packet, receipt.turn_key, receipt.selected_todo_id)
    disposition = decide_loop_disposition(receipt, envelope, ledger_hash)
    if disposition["disposition"] == "stale":
        raise StaleEnvelope
    route = LoopXTurnRoute(disposition["route"])
    if route is LoopXTurnRoute.CONTRACT_ERROR or not (
        decision.chore or disposition["spends_quota"]
    ):
        raise ContractError(f"the turn's envelope was refused: {disposition['reason']}")
    return route
