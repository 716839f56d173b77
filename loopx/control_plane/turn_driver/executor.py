"""One claimed turn, from opening its workspace to an outcome that is ready to settle."""

from contextlib import suppress
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.turn_driver.driver import LoopXTurnRoute
from loopx.control_plane.turn_driver.transaction import _result_kind
from loopx.control_plane.turn_driver.validation import Checks, Stopped, prove, validate
from loopx.errors import LeaseLost, WorkspaceError
from loopx.model.action import Action
from loopx.model.goal import Goal
from loopx.model.host import HostReport, HostStatus, Obstacle
from loopx.model.process import StopReason
from loopx.model.spec import Command
from loopx.model.text import command_line, one_line
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome, Turn, Writeback
from loopx.model.workspace import Edits, Opening, Workspace

_HOST_ROUTES = (
    LoopXTurnRoute.READY_FOR_HOST,
    LoopXTurnRoute.REPAIR_REQUIRED,
    LoopXTurnRoute.REPLAN_REQUIRED,
)
_STOPS = {
    StopReason.OVER_ALLOWANCE: "stopped: the host went past its allowance",
    StopReason.CANCELLED: "stopped: the goal was cancelled",
    StopReason.SHUTDOWN: "stopped: the worker shut down",
    StopReason.LEASE_LOST: "stopped: the worker could not renew its lease",
}


class Claim(Struct, frozen=True):
    """A turn, with the goal as it was when the turn was claimed."""

    goal: Goal
    turn: Turn
    route: LoopXTurnRoute
    todo_text: str = ""
    todo_validate: Command | None = None


class Ports(Checks, Protocol):
    """The effects that a turn has."""

    @property
    def stop_reason(self) -> StopReason | None: ...

    def inspect(self) -> Obstacle | None:
        """Find what would make this turn's checks meaningless, before a host is paid for."""

    def start(self) -> bool:
        """Make the start known to the ledger. False if the turn must not start after all."""

    def run_host(self, opening: Opening) -> HostReport:
        """The host is told what became of earlier turns' edits."""

    def record_verdict(self, outcome: Outcome) -> None: ...


def execute_turn(claim: Claim, ports: Ports) -> Outcome:
    assert claim.route in _HOST_ROUTES, claim.route
    prepared = _prepare(claim, ports, claim.goal.state.held)
    if isinstance(prepared, Outcome):
        return prepared
    if not ports.start():
        _close_quietly(ports.workspace)
        return _stopped(Outcome(Kind.HOST_FAILURE, reached_host=False), ports.stop_reason)
    report = ports.run_host(prepared)
    outcome = Outcome(
        Kind.HOST_FAILURE,
        summary=report.result.summary if report.result else "",
        result=report.result,
        usage=report.usage,
        obstacle=report.trouble,
        set_aside=prepared.set_aside,
        host_version=report.version,
        conversation=report.conversation,
    )
    try:
        edits = ports.workspace.review()
        outcome = _judge(claim, report, outcome, edits, ports)
        return _keep_edits(claim, _with_losses(claim, outcome, prepared, edits), ports)
    except Stopped:
        return _hold_quietly(_stopped(outcome, ports.stop_reason), ports.workspace)
    except LeaseLost:
        return _stopped(outcome, StopReason.LEASE_LOST)
    except WorkspaceError as error:
        return _failed(outcome, f"the workspace could not be read or saved: {error}")


def execute_acceptance(claim: Claim, ports: Ports) -> Outcome:
    """Run `accept` on validated work alone."""
    prepared = _prepare(claim, ports, held="")
    if isinstance(prepared, Outcome):
        return prepared
    outcome = Outcome(Kind.HOST_FAILURE, reached_host=False, set_aside=prepared.set_aside)
    try:
        check = prove(claim.goal, prepared, ports)
    except Stopped:
        return _stopped(outcome, ports.stop_reason)
    finally:
        _close_quietly(ports.workspace)
    kind = _result_kind(HostStatus.DONE, checks_passed=check.passed)
    return replace(outcome, kind=kind, accepted=check.passed, detail=check.transcript)


def execute_writeback(claim: Claim, pending: Writeback, ports: Ports) -> Outcome:
    """Bring an earlier turn's validated work to the branch, with no host."""
    outcome = pending.outcome
    try:
        if outcome.sealed is None and outcome.held:
            if why := _open(claim, ports, outcome.held).held_missing:
                _close_quietly(ports.workspace)
                raise WorkspaceError(f"The validated edits cannot be committed: {why}.")
            ports.workspace.review()
    except (WorkspaceError, LeaseLost) as error:
        return replace(outcome, writeback_error=str(error))
    return _write_back(claim, outcome, ports)


def _prepare(claim: Claim, ports: Ports, held: str) -> Opening | Outcome:
    """Open and set up the workspace. An outcome says why the turn is over."""
    unstarted = Outcome(Kind.HOST_FAILURE, reached_host=False)
    setup = claim.goal.spec.setup
    try:
        opening = _open(claim, ports, held)
        if opening.needs_setup:
            if setup is not None and not (check := ports.check("setup", setup)).passed:
                _close_quietly(ports.workspace)
                problem = f"setup failed: {command_line(setup)}: {one_line(check.last_line)}"
                obstacle = Obstacle(problem, f"See all of it with `loopx logs {claim.goal.id}`")
                return _obstructed(replace(unstarted, detail=check.transcript), obstacle)
            ports.workspace.finish_setup()
        if (found := ports.inspect()) is not None:
            ports.workspace.close()
            return _obstructed(unstarted, found)
    except Stopped:
        _close_quietly(ports.workspace)
        return _stopped(unstarted, ports.stop_reason)
    except LeaseLost:
        return _stopped(unstarted, StopReason.LEASE_LOST)
    except WorkspaceError as error:
        return _obstructed(unstarted, Obstacle(one_line(str(error), 400), "Then try again"))
    return opening


def _open(claim: Claim, ports: Ports, held: str) -> Opening:
    state = claim.goal.state
    unstarted = state.spent == state.spent_on_replies
    return ports.workspace.open(held, unstarted=unstarted, last=state.last_published)


def _judge(
    claim: Claim, report: HostReport, outcome: Outcome, edits: Edits, ports: Ports
) -> Outcome:
    if report.trouble is not None:
        return _obstructed(outcome, report.trouble)
    if report.stopped:
        return _stopped(outcome, ports.stop_reason)
    if report.result is None:
        return _failed(outcome, report.failure)
    status = report.result.status
    if claim.turn.action is Action.REPLY and status not in (HostStatus.WAIT, HostStatus.LIMITED):
        reply = report.result.summary or report.result.question
        return replace(outcome, kind=Kind.VALIDATED_PROGRESS, summary=reply, unchecked=True)
    if status not in (HostStatus.DONE, HostStatus.PROGRESS):
        summary = outcome.summary or report.result.question
        return replace(outcome, kind=_result_kind(status), summary=summary)
    return validate(claim.goal, claim.turn, claim.todo_validate, outcome, edits, ports)


def _with_losses(claim: Claim, outcome: Outcome, opening: Opening, edits: Edits) -> Outcome:
    """Paid edits that are no longer in the workspace are named in the turn's summary."""
    if claim.turn.action is Action.REPLY:
        return outcome
    notes = []
    if opening.held_missing:
        notes.append(f"(started without an earlier turn's edits: {opening.held_missing})")
    if edits.protected and outcome.kind is not Kind.VALIDATION_FAILED:
        notes.append(
            f"(protected files were restored: {one_line(', '.join(edits.protected), 200)})"
        )
    return (
        replace(outcome, summary=" ".join([outcome.summary, *notes]).strip()) if notes else outcome
    )


def _keep_edits(claim: Claim, outcome: Outcome, ports: Ports) -> Outcome:
    """Validated edits go to the branch, refused ones aside, and the rest wait for a later turn."""
    if outcome.is_refused or claim.turn.action is Action.REPLY:
        return replace(outcome, set_aside=ports.workspace.set_aside() or outcome.set_aside)
    if outcome.kind.is_validated:
        if outcome.accepted and ports.workspace.has_fallen_behind():
            outcome = replace(outcome, accepted=None)
        return _write_back(claim, outcome, ports)
    return replace(outcome, held=ports.workspace.hold())


def _write_back(claim: Claim, outcome: Outcome, ports: Ports) -> Outcome:
    """Git and Redis cannot commit together, so the ledger hears of the commit first."""
    try:
        if outcome.sealed is None:
            outcome = replace(outcome, sealed=ports.workspace.seal(_message(claim, outcome)))
        if outcome.sealed is not None:
            ports.record_verdict(outcome)
            if not ports.workspace.publish(outcome.sealed) and outcome.accepted:
                outcome = replace(outcome, accepted=None)  # It passed on other files than these.
    except (WorkspaceError, LeaseLost) as error:
        failed = replace(outcome, writeback_error=str(error))
        return failed if failed.sealed else _hold_quietly(failed, ports.workspace)
    return replace(outcome, held="")


def _message(claim: Claim, outcome: Outcome) -> str:
    subject = one_line(claim.todo_text or claim.goal.spec.objective, 72)
    return f"{subject}\n\n{outcome.summary}".strip()


def _hold_quietly(outcome: Outcome, workspace: Workspace) -> Outcome:
    """If even this fails, the next turn finds the edits and sets them aside."""
    with suppress(WorkspaceError, LeaseLost):
        return replace(outcome, held=workspace.hold())
    return outcome


def _close_quietly(workspace: Workspace) -> None:
    with suppress(WorkspaceError, LeaseLost):
        workspace.close()


def _stopped(outcome: Outcome, reason: StopReason | None) -> Outcome:
    reason = reason or StopReason.LEASE_LOST
    kind = Kind.QUOTA_SPEND_FAILED if reason is StopReason.OVER_ALLOWANCE else Kind.HOST_FAILURE
    return replace(outcome, kind=kind, stopped=reason, summary=_STOPS[reason])


def _failed(outcome: Outcome, failure: str) -> Outcome:
    return replace(outcome, kind=Kind.HOST_FAILURE, summary=one_line(failure, 300), detail=failure)


def _obstructed(outcome: Outcome, obstacle: Obstacle) -> Outcome:
    return replace(outcome, kind=Kind.HOST_FAILURE, obstacle=obstacle, summary=obstacle.problem)
