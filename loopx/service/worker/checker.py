"""Runs a goal's checks as real programs, and tells a failure from a broken environment."""

import glob
import os
import re

from loopx.control_plane.turn_driver.checks import Stopped
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.limits import CHECK_OUTPUT_CHARS
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command
from loopx.model.text import command_line, head, printable, tail
from loopx.model.turn import Check
from loopx.model.units import Millis, format_duration
from loopx.model.workspace import Workspace
from loopx.process import supervisor
from loopx.process.environment import allowed_environment, missing_program, redact
from loopx.service.worker.programs import Programs
from loopx.service.worker.running import RunningTurn

_NO_PROGRAM = re.compile(r"(?m)(?:^|: )([\w.+-]+): (?:command )?not found$")
_NO_PACKAGE = re.compile(
    r"(?:No module named|Cannot find (?:module|package)) '?(\w[\w-]*|@[\w/-]+)"
)
_PACKAGE_FOLDERS = ("node_modules", ".venv/lib/*/site-packages", "venv/lib/*/site-packages")


class Checker:
    def __init__(
        self,
        goal: Goal,
        running: RunningTurn,
        programs: Programs,
        workspace: Workspace,
        task: str = "",
    ) -> None:
        """`task` is the text of the turn's todo, which may ask for a program to be written."""
        self.workspace, self.programs = workspace, programs
        self.check_time: Millis = 0
        self._goal, self._running = goal, running
        self._asked_for = f"{goal.spec.objective} {task}"
        self._environments: dict[Workspace, dict[str, str]] = {}

    def environment(self, workspace: Workspace) -> dict[str, str]:
        if workspace not in self._environments:
            allowed = allowed_environment(self._goal.spec.host.env)
            self._environments[workspace] = workspace.environment(allowed)
        return self._environments[workspace]

    def check(self, name: str, command: Command, workspace: Workspace) -> Check:
        turn, source, line = self._running.turn, name.split()[-1], head(command_line(command), 500)
        about = {
            "GOAL_ID": self._goal.id,
            "TODO_ID": turn.subject,
            "TURN_KEY": turn.key,
            "SLOT": str(turn.slot),
        }
        env = self.environment(workspace) | {f"LOOPX_{key}": value for key, value in about.items()}
        self.log(source, f"$ {line}\n".encode())
        began, earlier_denials = supervisor.now(), len(self.programs.denials)
        finished = self.programs.run_check(
            command, workspace, env, lambda data: self.log(source, data), is_setup=name == "setup"
        )
        self.check_time += supervisor.now() - began
        if name == "setup":  # It may have made the environment that the checks must use.
            del self._environments[workspace]
        if finished.ending is Ending.STOPPED:
            raise Stopped
        ending = _describe(finished, self._goal.spec.check_timeout)
        self.log(source, f"[{ending}]\n".encode())
        denials = [] if finished.ok else self.programs.denials[earlier_denials:]
        said = "\n".join([finished.output.strip(), *denials])
        output = tail(printable(redact(said)).strip(), CHECK_OUTPUT_CHARS)
        missing = None if finished.ok else self._missing_dependency(line, output, finished)
        return Check(name, line, finished.ok, output, ending, missing)

    def log(self, source: str, data: bytes) -> None:
        self._running.log.write(source, data)

    def inspect_checks(self, validators: list[Command | None]) -> Obstacle | None:
        """Find a check that cannot start, or that would test some other copy of the code."""
        env, folder = self.environment(self.workspace), self.workspace.path
        commands = [command for command in (*validators, self._goal.spec.accept) if command]
        for command in commands:
            program = missing_program(command, env, folder)
            # A program in the workspace is excused if some turn may be meant to write it.
            is_inside = program and "/" in program and (folder / program).is_relative_to(folder)
            is_to_come = (
                command not in validators or os.path.basename(program or "") in self._asked_for
            )
            if program and not (is_inside and is_to_come):
                return self._needs(command_line(command), program)
        return self.workspace.inspect(env, commands) if commands else None

    def _missing_dependency(self, line: str, output: str, finished: Finished) -> Obstacle | None:
        """Recognise a missing program, or a package that only the user's own folder has."""
        program = _NO_PROGRAM.search(output)
        name = program[1] if program and program[1] not in self._asked_for else ""
        if name and (finished.code == 127 or self._is_installed_for_user(f".bin/{name}")):
            return self._needs(line, name)
        package = _NO_PACKAGE.search(output)
        if package and not self._goal.spec.setup and self._is_installed_for_user(package[1]):
            return self._needs(line, package[1]) if self.workspace.dependency_hint() else None
        return None

    def _is_installed_for_user(self, name: str) -> bool:
        source = self._goal.spec.workspace or os.devnull
        return any(
            glob.glob(f"{glob.escape(source)}/{folder}/{name}") for folder in _PACKAGE_FOLDERS
        )

    def _needs(self, line: str, name: str) -> Obstacle:
        fix = "Install it or correct the check. If a turn is to create it, say so in the todo"
        if not self._goal.spec.setup and (hint := self.workspace.dependency_hint()):
            fix = f"The workspace lacks what your folder has installed. Add to the goal: {hint}"
        return Obstacle(f"the check `{line}` needs {name}", fix)


def _describe(finished: Finished, timeout: Millis) -> str:
    if finished.ending is Ending.TIMED_OUT:
        return f"timed out after {format_duration(timeout)}"
    return "could not start" if finished.ending is Ending.NOT_STARTED else f"exit {finished.code}"
