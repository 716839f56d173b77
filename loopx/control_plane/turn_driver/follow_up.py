"""What each kind of result does to the goal: its todos, its timers and its stall ladder."""

from collections.abc import Collection

from msgspec.structs import replace

from loopx.control_plane.goals import ending, metric, pull_request
from loopx.control_plane.goals.cycles import find_cycles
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
    Delay,
    Draft,
    GateCause,
    Goal,
    GoalStatus,
    Ladder,
    Message,
    Phase,
    Remark,
    TodoStatus,
)
from loopx.model.host import HostStatus, ProposedTodo
from loopx.model.limits import TODOS
from loopx.model.spec import DEFAULT_PRIORITY, TodoSpec
from loopx.model.text import head, id_for_text, listed, one_line
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome, Turn
from loopx.model.units import SECOND

REMARKS_KEPT = 10
REMARK_CHARS = 500
REPLY_TRIES = 3
_AFTER_PROGRESS = {Phase.PLAN: Phase.PURSUE, Phase.CLOSE_GAP: Phase.ACCEPT}
_MAY_PROPOSE = (Kind.VALIDATED_COMPLETION, Kind.VALIDATED_PROGRESS, Kind.REPLAN_REQUIRED)


def after_host(change: Change, turn: Turn, outcome: Outcome) -> None:
    """Note what the host's run leaves for the next turn, whatever becomes of its work."""
    goal = change.goal
    if outcome.held is not None and not turn.abandoned:
        note_held_edits(goal, turn, outcome.held)
    if goal.state.status is GoalStatus.CANCELLED:
        return
    _set_timers(change, turn, outcome)
    if outcome.reached_host and not turn.only_reads:
        notes = _draft_of(goal, turn) or goal.journal
        notes.conversation = outcome.conversation
        notes.conversation_for = conversation_key(goal, turn) if outcome.conversation else ""
        goal.state.suspect = next((check.name for check in outcome.checks if check.missing), "")


def after_result(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    """Act on a turn's result. For validated work in git, that is once it is on the branch."""
    goal, subject = change.goal, turn.subject
    if goal.state.status is GoalStatus.CANCELLED or turn.abandoned:
        return
    if outcome.kind in _MAY_PROPOSE:
        _add_proposed_todos(change, turn, outcome, known)
    if turn.action is Action.REPLY:
        _after_reply(change, turn, outcome)
        return
    _remember(goal, turn, outcome)
    if not goal.still_needs(turn):
        return  # A person marked it done meanwhile.
    if _is_scored(goal, turn, outcome):
        goal.state.ladders.pop(subject, None)  # Its patience bounds it, in place of a stall.
    elif is_counted(outcome):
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
    if outcome.accepted is None or not is_still_wanted(goal, turn):
        return
    if not outcome.accepted:
        goal.state.phase, goal.journal.gap = Phase.CLOSE_GAP, outcome.detail
        change.record("accept_failed", summary="accept failed", detail=outcome.detail)
    elif goal.needs_a_persons_acceptance:
        gates.ask_for_acceptance(change)
    elif goal.spec.land == "pr":
        pull_request.deliver(change, outcome.tip, outcome.detail)
    elif not _has_newer_messages(goal, turn):
        ending.accept(change, outcome.detail)


def is_still_wanted(goal: Goal, chore: Turn) -> bool:
    """Whether the goal is as ready to end as when this chore began."""
    is_open = goal.has_open_todos or not goal.is_idle
    return not (goal.state.status.has_ended or is_open) and chore.terms == terms_of(goal, None)


def unless_edited(goal: Goal, turn: Turn, outcome: Outcome) -> Outcome:
    """Demote a completion whose todo or checks have been edited since its turn began."""
    if turn.terms == terms_of(goal, turn.todo_id):
        return outcome
    if outcome.kind is not Kind.VALIDATED_COMPLETION:
        return replace(outcome, accepted=None)
    what = "the todo was dropped" if turn.abandoned else "the todo or its checks changed"
    summary = f"({what} during this turn) {outcome.summary}".strip()
    return replace(outcome, kind=Kind.VALIDATED_PROGRESS, summary=summary, accepted=None)


def note_held_edits(goal: Goal, turn: Turn, held: str) -> None:
    """Store held edits. A todo that now waits keeps its own, so that no other commits them."""
    work = goal.find_work(turn.todo_id)
    if (draft := _draft_of(goal, turn)) is not None:
        draft.held = held
    elif held and work and work.waits_for:
        goal.state.held, goal.draft(work.id).held = "", held
    else:
        goal.state.held, goal.state.held_for = held, held and turn.subject


def conversation_key(goal: Goal, turn: Turn) -> str:
    """Name a conversation: it is resumed on one todo, by one kind of host, in one folder."""
    subject = "@reply" if turn.action is Action.REPLY else turn.subject
    return f"{turn.host}/{subject}/{goal.spec.workspace or ''}{turn.slot or ''}"


def _draft_of(goal: Goal, turn: Turn) -> Draft | None:
    """The draft to write to, if the turn's todo is open and keeps its own."""
    if turn.action is Action.REPLY or goal.own_draft(turn.subject) is None:
        return None
    draft = goal.draft(turn.subject) if goal.still_needs(turn) else Draft()
    draft.slot = draft.slot if turn.reviews else turn.slot
    return draft


def _is_scored(goal: Goal, turn: Turn, outcome: Outcome) -> bool:
    is_judged = outcome.kind.is_validated or outcome.kind is Kind.VALIDATION_FAILED
    pursues = goal.spec.metric is not None and goal.state.phase is Phase.PURSUE
    return pursues and is_judged and turn.todo_id is None and outcome.obstacle is None


def _advance_objective(change: Change, turn: Turn, outcome: Outcome) -> None:
    goal, state, spec = change.goal, change.goal.state, change.goal.spec
    if goal.has_open_todos or turn.terms != terms_of(goal, None):
        return
    if outcome.accepted is False:
        goal.journal.gap = outcome.detail
    if outcome.kind is Kind.VALIDATED_COMPLETION:
        state.phase = Phase.ACCEPT
        needs_more = goal.accepts_in_checkout or spec.sync or spec.land != "branch"
        if (
            outcome.accepted
            and goal.is_idle
            and not (needs_more or _has_newer_messages(goal, turn))
        ):
            ending.complete(change, outcome.detail)
    elif outcome.accepted is False:
        state.phase = Phase.CLOSE_GAP
    elif outcome.kind is Kind.VALIDATED_PROGRESS:
        state.phase = _AFTER_PROGRESS.get(state.phase, state.phase)


def _has_newer_messages(goal: Goal, turn: Turn) -> bool:
    """Whether a message came during the turn. It needs its reply before the goal completes."""
    return bool(goal.state.unanswered) and goal.journal.messages[-1].number > turn.last_message


def _set_timers(change: Change, turn: Turn, outcome: Outcome) -> None:
    """Delay what comes next: the goal for a limited host, and in a slot just the failed todo."""
    goal, state, result = change.goal, change.goal.state, outcome.result
    if outcome.obstacle or outcome.stopped or outcome.is_behind:
        return
    if turn.host != goal.host_of(turn.reviews).kind:
        return
    own = _draft_of(goal, turn) if turn.beside and not turn.reviews else None
    failed_before, waited_before = state.backoff, (own or state).wait
    if not turn.beside or (state.backoff and state.backoff.until <= turn.started_at):
        state.backoff = None
    if not turn.only_reads:
        (own or state).wait = None
    said = f": {one_line(outcome.summary)}" if outcome.summary else ""
    if outcome.kind is Kind.HOST_FAILURE:
        reason = f"backing off after the host failed{said}"
        if own is not None:
            own.wait = _delay(change, waited_before, SECOND, None, reason)
        else:
            state.backoff = _delay(change, failed_before, SECOND, None, reason)
    elif outcome.kind is Kind.WAIT and result is not None:
        if result.status is HostStatus.LIMITED or turn.only_reads:
            reason = f"the host is limited or unavailable{said}"
            state.backoff = _delay(change, failed_before, 30 * SECOND, result.retry_after, reason)
        elif goal.still_needs(turn):
            reason = f"the host asked to wait{said}"
            delay = _delay(change, waited_before, 30 * SECOND, result.retry_after, reason)
            (own or state).wait = delay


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
    """Add the host's new todos: ahead of a stalled one that they replan, or else at the end."""
    goal = change.goal
    if outcome.result is None or not outcome.result.todos:
        return
    replanning = turn.stall_step is not None or outcome.kind is Kind.REPLAN_REQUIRED
    stalled = goal.find_work(turn.todo_id) if replanning else None
    usual = stalled.priority if stalled else DEFAULT_PRIORITY
    proposed = {id_for_text(each.text): each for each in outcome.result.todos}
    had = {*known, *change.archive.definitions}
    room = max(TODOS - len(goal.open_todos()), 0)
    new = dict([(key, each) for key, each in proposed.items() if key not in had][:room])
    for todo_id, after in _order_of(goal, new).items():
        priority = new[todo_id].priority
        spec = TodoSpec(
            todo_id,
            new[todo_id].text,
            priority=usual if priority is None else priority,
            after=after,
        )
        board.add_work(change, spec, FROM_HOST, before=stalled).waits_for = after
    if new:
        change.record("todos_proposed", turn_key=turn.key, summary=listed(list(new)))
        ending.reopen_if_complete(change)


def _order_of(goal: Goal, new: dict[str, ProposedTodo]) -> dict[str, tuple[str, ...]]:
    """Work out what each proposed todo comes after.

    In a parallel goal, one that does not say follows the one before it. A cycle is dropped.
    """
    names = {key: key for key in (*(w.id for w in goal.work), *(g.id for g in goal.gates))}
    names |= {name: key for key, each in new.items() for name in (key, each.text, each.id) if name}
    links: dict[str, tuple[str, ...]] = {}
    for before, (key, each) in zip([None, *new], new.items(), strict=False):
        follows = [before] if before and goal.spec.parallel > 1 else []
        after = follows if each.after is None else [names[n] for n in each.after if n in names]
        links[key] = tuple(dict.fromkeys(after))
    stuck = find_cycles(links)
    return {key: () if key in stuck.get(key, ()) else after for key, after in links.items()}


def _after_reply(change: Change, turn: Turn, outcome: Outcome) -> None:
    """Store the reply. Replies go past the budget, so one that keeps failing is given up."""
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
    journal, name = goal.journal, turn.todo_id or "the objective"
    if not outcome.reached_host or (outcome.obstacle is not None and outcome.usage == Usage()):
        return
    tried = outcome.result.summary if outcome.result else ""
    remark = Remark(name, head(outcome.summary, REMARK_CHARS), ref=outcome.set_aside)
    if outcome.kind.is_validated:
        verified = replace(remark, by=f"turn {turn.key}", unchecked=outcome.unchecked)
        journal.verified = [*journal.verified, verified][-REMARKS_KEPT:]
        journal.failure = journal.unfinished = None
        if draft := goal.state.drafts.get(turn.subject):
            draft.failure = draft.unfinished = None
            draft.merging, draft.losses = "", 0
        if outcome.accepted is not False:
            journal.evidence = outcome.detail or journal.evidence
        metric.note_score(goal, turn.key, outcome.score, tried, kept=True)
    elif outcome.is_refused:
        journal.failure = Remark(f"{name}: {outcome.summary}", outcome.detail, ref=remark.ref)
        if goal.still_needs(turn):
            goal.draft(turn.subject).failure = journal.failure
        if outcome.kind is Kind.VALIDATION_FAILED:
            metric.note_score(goal, turn.key, outcome.score, tried or outcome.summary, kept=False)
    else:
        (_draft_of(goal, turn) or journal).unfinished = remark
