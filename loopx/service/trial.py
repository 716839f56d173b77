"""Runs a goal's checks in this process, with no host, lease or worker."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.goals.submission import new_goal
from loopx.control_plane.turn_driver import checks
from loopx.errors import Refused, WorkspaceError
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.spec import Submission
from loopx.model.text import printable
from loopx.model.turn import Check, Turn
from loopx.model.units import LONGEST
from loopx.model.workspace import Workspace
from loopx.process.environment import redact
from loopx.process.runner import LeasedRunner
from loopx.service.worker import placement
from loopx.service.worker.checker import Checker
from loopx.service.worker.programs import Programs, check_programs
from loopx.service.worker.running import RunningTurn, TurnLog
from loopx.settings import Settings

OnOutput = Callable[[str, str], None]
"""Takes the name of a check, and a piece of its output."""


class LocalChecker(Checker):
    """Raises Refused if this machine cannot see the workspace, or cannot sandbox the checks."""

    def __init__(self, settings: Settings, goal: Goal, on_output: OnOutput | None) -> None:
        location = placement.find_workspace(settings, goal)
        obstacle = (
            location if isinstance(location, Obstacle) else check_programs(settings, goal, None)
        )
        if obstacle is not None or isinstance(location, Obstacle):
            assert obstacle is not None
            raise Refused.at("workspace", f"{obstacle.problem.rstrip('.')}. {obstacle.fix}")
        turn = Turn(f"0-{os.urandom(4).hex()}", 0, 0, "", "", "")
        running = RunningTurn(goal.id, turn, LeasedRunner(LONGEST), TurnLog(turn.key), True)
        workspace = placement.workspace_of(settings, location, goal, turn, running.runner)
        super().__init__(goal, running, Programs(None, goal, running, settings=settings), workspace)
        self._on_output = on_output

    def log(self, source: str, data: bytes) -> None:
        if self._on_output is not None:
            self._on_output(source, printable(redact(data.decode(errors="replace"))))


def try_checks(
    settings: Settings, submission: Submission, on_output: OnOutput | None = None
) -> list[dict[str, Any]]:
    """Run `setup` and each check on the untouched base, and store nothing.

    Each result has a `name` (setup, validate, metric or accept), `command`, `passed` and `output`.
    """
    goal, spec = new_goal(submission, 0), submission.spec
    named = [
        (checks.VALIDATE, spec.validate),
        (checks.METRIC, spec.metric.command if spec.metric else None),
        (checks.ACCEPT, spec.accept),
    ]
    with tempfile.TemporaryDirectory(prefix="loopx-trial-", ignore_cleanup_errors=True) as home:
        checker = LocalChecker(replace(settings, home=Path(home)), goal, on_output)
        workspace = checker.workspace
        try:
            if workspace.branch is None:
                workspace.open("")
                results = _try_each(checker, goal, workspace, named)
                workspace.close()
            else:
                with workspace.checkout(workspace.branch.base_tip()) as checkout:
                    results = _try_each(checker, goal, checkout, named)
        except WorkspaceError as error:
            raise Refused.at("workspace", str(error)) from None
    return [_document(check) for check in results]


def _try_each(
    checker: Checker, goal: Goal, workspace: Workspace, named: checks.Named
) -> list[Check]:
    results = [checker.check("setup", goal.spec.setup, workspace)] if goal.spec.setup else []
    if checks.failure_in(results):
        return results
    if results:
        workspace.finish_setup()
    return results + [
        check for each in named for check in checks.run_checks(checker, [each], workspace)
    ]


def _document(check: Check) -> dict[str, Any]:
    advice = f"{check.missing.problem}. {check.missing.fix}" if check.missing else ""
    output = "\n".join(filter(None, (check.output, advice)))
    return {
        "name": check.name.split()[-1],
        "command": check.command,
        "passed": check.passed,
        "output": output,
    }
