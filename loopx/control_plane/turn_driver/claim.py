"""Claiming: the transition that gives one worker a lease, a workspace and a share of the budget."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.should_run_packet import budget_of
from loopx.control_plane.quota.trace import is_tracing
from loopx.control_plane.quota.turn_envelope import Envelope, traced
from loopx.control_plane.turn_driver import queue_state
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute
from loopx.control_plane.turn_driver.transaction import TurnReceipt
from loopx.errors import LeaseLost
from loopx.model.action import Action
from loopx.model.change import Change
from loopx.model.goal import Goal, GoalStatus
from loopx.model.text import digest
from loopx.model.turn import Chore, Entry, Outcome, Turn


class StaleEnvelope(Exception):
    """The goal changed after the decision, so the envelope's route is CONTRACT_ERROR."""


class Claimant(Struct, frozen=True):
    worker: str
    site: str
    nonce: str
    """Keeps turn keys apart when a goal is removed and added again."""
    format: int = 1


def claim(change: Change, decision: Decision, ledger_hash: str, claimant: Claimant) -> Turn:
    """Take the turn or the chore that the decision allows. Raises StaleEnvelope."""
    goal, state, lane = change.goal, change.goal.state, decision.lane
    key = f"{_next_number(goal)}-{claimant.nonce}{state.epoch + 1}"
    todo_id = lane.todo_id if lane else None
    _require_fresh(decision, TurnReceipt(key, todo_id), ledger_hash)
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
        format=claimant.format,
        beside=decision.chore is Chore.MERGE and (goal.spec.parallel > 1 or bool(state.beside)),
    )
    if lane is not None:
        turn = replace(
            turn,
            action=lane.action,
            todo_id=todo_id,
            stall_step=lane.stall_step,
            uses_fallback=lane.uses_fallback,
            host=goal.host_of(lane.reviews).kind,
            allowance=decision.allowance,
            pool=None if lane.action is Action.REPLY else goal.spec.quota.pool,
            slot=lane.slot,
            beside=lane.slot > 0,
            reviews=lane.reviews,
        )
    goal.update_turn(turn)
    state.epoch, state.served_at = turn.epoch, change.now
    state.debt_paid, state.veto = False, None
    return turn


def leased_turn(goal: Goal, key: str) -> Turn:
    """Return the running turn with this key. Raises LeaseLost if the ledger no longer names it."""
    if (turn := goal.find_turn(key)) is None:
        raise LeaseLost(f"turn {key} no longer has its lease on the goal {goal.id}")
    return turn


def record_verdict(change: Change, key: str, outcome: Outcome) -> bool:
    """Store a turn's validated commit. Returns whether it may go straight to the branch."""
    goal = change.goal
    turn = replace(leased_turn(goal, key), verdict=outcome)
    goal.update_turn(turn)
    if turn.beside or turn.abandoned or goal.state.status is GoalStatus.CANCELLED:
        return False
    is_edited = turn.terms != terms_of(goal, turn.todo_id) and goal.find_work(turn.todo_id)
    return not is_edited and queue_state.waits_for(goal, Entry(turn, outcome)) == "merge"


def terms_of(goal: Goal, todo_id: str | None) -> str:
    spec, work = goal.spec, goal.find_work(todo_id)
    subject = work.terms if work else (spec.objective, spec.accept)
    later = filter(None, (spec.protect_existing, spec.metric and spec.metric.command))
    return digest(msgspec.json.encode((subject, spec.validate, spec.protect, spec.place, *later)))


def _next_number(goal: Goal) -> int:
    """Choose the number that people know a turn by. A lease with no receipt uses none up."""
    running = (int(turn.key.partition("-")[0]) for turn in goal.turns if turn.chore is None)
    return max(sum(goal.tally.results.values()), goal.state.last_number, *running) + 1


def _require_fresh(decision: Decision, receipt: TurnReceipt, ledger_hash: str) -> None:
    envelope = Envelope(
        receipt.turn_key,
        receipt.selected_todo_id,
        decision.action,
        decision.should_run,
        decision.route,
        decision.plan.source_hash,
        decision.cause or "default",
        budget_of(decision),
    )
    disposition = envelope.dispose(receipt, ledger_hash)
    if is_tracing():
        envelope.document()
        traced(receipt, disposition)
    if disposition.route is LoopXTurnRoute.CONTRACT_ERROR:
        raise StaleEnvelope
