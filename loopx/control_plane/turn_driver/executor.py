"""One turn, from its decision to its settlement."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.turn_driver import checks, chores, merging
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute as Route
from loopx.control_plane.turn_driver.execution import Execution, Ports
from loopx.control_plane.turn_driver.transaction import _result_kind
from loopx.control_plane.turn_driver.validation import validate
from loopx.errors import ContractError, LeaseLost, WorkspaceError
from loopx.model.action import Action
from loopx.model.host import HostResult, HostStatus
from loopx.model.pull_request import inert
from loopx.model.spec import MADE_BY_LOOPX
from loopx.model.text import one_line
from loopx.model.turn import Chore
from loopx.model.turn import LoopXTurnResultKind as Kind

_CHORES: dict[Chore, Callable[[Execution], None]] = {
    Chore.MERGE: merging.merge_queued,
    Chore.BASELINE: chores.measure_baseline,
    Chore.ACCEPT: chores.accept,
    Chore.LAND: chores.land,
}


def execute_turn(
    decision: Decision, claim: Callable[[Decision], AbstractContextManager[Ports]]
) -> str:
    """Do what the decision allows, under a lease. Returns the name of the result."""
    with claim(decision) as ports:
        run = Execution(ports)
        with run.until_it_ends():
            match decision.route:
                case Route.READY_FOR_HOST | Route.REPAIR_REQUIRED | Route.REPLAN_REQUIRED:
                    prepare(run)
                    result = run_host(run)
                    validate(run, result)
                    commit(run)
                    publish(run)
                case Route.WAIT if decision.chore is not None:
                    _CHORES[decision.chore](run)
                case route:
                    raise ContractError(f"the route {route} starts nothing")
        return ports.settle(run.outcome)


def prepare(run: Execution) -> None:
    """Open and set up the workspace, and find for free what would waste the turn."""
    _open_for_host(run)
    if not run.turn.only_reads:
        chores.follow_base(run)
    run.set_up()
    if run.turn.only_reads:
        return
    if (obstacle := run.ports.inspect()) is not None:
        run.obstruct(obstacle)
    commands = {
        checks.VALIDATE: run.spec.validate,
        checks.TODO_VALIDATE: run.todo and run.todo.validate,
        checks.METRIC: run.spec.metric and run.spec.metric.command,
        checks.ACCEPT: run.spec.accept,
    }
    if suspect := commands.get(run.goal.state.suspect):
        (check,) = checks.run_checks(run.ports, [(run.goal.state.suspect, suspect)], run.workspace)
        if check.missing is not None:
            run.obstruct(check.missing)


def run_host(run: Execution) -> HostResult:
    """Run the host. Returns its result if that is a claim of progress, and else ends the turn."""
    entry = run.goal.find_entry(run.turn.reviews)
    patch = run.branch.patch(entry.outcome.sealed.commit) if entry and entry.outcome.sealed else ""
    if not run.ports.start():
        raise checks.Stopped
    report = run.ports.run_host(run.opening, patch)
    result = report.result
    run.note(
        reached_host=True,
        summary=result.summary if result else "",
        result=result,
        usage=report.usage,
        obstacle=report.trouble,
        host_version=report.version,
        conversation=report.conversation,
    )
    run.edits = run.workspace.review()
    run.note(changed=run.edits.changed and not run.turn.only_reads)
    if report.trouble is not None:
        run.obstruct(report.trouble)
    if report.stopped:
        raise checks.Stopped
    if result is None:
        run.end(summary=one_line(report.failure, 300), detail=report.failure)
    said = result.summary or result.question
    if run.turn.only_reads and result.status not in (HostStatus.WAIT, HostStatus.LIMITED):
        _end_reading(run, result, said)
    if result.status not in (HostStatus.DONE, HostStatus.PROGRESS):
        run.end(kind=_result_kind(result.status), summary=said)
    return result


def commit(run: Execution) -> None:
    """Put the validated edits in a commit. If git fails, the merge queue tries again."""
    outcome = run.outcome
    passed = ", ".join(check.name for check in outcome.checks if check.passed)
    message = f"{_subject(run)}\n\n{outcome.summary}".strip()
    try:
        if outcome.accepted and run.opening.tip and run.branch.tip() != run.opening.tip:
            run.note(accepted=None)  # It passed on other files than the branch will have.
        sealed = run.workspace.seal(
            inert(message) if run.spec.land == "pr" else message,
            {"LoopX-Checks": "unchecked" if outcome.unchecked else passed},
        )
    except (WorkspaceError, LeaseLost) as error:
        run.end(writeback_error=str(error))
    draft = run.goal.own_draft(run.turn.subject)
    if (
        draft
        and draft.merging
        and not run.branch.contains(sealed.commit if sealed else run.opening.tip, draft.merging)
    ):
        if sealed is not None:
            run.branch.release(sealed.commit)
        run.end(kind=Kind.VALIDATION_FAILED, summary="the merge that this todo asks for was undone")
    run.note(
        sealed=sealed, held="", changed=bool(sealed) or (outcome.changed and not run.opening.tip)
    )


def publish(run: Execution) -> None:
    """Move the branch if it is where the turn found it. Otherwise the merge queue takes over.

    Git and Redis cannot commit together, so the ledger hears of the commit first.
    """
    if (sealed := run.outcome.sealed) is None or run.turn.beside:
        return
    try:
        if run.ports.record_verdict(run.outcome) and run.branch.publish(
            sealed.commit, sealed.parent
        ):
            run.note(published=True)
            with suppress(WorkspaceError, LeaseLost):
                run.branch.release(sealed.commit)
    except (WorkspaceError, LeaseLost) as error:
        run.note(writeback_error=str(error))


def _open_for_host(run: Execution) -> None:
    goal, turn = run.goal, run.turn
    if (entry := goal.find_entry(turn.reviews)) and entry.outcome.sealed:
        run.open(at=entry.outcome.sealed.commit)
    elif turn.action is Action.REPLY or (draft := goal.own_draft(turn.subject)) is None:
        run.open(goal.state.held)
        run.carries_edits = bool(goal.state.held)
    else:
        run.open(draft.held, merging="" if draft.held else draft.merging, rework=True)
        run.carries_edits = bool(draft.held or draft.merging)


def _end_reading(run: Execution, result: HostResult, said: str) -> None:
    if run.turn.action is Action.REPLY:
        run.end(kind=Kind.VALIDATED_PROGRESS, summary=said, unchecked=True)
    if result.verdict is None:
        run.end(summary="the reviewer gave no verdict", detail=said)
    approves = result.verdict == "approve"
    run.end(kind=Kind.VALIDATED_PROGRESS if approves else Kind.VALIDATION_FAILED, summary=said)


def _subject(run: Execution) -> str:
    """Name what the turn did: its todo, if that is a person's and is done, or its summary."""
    todo, outcome = run.todo, run.outcome
    task = one_line((todo.text if todo else run.spec.objective).strip().partition("\n")[0], 72)
    if todo and MADE_BY_LOOPX not in todo.id and outcome.kind is Kind.VALIDATED_COMPLETION:
        return task
    said = outcome.result.summary.strip().partition("\n")[0] if outcome.result else ""
    return one_line(said, 72) or f"{one_line(task, 60)} (turn {run.turn.key.partition('-')[0]})"
