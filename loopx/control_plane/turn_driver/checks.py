"""Running checks so that each sees exactly the files that would be committed."""

from collections.abc import Iterable
from typing import Protocol

from msgspec.structs import replace

from loopx.control_plane.goals.metric import score_in
from loopx.model.limits import CHECK_OUTPUT_CHARS
from loopx.model.spec import Command, GoalSpec
from loopx.model.text import tail
from loopx.model.turn import Check
from loopx.model.workspace import Workspace

VALIDATE, TODO_VALIDATE = "the goal's validate", "the todo's validate"
METRIC, ACCEPT = "the metric", "accept"

Named = Iterable[tuple[str, Command | None]]


class Stopped(Exception):
    """A program was cut short from outside, so it proves nothing either way."""


class Checks(Protocol):
    @property
    def workspace(self) -> Workspace: ...

    def check(self, name: str, command: Command, workspace: Workspace) -> Check:
        """Run one check there. Raises Stopped."""


def run_checks(checks: Checks, named: Named, workspace: Workspace) -> list[Check]:
    """Run the checks that have a command, up to and including the first that fails."""
    results = []
    for name, command in dict.fromkeys(named):
        if command is None:
            continue
        workspace.begin_check()
        check = checks.check(name, command, workspace)
        if touched := workspace.end_check():
            check = _failed(check, f"It changed protected files: {', '.join(touched[:20])}")
        elif name == METRIC and check.passed and score_in(check.output) is None:
            check = _failed(check, "It printed no number")
        results.append(check)
        if not check.passed:
            break
    return results


def run_in_checkout(checks: Checks, spec: GoalSpec, commit: str, named: Named) -> list[Check]:
    """Run `setup` and then the checks in a fresh checkout of the commit."""
    with checks.workspace.checkout(commit) as checkout:
        setup = [checks.check("setup", spec.setup, checkout)] if spec.setup else []
        if failure_in(setup):
            return setup
        if setup:
            checkout.finish_setup()
        return setup + run_checks(checks, named, checkout)


def failure_in(results: list[Check]) -> Check | None:
    return results[-1] if results and not results[-1].passed else None


def score_of(results: list[Check]) -> float | None:
    return next((score_in(c.output) for c in results if c.name == METRIC and c.passed), None)


def transcript_of(results: list[Check]) -> str:
    shown = (check.transcript for check in results if check.name != "setup" or not check.passed)
    return tail("\n\n".join(shown), CHECK_OUTPUT_CHARS)


def _failed(check: Check, why: str) -> Check:
    return replace(check, passed=False, output=f"{check.output}\n{why}".strip())
