"""Tests a host's claim of "done" or "progress". The host's word alone counts for nothing."""

from typing import NoReturn

from loopx.control_plane.goals import metric
from loopx.control_plane.turn_driver import checks
from loopx.control_plane.turn_driver.chores import prove_in_checkout
from loopx.control_plane.turn_driver.execution import Execution
from loopx.control_plane.turn_driver.transaction import _result_kind
from loopx.model.host import HostResult, HostStatus
from loopx.model.text import listed, one_line
from loopx.model.turn import Check
from loopx.model.turn import LoopXTurnResultKind as Kind

_NO_PROGRESS = "the host reported progress, but changed nothing and added no todo"


def validate(run: Execution, result: HostResult) -> None:
    """Run the checks, and end the turn if its work does not count."""
    edits, spec = run.edits, run.spec
    if edits.protected:
        _refuse(
            run, f"protected files were changed, and have been restored: {listed(edits.protected)}"
        )
    if edits.unresolved:
        _refuse(run, f"a merge was left with conflict markers in: {listed(edits.unresolved)}")
    if edits.needs_setup and spec.setup is not None:  # The host removed what it had made.
        if not (setup := run.ports.check("setup", spec.setup, run.workspace)).passed:
            _refuse_for(run, setup)
        run.workspace.finish_setup()
    done, has_edits = result.status is HostStatus.DONE, edits.changed or run.carries_edits
    named = [
        (checks.VALIDATE, spec.validate),
        (checks.TODO_VALIDATE, run.todo.validate if run.todo and done else None),
        (checks.METRIC, spec.metric.command if spec.metric and has_edits else None),
    ]
    results = checks.run_checks(run.ports, named, run.workspace)
    score = checks.score_of(results)
    run.note(checks=tuple(results), score=score, detail=checks.transcript_of(results))
    if failed := checks.failure_in(results):
        _refuse_for(run, failed)
    draft = run.goal.state.drafts.get(run.turn.subject)
    is_merge = draft is not None and bool(draft.merging)  # The base's score is no turn's doing.
    if score is not None and not is_merge and (objection := metric.objection(run.goal, score)):
        _refuse(run, objection, run.outcome.detail)
    run.note(kind=_result_kind(result.status, checks_passed=True), unchecked=not results)
    moved = edits.changed or bool(result.todos)
    if run.turn.todo_id is None:
        _validate_objective(run, result, moved)
    elif not (done or moved):
        _refuse(run, _NO_PROGRESS)


def _validate_objective(run: Execution, result: HostResult, moved: bool) -> None:
    """Judge a turn with no todo. `accept` is its proof, once it has no more work to propose."""
    done, spec = result.status is HostStatus.DONE, run.spec
    if spec.metric is not None and not (moved or run.carries_edits):
        _refuse(run, "the host changed nothing, so the metric cannot have improved")
    if result.todos or (moved and not done) or spec.metric is not None:
        run.note(kind=Kind.VALIDATED_PROGRESS)
    elif spec.accept is not None:
        _try_accept(run, moved)
    elif not done:
        _refuse(run, _NO_PROGRESS)


def _try_accept(run: Execution, moved: bool) -> None:
    """Run `accept`: on the tip if nothing changed, or a host could claim what a clone lacks."""
    if run.opening.tip and run.goal.accepts_in_checkout and not (moved or run.carries_edits):
        check, detail = prove_in_checkout(run)
    else:
        (check,) = checks.run_checks(run.ports, [(checks.ACCEPT, run.spec.accept)], run.workspace)
        detail = check.transcript
    run.note(accepted=check.passed, checks=(*run.outcome.checks, check), detail=detail)
    if check.passed:
        run.note(unchecked=False)
    elif moved and not check.missing:
        run.note(kind=Kind.VALIDATED_PROGRESS)
    else:
        _refuse_for(run, check, detail)


def _refuse_for(run: Execution, check: Check, detail: str = "") -> NoReturn:
    if check.missing is not None:
        run.obstruct(check.missing, kind=Kind.VALIDATION_FAILED, accepted=None, unchecked=False)
    _refuse(run, check.failure, detail or check.transcript)


def _refuse(run: Execution, why: str, detail: str = "") -> NoReturn:
    run.end(
        kind=Kind.VALIDATION_FAILED,
        summary=one_line(why, 300),
        detail=detail or why,
        unchecked=False,
    )
