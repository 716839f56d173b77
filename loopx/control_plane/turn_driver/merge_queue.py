"""The merge queue in the ledger: what joins it, and what each of its results does to the goal."""

from collections.abc import Collection

from msgspec.structs import replace

from loopx.control_plane.goals import metric
from loopx.control_plane.quota.recent_runs import is_counted
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.scheduler.backoff import doubling
from loopx.control_plane.todos import board, gates
from loopx.control_plane.turn_driver import follow_up, queue_state
from loopx.model.change import Change
from loopx.model.goal import FROM_LOOPX, GateCause, GoalStatus, Phase, Remark
from loopx.model.limits import CHECK_OUTPUT_CHARS
from loopx.model.spec import MADE_BY_LOOPX, TodoSpec
from loopx.model.text import head, one_line
from loopx.model.turn import (
    NO_COMMIT,
    Entry,
    MergeRequest,
    MergeResult,
    Outcome,
    RequestKind,
    Turn,
)
from loopx.model.units import SECOND
from loopx.model.workspace import Published

WRITEBACK_TRIES = 5
REVIEW_TRIES = 3
SIDE_CHARS = 800
"""Of each side in a review's gate, so that both fit wherever gates are shown."""


def request_merge(
    change: Change, commit: str, what: str, kind: RequestKind = RequestKind.MERGE
) -> None:
    """Have the branch take in a commit, for free. A conflict becomes a todo."""
    state = change.goal.state
    change.goal.branch()
    if all(request.commit != commit for request in state.requests):
        state.requests.append(MergeRequest(kind, commit, what))


def enqueue(change: Change, turn: Turn, outcome: Outcome) -> None:
    """Queue a turn's validated work. What `accept` said of its tree proves nothing of a merge."""
    stored = replace(outcome, writeback_error="", accepted=outcome.accepted and None, checks=())
    change.goal.state.queue.append(entry := Entry(turn, stored))
    if turn.abandoned:
        board.abandon_work(change, turn.subject)
    elif outcome.writeback_error:
        _retry_later(change, entry, outcome.writeback_error)


def after_merging(
    change: Change, chore: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    goal = change.goal
    for result in outcome.merges:
        if request := next((r for r in goal.state.requests if r.commit == result.key), None):
            _after_request(change, request, result)
        elif (entry := goal.find_entry(result.key)) is None:
            continue
        elif result.sealed is not None:
            entry.outcome = replace(entry.outcome, sealed=result.sealed, score=result.score)
            entry.error, entry.failures = "", 0
        elif result.commit:
            _after_merge(change, entry, result, limits, known)
        else:
            goal.draft(entry.turn.subject).losses += 1
            _send_back(change, entry, result.summary, result.detail, result.score)
    if outcome.writeback_error:
        for entry in queue_state.ready_to_merge(goal, chore.started_at):
            _retry_later(change, entry, outcome.writeback_error)


def after_review(change: Change, review: Turn, outcome: Outcome) -> None:
    """Act on a verdict. A refusal goes back to the author or, in the last round, to a person."""
    goal, spec = change.goal, change.goal.spec.review
    if (entry := goal.find_entry(review.reviews)) is None or spec is None:
        return
    subject, name = entry.turn.subject, entry.turn.todo_id or "the objective"
    if outcome.verdict == "approve":
        entry.approved = True
    elif outcome.verdict == "reject":
        draft = goal.draft(subject)
        draft.refusals += 1
        if draft.refusals < spec.rounds:
            _send_back(
                change, entry, "the reviewer refused it", outcome.summary, entry.outcome.score
            )
            return
        draft.refusals = 0
        draft.failure = Remark("the reviewer refused it", head(outcome.summary, CHECK_OUTPUT_CHARS))
        author, reviewer = (head(o.summary, SIDE_CHARS) for o in (entry.outcome, outcome))
        text = (
            f"The reviewer refused the work on {name} in round {spec.rounds}, the last. Take it "
            f"all the same?\n\nThe author says: {author or 'nothing'}"
            f"\n\nThe reviewer says: {reviewer or 'nothing'}"
        )
        gates.raise_gate(change, GateCause.REVIEW, text, subject)
    elif is_counted(outcome):
        entry.failed_reviews += 1
        if entry.failed_reviews >= REVIEW_TRIES:
            text = f"The review of {name} gave no verdict {REVIEW_TRIES} times. Try again?"
            gates.raise_gate(change, GateCause.STALL, f"{text} Last: {outcome.summary}", subject)


def _after_merge(
    change: Change, entry: Entry, result: MergeResult, limits: StallLimits, known: Collection[str]
) -> None:
    goal, turn = change.goal, entry.turn
    goal.state.queue.remove(entry)
    outcome = follow_up.unless_edited(goal, turn, replace(entry.outcome, score=result.score))
    commit = None if result.commit == NO_COMMIT else result.commit
    change.record(
        "writeback" if entry.error else "merged",
        turn_key=turn.key,
        todo_id=turn.todo_id,
        result_kind=outcome.kind,
        summary=outcome.summary,
        commit=commit,
    )
    if commit is not None:
        goal.state.last_published = Published(commit, turn.key)
    if outcome.sealed is None:
        follow_up.note_held_edits(goal, turn, "")
    follow_up.after_result(change, turn, outcome, limits, known)


def _send_back(change: Change, entry: Entry, why: str, detail: str, score: float | None) -> None:
    """Give the work back to its todo, with its edits. That is no step towards a stall."""
    goal, turn, sealed = change.goal, entry.turn, entry.outcome.sealed
    change.record("sent_back", turn_key=turn.key, todo_id=turn.todo_id, summary=why, detail=detail)
    if not goal.still_needs(turn):  # It is marked done.
        goal.state.drafts.pop(turn.subject, None)
        board.abandon_work(change, turn.subject)
        return
    goal.state.queue.remove(entry)
    if score is not None:
        metric.note_score(goal, turn.key, score, entry.outcome.summary, kept=False)
    draft = goal.draft(turn.subject)
    draft.held = sealed.commit if sealed else entry.outcome.held or ""
    about = f"The work of turn {turn.key} passed its checks, but was sent back: {why}"
    about += ". Its edits are in the folder" * bool(draft.held)
    draft.failure = Remark(about, head(detail, CHECK_OUTPUT_CHARS))


def _after_request(change: Change, request: MergeRequest, result: MergeResult) -> None:
    goal, state, branch = change.goal, change.goal.state, change.goal.branch()
    state.requests.remove(request)
    if state.phase in (Phase.CLOSE_GAP, Phase.LAND, Phase.DELIVERED):
        gates.try_accept_again(change, FROM_LOOPX)
        state.phase = Phase.ACCEPT
    if request.kind is RequestKind.SYNC:
        branch.syncs, branch.note = branch.syncs + 1, ""
        if result.commit:
            branch.synced = request.commit
        else:
            branch.tried = request.commit
    facts = {"turn_key": request.turn_key, "detail": result.detail}
    if result.commit:
        if state.metric is not None and result.score is not None:
            state.metric.best = result.score
        kind = "reverted" if request.kind is RequestKind.REVERT else "synced"
        change.record(kind, summary=f"took in {request.what}", commit=result.commit, **facts)
    elif not result.is_at_fault:
        branch.note = (
            f"The branch goes on without {request.what}, which fail the checks by themselves: "
            f"{result.summary}. It tries again when the base next moves"
        )
        change.record("sync_skipped", summary=branch.note, **facts)
    else:
        summary = f"could not take in {request.what}: {result.summary}"
        change.record("sent_back", summary=summary, **facts)
        if goal.state.status is not GoalStatus.CANCELLED:
            _hand_to_a_host(change, request, Remark(f"LoopX {summary}", result.detail))


def _hand_to_a_host(change: Change, request: MergeRequest, failure: Remark) -> None:
    goal, is_revert = change.goal, request.kind is RequestKind.REVERT
    if is_revert:
        text = (
            f"Undo the changes of commit {request.commit[:12]}, which a person rejected\n\n"
            "Keep what later commits did, and see that the checks pass."
        )
    else:
        text = (
            f"Merge {request.what}\n\nThe merge of {request.commit[:12]} has been started in the "
            "folder. Resolve any conflict so that both sides' work is kept, and see that the "
            "checks pass."
        )
    todo = TodoSpec(f"{request.kind}{MADE_BY_LOOPX}{change.next_serial()}", text, priority=0)
    board.add_work(change, todo, FROM_LOOPX, before=next(iter(goal.work), None))
    draft = goal.draft(todo.id)
    draft.failure, draft.merging = failure, "" if is_revert else request.commit
    if redo := goal.find_work(request.todo_id):
        redo.waits_for += (todo.id,)


def _retry_later(change: Change, entry: Entry, error: str) -> None:
    entry.error, entry.failures = one_line(error, 400), entry.failures + 1
    entry.retry_at = change.now + doubling(SECOND, entry.failures)
    if entry.failures >= WRITEBACK_TRIES:
        text = f"Validated work could not reach the branch. Try again? {entry.error}"
        gates.raise_gate(change, GateCause.WRITEBACK, text, entry.turn.subject)
