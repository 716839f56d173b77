"""Chores that prove a goal's branch, with no host: the baseline, `accept` and landing."""

from msgspec import Struct

from loopx.control_plane.turn_driver import checks
from loopx.control_plane.turn_driver.checks import Checks
from loopx.control_plane.turn_driver.execution import Execution
from loopx.errors import WorkspaceError
from loopx.model.goal import BranchState, Goal
from loopx.model.host import Obstacle
from loopx.model.text import listed, one_line
from loopx.model.turn import Check
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.workspace import Branch

SYNCS_IN_A_ROW = 3
_LANDING_TRIES = 3


class Landing(Struct, frozen=True):
    base: str
    """The base's commit that the work was merged onto."""
    commit: str = ""
    """The base's new tip. Empty if it has not moved, for this reason."""
    reason: str = ""
    detail: str = ""


def follow_base(run: Execution) -> None:
    """With `sync`, end for free if the base has commits that the branch must take in first."""
    state = run.goal.state
    if not run.spec.sync or any(draft.merging for draft in state.drafts.values()):
        return
    known, name, base = (
        state.branch or BranchState(),
        run.branch.base_branch(),
        run.branch.base_tip(),
    )
    if run.branch.contains(run.opening.tip, base):
        run.note(base=base)
    elif known.synced and not run.branch.contains(base, known.synced):
        problem = f"{name} was rewritten: it lacks {known.synced[:12]}, which the branch has"
        fix = f"Rebase loopx/{run.goal.id} onto {name}, or retry to merge the two as they are"
        run.obstruct(Obstacle(problem, fix))
    elif base != known.tried and known.syncs < SYNCS_IN_A_ROW:
        run.end(base=base, is_behind=True, summary=f"the new commits of {name}")


def measure_baseline(run: Execution) -> None:
    assert run.spec.metric is not None
    run.open()
    run.set_up()
    (check,) = checks.run_checks(
        run.ports, [(checks.METRIC, run.spec.metric.command)], run.workspace
    )
    if not check.passed:
        fix = "It must exit 0 and print a number before any turn. Correct `metric.command`"
        run.obstruct(check.missing or Obstacle(check.failure, fix), detail=check.transcript)
    run.note(kind=Kind.VALIDATED_PROGRESS, score=checks.score_of([check]), detail=check.transcript)


def accept(run: Execution) -> None:
    """Run `accept` on validated work alone."""
    run.open()
    follow_base(run)
    passed, detail = (
        _prove(run) if run.spec.accept is not None else (True, run.goal.journal.evidence)
    )
    if not run.opening.tip or run.branch.tip() == run.opening.tip:  # Else it runs again.
        kind = Kind.VALIDATED_COMPLETION if passed else Kind.VALIDATION_FAILED
        run.note(kind=kind, accepted=passed, detail=detail, tip=run.opening.tip)


def prove_in_checkout(run: Execution) -> tuple[Check, str]:
    """Run `accept` in a fresh checkout of the tip. Returns the last check, and its report."""
    named = [(checks.ACCEPT, run.spec.accept)]
    check = checks.run_in_checkout(run.ports, run.spec, run.opening.tip, named)[-1]
    if check.passed:
        return check, check.transcript
    if check.name == "setup":  # If it fails on the base too, no turn broke it.
        run.require_setup(
            checks.run_in_checkout(run.ports, run.spec, run.branch.base_tip(), [])[-1]
        )
    detail = f"In a fresh checkout of the branch:\n{check.transcript}"
    if lacking := run.workspace.uncommitted():
        detail += (
            "\n\nThe branch lacks these files of the workspace, which are ignored or were made by "
            f"setup: {', '.join(lacking)}. If the check needs one, see that git does not ignore it."
        )
    return check, detail


def land(run: Execution) -> None:
    run.open()  # So that the checkout can borrow what hosts have installed.
    landing = land_branch(run.ports, run.branch, run.goal)
    kind = Kind.VALIDATED_COMPLETION if landing.commit else Kind.VALIDATION_FAILED
    run.note(kind=kind, accepted=bool(landing.commit), tip=landing.commit, base=landing.base)
    run.note(summary=landing.reason, detail=landing.detail)


def land_branch(ports: Checks, branch: Branch, goal: Goal, *, squash: bool = False) -> Landing:
    """Merge the branch onto its base, prove that tree, and only then move the base."""
    spec, name = goal.spec, branch.base_branch()
    for _ in range(_LANDING_TRIES):
        base, tip = branch.base_tip(), branch.tip()
        if tip is None or branch.is_merged():
            return Landing(base, base, f"{name} has all of the goal's work already")
        message = f"{one_line(spec.objective, 72)}\n\nLands loopx/{goal.id} on {name}."
        merged = branch.merge(base, tip, message, squash=squash)
        if not merged.commit:
            reason = f"it conflicts with {name} in {listed(merged.conflicts)}"
            return Landing(base, reason=reason, detail=merged.detail)
        named = [(checks.VALIDATE, spec.validate), (checks.ACCEPT, spec.accept)]
        results = checks.run_in_checkout(ports, spec, merged.commit, named)
        detail = checks.transcript_of(results)
        if failed := checks.failure_in(results):
            return Landing(base, reason=f"merged with {name}, {failed.failure}", detail=detail)
        if branch.move_base(merged.commit, base):
            unchecked = "" if spec.validate or spec.accept else ", unchecked"
            return Landing(base, merged.commit, f"landed on {name}{unchecked}", detail)
    raise WorkspaceError(f"{name} moved each time that the checks ran. Try when it is quieter.")


def _prove(run: Execution) -> tuple[bool, str]:
    goal = run.goal
    if run.opening.tip and goal.accepts_in_checkout:
        check, detail = prove_in_checkout(run)
    else:
        run.set_up()
        if (obstacle := run.ports.inspect()) is not None:
            run.obstruct(obstacle)
        # A plain folder may still have the edits of turns that did not pass `validate`.
        unproved = (
            goal.journal.failure or goal.journal.unfinished or goal.state.spent_on_replies.turns
        )
        validate = run.spec.validate if run.opening.keeps_every_edit and unproved else None
        named = [(checks.VALIDATE, validate), (checks.ACCEPT, run.spec.accept)]
        check = checks.run_checks(run.ports, named, run.workspace)[-1]
        detail = check.transcript
    if check.missing is not None:
        run.obstruct(check.missing, detail=detail)
    return check.passed, detail
