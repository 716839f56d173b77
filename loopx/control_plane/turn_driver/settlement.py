"""Settling: the transition that charges a turn, writes its receipt and ends its lease."""

from collections.abc import Collection

from msgspec.structs import replace

from loopx.control_plane.goals import ending, metric
from loopx.control_plane.goals.marks import mark_unhealthy
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.turn_driver import follow_up, merge_queue
from loopx.control_plane.turn_driver.claim import leased_turn, terms_of
from loopx.model.action import Action
from loopx.model.budget import Spend, Usage
from loopx.model.change import Change
from loopx.model.goal import MetricState, Phase
from loopx.model.host import HostStatus, Obstacle
from loopx.model.limits import SUMMARY_CHARS
from loopx.model.text import head
from loopx.model.turn import Chore, Outcome, RequestKind, Turn
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import SECOND, Millis, usd
from loopx.model.workspace import Published


def settle(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str] = ()
) -> None:
    """End a turn or chore. `known` has the ids of proposed todos that the goal has had before."""
    goal, state = change.goal, change.goal.state
    turn = replace(leased_turn(goal, turn.key), verdict=None)
    state.turn, state.beside = None, [each for each in state.beside if each.key != turn.key]
    earlier_mark, obstacle = state.health, outcome.obstacle
    if not turn.beside or (earlier_mark and earlier_mark.recheck_at <= change.now):
        state.health = None
    if outcome.reached_host or outcome.denials:
        goal.journal.denials = outcome.denials
    if turn.chore is not Chore.LAND:
        _note_base(change, outcome)
    match turn.chore:
        case None:
            _settle_turn(change, turn, outcome, limits, known)
        case Chore.MERGE:
            merge_queue.after_merging(change, turn, outcome, limits, known)
        case Chore.ACCEPT:
            follow_up.after_acceptance(change, turn, outcome)
        case Chore.BASELINE:
            _note_baseline(change, turn, outcome)
        case Chore.LAND:
            obstacle = _after_landing(change, turn, outcome) or obstacle
    if obstacle is not None:
        mark_unhealthy(change, obstacle, earlier_mark)


def settle_lost(
    change: Change, turn: Turn, usage: Usage, started: bool, last_seen: Millis, limits: StallLimits
) -> None:
    """Settle for a worker whose lease ran out, with the last usage that it recorded."""
    goal, lost = change.goal, f"the worker {turn.worker} was lost"
    if turn.verdict is not None:
        outcome = replace(turn.verdict, writeback_error=lost)
    else:
        outcome = Outcome(Kind.HOST_FAILURE, lost, lost, usage=usage, reached_host=started)
    settle(change, turn, outcome, limits)
    # The lease has been wait enough: count any delay from when the worker was last seen.
    state, waited = goal.state, change.now - last_seen
    if entry := goal.find_entry(turn.key):
        entry.retry_at -= waited
    elif turn.beside and (draft := state.drafts.get(turn.subject)) and draft.wait:
        draft.wait = replace(draft.wait, until=draft.wait.until - waited)
    elif state.backoff is not None and turn.chore is None:
        state.backoff = replace(state.backoff, until=state.backoff.until - waited)


def note_landed(change: Change, commit: str, summary: str, **facts: object) -> None:
    branch = change.goal.branch()
    branch.landed, branch.unlanded = commit, ""
    change.record("landed", summary=summary, commit=commit, **facts)


def _settle_turn(
    change: Change, turn: Turn, outcome: Outcome, limits: StallLimits, known: Collection[str]
) -> None:
    goal = change.goal
    if not turn.reviews:
        outcome = follow_up.unless_edited(goal, turn, outcome)
    if not _is_refunded(outcome):
        is_reply = turn.action is Action.REPLY
        change.charged = budget.charge(goal, outcome.usage, change.now, is_reply=is_reply)
        if not is_reply:
            goal.state.announced, goal.state.least_allowance = None, outcome.needed
    if outcome.reached_host:
        _write_receipt(change, turn, outcome)
    elif outcome.obstacle is None and not outcome.is_behind:
        change.record("turn_abandoned", turn_key=turn.key, summary=outcome.summary)
    follow_up.after_host(change, turn, outcome)
    if outcome.is_behind:
        return
    if turn.reviews:
        merge_queue.after_review(change, turn, outcome)
    elif outcome.writeback_error or (outcome.sealed and not outcome.published):
        merge_queue.enqueue(change, turn, outcome)
    else:
        if outcome.sealed is not None:
            goal.state.last_published = Published(outcome.sealed.commit, turn.key)
        follow_up.after_result(change, turn, outcome, limits, known)


def _is_refunded(outcome: Outcome) -> bool:
    limited = outcome.result is not None and outcome.result.status is HostStatus.LIMITED
    unserved = limited or (outcome.obstacle is not None and outcome.kind is Kind.HOST_FAILURE)
    return not outcome.reached_host or (unserved and outcome.usage == Usage())


def _note_base(change: Change, outcome: Outcome) -> None:
    if (branch := change.goal.state.branch) is None:
        return
    if outcome.is_behind:
        merge_queue.request_merge(change, outcome.base, outcome.summary, RequestKind.SYNC)
    elif outcome.base:
        branch.synced, branch.note = outcome.base, ""
    if outcome.reached_host or outcome.accepted is not None:
        branch.syncs = 0


def _note_baseline(change: Change, chore: Turn, outcome: Outcome) -> None:
    goal = change.goal
    if outcome.score is not None and chore.terms == terms_of(goal, None):
        goal.state.metric = MetricState(outcome.score, outcome.score)
        summary = f"the metric starts at {metric.shown(outcome.score)}"
        change.record("baseline", summary=summary, score=outcome.score, detail=outcome.detail)


def _after_landing(change: Change, chore: Turn, outcome: Outcome) -> Obstacle | None:
    """Complete a goal that landed, or send it back to the queue, once for each base commit."""
    goal = change.goal
    if outcome.accepted:
        note_landed(change, outcome.tip, outcome.summary)
    if outcome.accepted is None or not follow_up.is_still_wanted(goal, chore):
        return None
    branch = goal.branch()
    if outcome.accepted:
        ending.complete(change, outcome.detail or goal.journal.evidence)
    elif outcome.base in (branch.tried, branch.unlanded):
        fix = "Mend the base, or add a todo that mends the branch"
        return Obstacle(f"the work cannot land: {outcome.summary}", fix)
    else:
        branch.unlanded, goal.state.phase = outcome.base, Phase.ACCEPT
        change.record("land_failed", summary=outcome.summary, detail=outcome.detail)
        merge_queue.request_merge(change, outcome.base, "the base's new commits", RequestKind.SYNC)
    return None


def _write_receipt(change: Change, turn: Turn, outcome: Outcome) -> None:
    goal, kind, charged, sealed = change.goal, outcome.result_kind, change.charged, outcome.sealed
    tally, duration = goal.tally, change.now - turn.started_at
    tally.results[kind] = tally.results.get(kind, 0) + 1
    tally.turn_time += duration
    tally.host_time += outcome.host_time
    tally.check_time += outcome.check_time
    if turn.beside:
        goal.state.last_number = max(goal.state.last_number, int(turn.key.partition("-")[0]))
    change.counters |= {f"turns:{kind}": 1, "tokens": charged.tokens, "micros": charged.micros}
    change.record(
        "turn",
        turn_key=turn.key,
        todo_id=turn.todo_id,
        action=turn.action,
        result_kind=kind,
        summary=head(outcome.summary, SUMMARY_CHARS),
        detail=outcome.writeback_error or outcome.detail,
        charged=charged != Spend(),
        usage={"tokens": outcome.usage.tokens, "usd": usd(outcome.usage.micros)},
        unchecked=outcome.unchecked,
        host=turn.host,
        host_version=outcome.host_version,
        worker=turn.worker,
        seconds=duration / SECOND,
        commit=sealed and sealed.commit,
        diff=sealed.diff if sealed else "",
        set_aside=outcome.set_aside,
        changed=outcome.changed,
        changed_files=_changed_files(outcome),
        **_optional_facts(turn, outcome),
    )


def _changed_files(outcome: Outcome) -> tuple[str, ...] | None:
    """The paths in the turn's commit. None if it changed files that are in no commit."""
    if outcome.sealed is not None:
        return outcome.sealed.files
    return None if outcome.changed else ()


def _optional_facts(turn: Turn, outcome: Outcome) -> dict[str, object]:
    shown = ("name", "command", "passed", "output")
    facts = {
        "published": outcome.published if outcome.sealed else None,
        "checks": [{key: getattr(check, key) for key in shown} for check in outcome.checks] or None,
        "score": outcome.score,
        "verdict": outcome.verdict if turn.reviews else None,
        "reviewed": turn.reviews or None,
        "stopped": outcome.stopped,
        "denials": outcome.denials or None,
    }
    return {name: value for name, value in facts.items() if value is not None}
