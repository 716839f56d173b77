"""Settling: the transition that charges a turn, writes its receipt and releases the goal."""

from collections.abc import Collection

from msgspec.structs import replace

from loopx.control_plane.goals.marks import mark_unhealthy
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.scheduler.backoff import doubling
from loopx.control_plane.todos import gates
from loopx.control_plane.turn_driver import follow_up
from loopx.control_plane.turn_driver.claim import held_turn, terms_of
from loopx.model.action import Action
from loopx.model.budget import Spend, Usage
from loopx.model.change import Change
from loopx.model.goal import OBJECTIVE, GateCause
from loopx.model.host import HostStatus
from loopx.model.text import one_line
from loopx.model.turn import Chore, Outcome, Turn, Writeback
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import SECOND, Millis, usd

WRITEBACK_TRIES = 5


def settle(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str] = ()
) -> None:
    """`known` has the ids of proposed todos that the goal has had before."""
    state = change.goal.state
    turn = replace(held_turn(change.goal, turn.epoch, turn.key), verdict=None)
    state.turn = None
    earlier_mark, state.health = state.health, None
    if turn.chore is Chore.ACCEPT:
        follow_up.after_acceptance(change, turn, outcome)
    elif turn.chore is Chore.WRITEBACK:
        _settle_writeback(change, outcome, limits, known)
    else:
        _settle_turn(change, turn, _unless_edited(change, turn, outcome), limits, known)
    if outcome.obstacle is not None:
        mark_unhealthy(change, outcome.obstacle, earlier_mark)


def settle_lost(
    change: Change, usage: Usage, reached_host: bool, last_seen: Millis, limits: StallLimits
) -> None:
    """Settle for a worker whose lease ran out, with the last usage that it recorded."""
    turn = change.goal.state.turn
    assert turn is not None
    lost = f"the worker {turn.worker} was lost"
    if turn.verdict is not None:
        outcome = replace(turn.verdict, writeback_error=lost)
    else:
        outcome = Outcome(Kind.HOST_FAILURE, lost, lost, usage=usage, reached_host=reached_host)
    settle(change, turn, outcome, limits)
    # The lease has been wait enough: count any delay from when the worker was last seen.
    state, waited = change.goal.state, change.now - last_seen
    if state.backoff is not None and turn.chore is None and turn.verdict is None:
        state.backoff = replace(state.backoff, until=state.backoff.until - waited)
    if state.writeback is not None:
        state.writeback.retry_at -= waited


def _settle_turn(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    goal = change.goal
    if not _is_refunded(outcome):
        is_reply = turn.action is Action.REPLY
        change.charged = budget.charge(goal, outcome.usage, change.now, is_reply=is_reply)
        if not is_reply:
            goal.state.announced = None
    if outcome.reached_host:
        _write_receipt(change, turn, outcome)
    elif outcome.obstacle is None:
        change.record("turn_abandoned", turn_key=turn.key, summary=outcome.summary)
    if outcome.writeback_error:
        goal.state.backoff = None
        goal.state.writeback = Writeback(turn, outcome)
        _retry_writeback_later(change, outcome)
    else:
        follow_up.after_turn(change, turn, outcome, limits, known)


def _is_refunded(outcome: Outcome) -> bool:
    limited = outcome.result is not None and outcome.result.status is HostStatus.LIMITED
    unserved = limited or outcome.obstacle is not None
    return not outcome.reached_host or (unserved and outcome.usage == Usage())


def _unless_edited(change: Change, turn: Turn, outcome: Outcome) -> Outcome:
    """Checks that have been replaced since prove nothing about the todo as it is now."""
    if turn.terms == terms_of(change.goal, turn.todo_id):
        return outcome
    if outcome.kind is not Kind.VALIDATED_COMPLETION:
        return replace(outcome, accepted=None)
    summary = f"(the todo or its checks changed during this turn) {outcome.summary}".strip()
    return replace(outcome, kind=Kind.VALIDATED_PROGRESS, summary=summary, accepted=None)


def _settle_writeback(
    change: Change, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    state = change.goal.state
    if (pending := state.writeback) is None:
        return
    if outcome.writeback_error or not outcome.kind.is_validated:
        _retry_writeback_later(change, outcome)
        return
    state.writeback = None
    outcome = _unless_edited(change, pending.turn, outcome)
    change.record(
        "writeback",
        turn_key=pending.turn.key,
        todo_id=pending.turn.todo_id,
        result_kind=outcome.kind,
        summary=outcome.summary,
        commit=outcome.sealed.commit if outcome.sealed else None,
    )
    follow_up.after_turn(change, pending.turn, outcome, limits, known)


def _retry_writeback_later(change: Change, outcome: Outcome) -> None:
    pending = change.goal.state.writeback
    assert pending is not None
    if outcome.kind.is_validated:
        pending.outcome = replace(outcome, writeback_error="")
    pending.error = one_line(outcome.writeback_error or outcome.summary, 400)
    pending.failures += 1
    pending.retry_at = change.now + doubling(SECOND, pending.failures)
    if pending.failures >= WRITEBACK_TRIES:
        text = f"Validated work could not reach the branch. Try again? {pending.error}"
        gates.raise_gate(change, GateCause.WRITEBACK, text, pending.turn.todo_id or OBJECTIVE)


def _write_receipt(change: Change, turn: Turn, outcome: Outcome) -> None:
    kind, tally, charged = outcome.result_kind, change.goal.tally, change.charged
    duration = change.now - turn.started_at
    tally.results[kind] = tally.results.get(kind, 0) + 1
    tally.turn_time += duration
    tally.host_time += outcome.host_time
    tally.check_time += outcome.check_time
    change.counters |= {f"turns:{kind}": 1, "tokens": charged.tokens, "micros": charged.micros}
    change.record(
        "turn",
        turn_key=turn.key,
        todo_id=turn.todo_id,
        action=turn.action,
        result_kind=kind,
        summary=outcome.summary,
        detail=outcome.writeback_error or outcome.detail,
        charged=charged != Spend(),
        usage={"tokens": outcome.usage.tokens, "usd": usd(outcome.usage.micros)},
        unchecked=outcome.unchecked,
        host=turn.host,
        host_version=outcome.host_version,
        worker=turn.worker,
        seconds=duration / SECOND,
        commit=outcome.sealed.commit if outcome.sealed else None,
        diff=outcome.sealed.diff if outcome.sealed else "",
        set_aside=outcome.set_aside,
    )
