"""Finds an agent program, and says what it may see and which version it is."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from loopx.hosts.base import HostCall
from loopx.model.host import Obstacle
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.process.environment import missing_program, program_of

_versions: dict[tuple[Command, str, float], str] = {}


def check_program(program: Command, env: Mapping[str, str], fix: str) -> Obstacle | None:
    if (name := missing_program(program, env, None)) is None:
        return None
    return Obstacle(f'The host\'s program "{one_line(name)}" is missing or not executable', fix)


def with_arguments(program: Command, *arguments: str) -> tuple[str, ...]:
    """The arguments stay words, also when the program is a line for the shell."""
    if isinstance(program, str):
        return ("sh", "-c", f'{program.strip()} "$@"', "sh", *arguments)
    return (*program, *arguments)


def worker_variables(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def home_of(variable: str, default: str, env: Mapping[str, str], workspace: Path) -> Path:
    """The folder in which the program keeps its conversations."""
    return workspace / (env.get(variable) or Path(env.get("HOME") or Path.home(), default))


def version_of(program: Command, call: HostCall, env: Mapping[str, str]) -> str:
    """Asked once in each worker, and again after the program is upgraded."""
    path = shutil.which(program_of(program) or "", path=env.get("PATH"))
    key = (program, path or "", os.stat(path).st_mtime if path else 0)
    if key not in _versions:
        command = with_arguments(program, "--version")
        finished = call.runner.run(command, cwd=call.workspace, env=env, timeout=20 * SECOND)
        if not finished.ok:
            return ""
        numbers = (word for word in finished.output.split() if word[0].isdigit() and "." in word)
        _versions[key] = one_line(next(numbers, ""), 40)
    return _versions[key]
