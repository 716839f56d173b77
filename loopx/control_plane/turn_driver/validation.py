"""Tests a host's claim of "done" or "progress". The host's word alone counts for nothing."""

from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.turn_driver.transaction import _result_kind
from loopx.model.goal import Goal
from loopx.model.host import HostResult, HostStatus
from loopx.model.limits import CHECK_OUTPUT_CHARS
from loopx.model.spec import Command
from loopx.model.text import one_line, tail
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome, Turn
from loopx.model.workspace import Edits, Opening, Workspace


class Stopped(Exception):
    """A check was cut short from outside, so it proves nothing either way."""


class Check(Struct, frozen=True):
    passed: bool
    transcript: str
    """The command, the end of its output, and how it ended."""
    last_line: str = ""


class Checks(Protocol):
    @property
    def workspace(self) -> Workspace: ...

    def check(self, name: str, command: Command) -> Check:
        """Raises Stopped."""


def validate(
    goal: Goal,
    turn: Turn,
    todo_validate: Command | None,
    outcome: Outcome,
    edits: Edits,
    checks: Checks,
) -> Outcome:
    result = outcome.result
    assert result is not None
    if edits.protected:
        paths = ", ".join(edits.protected[:20])
        return _refused(outcome, f"protected files were changed, and have been restored: {paths}")
    done = result.status is HostStatus.DONE
    validators = [("the goal's validate", goal.spec.validate)]
    if done:
        validators.append(("the todo's validate", todo_validate))
    transcripts = []
    for name, command in validators:
        if command is not None:
            check = checks.check(name, command)
            if not check.passed:
                return _refused(outcome, f"{name} failed: {check.last_line}", check.transcript)
            transcripts.append(check.transcript)
    outcome = replace(
        outcome,
        kind=_result_kind(result.status, checks_passed=True),
        detail=tail("\n\n".join(transcripts), CHECK_OUTPUT_CHARS),
        unchecked=not transcripts,
    )
    moved = edits.changed or bool(result.todos)
    if turn.todo_id is None:
        return _validate_objective(goal, result, outcome, moved, checks)
    if done or moved:
        return outcome
    return _refused(outcome, "the host reported progress, but changed nothing and added no todo")


def prove(goal: Goal, opening: Opening, checks: Checks) -> Check:
    """`accept`, but first `validate` if the workspace may hold edits that have not passed it."""
    assert goal.spec.accept is not None
    unproved = goal.journal.failure or goal.journal.unfinished or goal.state.spent_on_replies.turns
    if opening.keeps_every_edit and unproved and goal.spec.validate is not None:
        check = checks.check("the goal's validate", goal.spec.validate)
        if not check.passed:
            return check
    return checks.check("accept", goal.spec.accept)


def _validate_objective(
    goal: Goal, result: HostResult, outcome: Outcome, moved: bool, checks: Checks
) -> Outcome:
    """A turn with no todo has `accept` as its proof, once it has no more work to propose."""
    progress = replace(outcome, kind=Kind.VALIDATED_PROGRESS)
    done = result.status is HostStatus.DONE
    if result.todos or (moved and not done):
        return progress
    if goal.spec.accept is None:
        nothing = "the host reported progress, but changed nothing and added no todo"
        return outcome if done else _refused(outcome, nothing)
    if goal.spec.validate is not None:
        checks.workspace.drop_later_edits()
    check = checks.check("accept", goal.spec.accept)
    if check.passed:
        return replace(outcome, accepted=True, unchecked=False, detail=check.transcript)
    if moved:
        return replace(progress, accepted=False, detail=check.transcript)
    refused = _refused(outcome, f"accept failed: {check.last_line}", check.transcript)
    return replace(refused, accepted=False)


def _refused(outcome: Outcome, why: str, transcript: str = "") -> Outcome:
    summary = one_line(why, 300)
    return replace(outcome, kind=Kind.VALIDATION_FAILED, summary=summary, detail=transcript or why)
