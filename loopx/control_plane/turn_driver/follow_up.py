"""What each kind of result does to the goal: its todos, its timers and its stall ladder."""

from collections.abc import Collection

from msgspec.structs import replace

from loopx.control_plane.goals import ending
from loopx.control_plane.quota.recent_runs import is_counted
from loopx.control_plane.quota.stall_repair import StallLimits, climb
from loopx.control_plane.scheduler.backoff import doubling
from loopx.control_plane.todos import board, gates
from loopx.control_plane.turn_driver.claim import terms_of
from loopx.model.action import Action
from loopx.model.budget import Usage
from loopx.model.change import Change, NoticeKind
from loopx.model.goal import (
    FROM_HOST,
    FROM_LOOPX,
    OBJECTIVE,
    Delay,
    GateCause,
    Goal,
    GoalStatus,
    Ladder,
    Message,
    Phase,
    Remark,
    TodoStatus,
)
from loopx.model.host import HostStatus
from loopx.model.spec import DEFAULT_PRIORITY, TodoSpec
from loopx.model.text import head, id_for_text, one_line
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome, Turn
from loopx.model.units import SECOND
from loopx.model.workspace import Published

REMARKS_KEPT = 10
REMARK_CHARS = 500
REPLY_TRIES = 3
_AFTER_PROGRESS = {Phase.PLAN: Phase.PURSUE, Phase.CLOSE_GAP: Phase.ACCEPT}
_MAY_PROPOSE = (Kind.VALIDATED_COMPLETION, Kind.VALIDATED_PROGRESS, Kind.REPLAN_REQUIRED)


def after_turn(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    goal = change.goal
    _note_edits(goal, turn, outcome)
    if goal.state.status is GoalStatus.CANCELLED:
        return
    _set_timers(change, turn, outcome)
    if outcome.kind in _MAY_PROPOSE:
        _add_proposed_todos(change, turn, outcome, known)
    if turn.action is Action.REPLY:
        _after_reply(change, turn, outcome)
        return
    _remember(goal, turn, outcome)
    if turn.todo_id is not None and goal.find_work(turn.todo_id) is None:
        return  # A person closed it meanwhile.
    subject = turn.todo_id or OBJECTIVE
    if is_counted(outcome):
        climb(
            goal.state.ladders.setdefault(subject, Ladder()), outcome.kind, turn.stall_step, limits
        )
    if outcome.kind is Kind.USER_ACTION_REQUIRED:
        question = outcome.result.question if outcome.result else ""
        gates.raise_gate(change, GateCause.QUESTION, question or "The host needs help", subject)
    elif turn.todo_id is None:
        _advance_objective(change, turn, outcome)
    elif outcome.kind is Kind.VALIDATED_COMPLETION:
        by = f"turn {turn.key}"
        board.close(change, turn.todo_id, TodoStatus.DONE, by, unchecked=outcome.unchecked)


def after_acceptance(change: Change, turn: Turn, outcome: Outcome) -> None:
    goal = change.goal
    if outcome.accepted is None or goal.state.status.has_ended:
        return
    if turn.terms != terms_of(goal, None) or goal.has_open_todos:
        return
    if not outcome.accepted:
        goal.state.phase, goal.journal.gap = Phase.CLOSE_GAP, outcome.detail
        change.record("accept_failed", summary="accept failed", detail=outcome.detail)
    elif not _has_newer_messages(goal, turn):
        ending.complete(change, outcome.detail)


def conversation_key(goal: Goal, turn: Turn) -> str:
    """A conversation is resumed on the same todo, by the same kind of host."""
    subject = "@reply" if turn.action is Action.REPLY else turn.todo_id or OBJECTIVE
    return f"{turn.host}/{subject}/{goal.spec.workspace or ''}"


def _note_edits(goal: Goal, turn: Turn, outcome: Outcome) -> None:
    if outcome.sealed is not None:
        goal.state.last_published = Published(outcome.sealed.commit, turn.key)
    if outcome.held is not None:
        goal.state.held = outcome.held
        goal.state.held_for = outcome.held and (turn.todo_id or OBJECTIVE)


def _advance_objective(change: Change, turn: Turn, outcome: Outcome) -> None:
    goal, state = change.goal, change.goal.state
    if goal.has_open_todos or turn.terms != terms_of(goal, None):
        return
    if outcome.accepted is False:
        goal.journal.gap = outcome.detail
    if outcome.kind is Kind.VALIDATED_COMPLETION:
        state.phase = Phase.ACCEPT
        if outcome.accepted and not _has_newer_messages(goal, turn):
            ending.complete(change, outcome.detail)
    elif outcome.accepted is False:
        state.phase = Phase.CLOSE_GAP
    elif outcome.kind is Kind.VALIDATED_PROGRESS:
        state.phase = _AFTER_PROGRESS.get(state.phase, state.phase)


def _has_newer_messages(goal: Goal, turn: Turn) -> bool:
    """A complete goal answers nothing, so a message that has just come gets its reply first."""
    return bool(goal.state.unanswered) and goal.journal.messages[-1].number > turn.last_message


def _set_timers(change: Change, turn: Turn, outcome: Outcome) -> None:
    is_same_host = turn.host == change.goal.spec.host.kind
    if outcome.obstacle is not None or outcome.stopped is not None or not is_same_host:
        return
    state, result, is_reply = change.goal.state, outcome.result, turn.action is Action.REPLY
    failed_before, waited_before = state.backoff, state.wait
    state.backoff = None
    if not is_reply:
        state.wait = None
    said = f": {one_line(outcome.summary)}" if outcome.summary else ""
    if outcome.kind is Kind.HOST_FAILURE:
        reason = f"backing off after the host failed{said}"
        state.backoff = _delay(change, failed_before, SECOND, None, reason)
    elif outcome.kind is Kind.WAIT and result is not None:
        if result.status is HostStatus.LIMITED or is_reply:
            reason = f"the host is limited or unavailable{said}"
            state.backoff = _delay(change, failed_before, 30 * SECOND, result.retry_after, reason)
        elif turn.todo_id is None or change.goal.find_work(turn.todo_id):
            reason = f"the host asked to wait{said}"
            state.wait = _delay(change, waited_before, 30 * SECOND, result.retry_after, reason)


def _delay(
    change: Change, earlier: Delay | None, first: int, asked_for: int | None, reason: str
) -> Delay:
    same_cause = earlier is not None and earlier.reason.split(":")[0] == reason.split(":")[0]
    streak = earlier.streak + 1 if earlier is not None and same_cause else 1
    length = doubling(first, streak) if asked_for is None else max(asked_for, SECOND)
    return Delay(change.now + length, reason, streak)


def _add_proposed_todos(
    change: Change, turn: Turn, outcome: Outcome, known: Collection[str]
) -> None:
    """A new plan for a stalled todo goes ahead of it. Anything else joins the end of the queue."""
    goal = change.goal
    replanning = turn.stall_step is not None or outcome.kind is Kind.REPLAN_REQUIRED
    stalled = goal.find_work(turn.todo_id) if replanning else None
    usual = stalled.priority if stalled else DEFAULT_PRIORITY
    added: list[str] = []
    for proposed in outcome.result.todos if outcome.result else ():
        todo_id = id_for_text(proposed.text)
        if todo_id not in known and todo_id not in added and board.has_room(goal):
            priority = usual if proposed.priority is None else proposed.priority
            spec = TodoSpec(todo_id, proposed.text, priority=priority)
            board.add_work(change, spec, FROM_HOST, before=stalled)
            added.append(todo_id)
    if added:
        change.record("todos_proposed", turn_key=turn.key, summary=", ".join(added[:20]))
        ending.reopen_if_complete(change)


def _after_reply(change: Change, turn: Turn, outcome: Outcome) -> None:
    """Replies go before work and past the budget, so one that cannot be had is soon given up."""
    state = change.goal.state
    if outcome.kind.is_validated:
        _answer(change, turn, FROM_HOST, outcome.summary)
    elif is_counted(outcome):
        state.failed_replies += 1
        if outcome.kind is Kind.QUOTA_SPEND_FAILED or state.failed_replies >= REPLY_TRIES:
            why = one_line(outcome.summary or outcome.kind, 300)
            text = f"The host gave no reply ({why}). Later turns still see the message."
            _answer(change, turn, FROM_LOOPX, text)


def _answer(change: Change, turn: Turn, by: str, text: str) -> None:
    goal = change.goal
    reply = Message(change.next_serial(), change.now, by, text, is_reply=True)
    waiting = [m for m in goal.journal.messages if m.number > turn.last_message]
    answered = [m for m in goal.journal.messages if m.number <= turn.last_message]
    # The reply is numbered with what it answers, so that the unanswered always come last.
    earlier = [*answered, replace(reply, number=turn.last_message)][-REMARKS_KEPT:]
    goal.journal.messages = [*(replace(m, text=head(m.text, 2000)) for m in earlier), *waiting]
    goal.state.unanswered, goal.state.failed_replies = len(waiting), 0
    change.messages.append(reply)
    change.notify(NoticeKind.REPLY, reply.text)


def _remember(goal: Goal, turn: Turn, outcome: Outcome) -> None:
    journal, subject = goal.journal, turn.todo_id or "the objective"
    if outcome.reached_host:
        journal.conversation = outcome.conversation
        journal.conversation_for = conversation_key(goal, turn) if outcome.conversation else ""
    if not outcome.reached_host or (outcome.obstacle is not None and outcome.usage == Usage()):
        return
    remark = Remark(subject, head(outcome.summary, REMARK_CHARS), ref=outcome.set_aside)
    if outcome.kind.is_validated:
        journal.verified = [*journal.verified, remark][-REMARKS_KEPT:]
        journal.failure = journal.unfinished = None
        if outcome.accepted is not False:
            journal.evidence = outcome.detail or journal.evidence
    elif outcome.is_refused:
        journal.failure = Remark(f"{subject}: {outcome.summary}", outcome.detail, ref=remark.ref)
    else:
        journal.unfinished = remark
