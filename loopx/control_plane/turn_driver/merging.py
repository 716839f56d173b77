"""The merge queue's chore: the branch moves only to a tree on which the checks have passed."""

from contextlib import suppress

from msgspec.structs import replace

from loopx.control_plane.goals import metric
from loopx.control_plane.turn_driver import checks, queue_state
from loopx.control_plane.turn_driver.claim import terms_of
from loopx.control_plane.turn_driver.execution import Execution
from loopx.errors import WorkspaceError
from loopx.model.text import listed
from loopx.model.turn import NO_COMMIT, Check, Entry, MergeRequest, MergeResult, RequestKind
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.workspace import Merged, Sealed


def merge_queued(run: Execution) -> None:
    """Take the first request or, if there is none, every entry that is ready."""
    if run.goal.state.requests:
        _take_request(run, run.goal.state.requests[0])
    else:
        entries = queue_state.ready_to_merge(run.goal, run.turn.started_at)
        try:
            sealed = [(entry, _sealed(run, entry)) for entry in entries]
            batch = [(entry, commit) for entry, commit in sealed if commit is not None]
            _advance(run, batch[:1] if run.spec.metric else batch)  # A score belongs to one turn.
        except WorkspaceError as error:
            run.end(writeback_error=str(error))
    run.note(kind=Kind.VALIDATED_PROGRESS)


def _advance(run: Execution, batch: list[tuple[Entry, Sealed]]) -> None:
    """Check a batch together. If that fails, halve it until the entry at fault stands alone."""
    if not batch:
        return
    tip = _tip(run)
    if not (applied := _apply(run, tip, batch)):
        return
    entries, head = [entry for entry, _, _ in applied], applied[-1][2]
    refusal, score = _check_entries(run, head, entries)
    if refusal and len(applied) > 1:
        half = len(applied) // 2
        for part in (applied[:half], applied[half:]):
            _advance(run, [(entry, sealed) for entry, sealed, _ in part])
    elif refusal:
        _report(run, refusal)
    elif run.ports.are_queued([e.turn.key for e in entries]) and run.branch.publish(head, tip):
        for entry, sealed, commit in applied:
            _report(run, MergeResult(entry.turn.key, commit, score=score), sealed)


def _apply(
    run: Execution, tip: str, batch: list[tuple[Entry, Sealed]]
) -> list[tuple[Entry, Sealed, str]]:
    """Stack the entries on the tip. Returns those that fit, each with its new commit."""
    applied: list[tuple[Entry, Sealed, str]] = []
    for entry, sealed in batch:
        if sealed.parent != tip and (found := run.branch.has_turn(tip, entry.turn.key)):
            _report(run, MergeResult(entry.turn.key, found, score=entry.outcome.score), sealed)
        elif (merged := run.branch.apply(applied[-1][2] if applied else tip, sealed)).commit:
            applied.append((entry, sealed, merged.commit))
        elif not applied:  # Otherwise it waits: what it conflicts with may yet be refused.
            _report(run, _conflict(entry.turn.key, merged, "newer commits on the branch"))
    return applied


def _check_entries(
    run: Execution, head: str, entries: list[Entry]
) -> tuple[MergeResult | None, float | None]:
    """Check the merged tree, unless it has passed already. Returns any refusal, and the score."""
    first, goal = entries[0], run.goal
    sealed, key, score = first.outcome.sealed, first.turn.key, first.outcome.score
    is_same_terms = first.turn.terms == terms_of(goal, first.turn.todo_id)
    if len(entries) == 1 and sealed and is_same_terms and _is_same_tree(run, head, sealed.commit):
        return None, score
    done = (e.turn.subject for e in entries if e.outcome.kind is Kind.VALIDATED_COMPLETION)
    todos = filter(None, map(run.ports.claim.todos.get, done))
    results = _check(run, head, [(checks.TODO_VALIDATE, todo.validate) for todo in todos])
    if failed := checks.failure_in(results):
        return MergeResult(
            key, "", f"merged with the branch, {failed.failure}", failed.transcript
        ), None
    score, draft = checks.score_of(results), goal.state.drafts.get(first.turn.subject)
    if (
        score is not None
        and not (draft and draft.merging)
        and (why := metric.objection(goal, score))
    ):
        return MergeResult(key, "", f"merged with the branch, {why}", score=score), score
    return None, score


def _take_request(run: Execution, request: MergeRequest) -> None:
    branch, tip, key = run.branch, _tip(run), request.commit
    if request.kind is RequestKind.REVERT:
        merged = branch.revert(
            tip, request.commit, f"Revert turn {request.turn_key}, which a person rejected"
        )
    else:
        merged = branch.merge(tip, request.commit, f"Merge {request.what}")
    if not merged.commit:
        return _report(run, _conflict(key, merged, "the branch"))
    results = [] if merged.commit == tip else _check(run, merged.commit, [])
    if failed := checks.failure_in(results):
        refusal = MergeResult(key, "", f"with it, {failed.failure}", failed.transcript)
        is_innocent = request.kind is RequestKind.SYNC and _has_base_broken(run, request.commit)
        _report(run, replace(refusal, is_at_fault=not is_innocent))
    elif merged.commit == tip or branch.publish(merged.commit, tip):
        _report(run, MergeResult(key, merged.commit, score=checks.score_of(results)))
    return None


def _has_base_broken(run: Execution, base: str) -> bool:
    """Whether the base fails by itself. It may always have, if the checks need the goal's work."""
    if not checks.failure_in(_check(run, base, [])):
        return False
    earlier = run.goal.state.branch and run.goal.state.branch.synced
    return not earlier or not checks.failure_in(_check(run, earlier, []))


def _check(run: Execution, commit: str, more: checks.Named) -> list[Check]:
    spec = run.spec
    named = [(checks.VALIDATE, spec.validate), *more]
    named.append((checks.METRIC, spec.metric.command if spec.metric else None))
    if not any(command for _, command in named):
        return []
    run.open(at=commit)
    run.set_up()
    results = checks.run_checks(run.ports, named, run.workspace)
    run.workspace.close()
    if (failed := checks.failure_in(results)) and failed.missing:
        run.obstruct(failed.missing)
    return results


def _sealed(run: Execution, entry: Entry) -> Sealed | None:
    """Return the commit to merge, making it now if git failed to at the end of its turn."""
    outcome = entry.outcome
    if outcome.sealed is not None:
        return outcome.sealed
    if outcome.held is None:
        _seal_in_place(run, entry)
        return None
    sealed = None
    if outcome.held:
        run.open(outcome.held)
        if why := run.opening.held_missing:
            raise WorkspaceError(f"The validated edits cannot be committed: {why}.")
        run.workspace.review()
        sealed = run.workspace.seal(_message(run, entry))
    if sealed is None:
        _report(run, MergeResult(entry.turn.key, NO_COMMIT))
    elif run.spec.review is not None:
        refusal, score = _check_entries(run, sealed.commit, [entry])
        _report(run, refusal or MergeResult(entry.turn.key, score=score, sealed=sealed))
        return None
    return sealed


def _seal_in_place(run: Execution, entry: Entry) -> None:
    """Commit edits that have no ref, and leave the merge to the next chore.

    A check would open the workspace, and the ledger must have the commit before that.
    """
    key = entry.turn.key
    if run.workspace.has_edits_of(key):
        sealed = run.workspace.seal(_message(run, entry))
        commit = "" if sealed else NO_COMMIT
        _report(run, MergeResult(key, commit, score=entry.outcome.score, sealed=sealed))
    else:
        _report(run, MergeResult(key, "", "its worker was cut off before it could commit"))


def _message(run: Execution, entry: Entry) -> str:
    todo = run.ports.claim.todos.get(entry.turn.subject)
    return todo.text if todo else entry.outcome.summary or run.spec.objective


def _tip(run: Execution) -> str:
    if (tip := run.branch.tip()) is None:
        run.open()  # Makes the branch again, or says why it cannot.
    return tip or run.opening.tip


def _is_same_tree(run: Execution, commit: str, other: str) -> bool:
    return commit == other or run.branch.tree_of(commit) == run.branch.tree_of(other)


def _conflict(key: str, merged: Merged, other: str) -> MergeResult:
    summary = f"it conflicts with {other} in {listed(merged.conflicts)}"
    return MergeResult(key, "", summary, merged.detail)


def _report(run: Execution, result: MergeResult, published: Sealed | None = None) -> None:
    run.note(merges=(*run.outcome.merges, result))
    if published is not None:
        with suppress(WorkspaceError):
            run.branch.release(published.commit)
