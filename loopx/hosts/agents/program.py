"""An agent program on this worker: its command, version, variables and folders."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from loopx.hosts.base import HostCall
from loopx.model.host import Obstacle
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.process.environment import missing_program, program_of

_LEADS_ROUND_THE_METER = re.compile(
    r"(TOKEN|KEY|SECRET|CREDS|BASE_URL|SOCKET)(_|$)|CUSTOM_HEADERS|_USE_(BEDROCK|VERTEX|FOUNDRY)"
)
_versions: dict[object, str] = {}


def check_program(program: Command, env: Mapping[str, str], fix: str) -> Obstacle | None:
    if (name := missing_program(program, env, None)) is None:
        return None
    return Obstacle(f'The host\'s program "{one_line(name)}" is missing or not executable', fix)


def with_arguments(program: Command, *arguments: str) -> tuple[str, ...]:
    """Add arguments that stay words, also when the program is a line for the shell."""
    if isinstance(program, str):
        return ("sh", "-c", f'{program.strip()} "$@"', "sh", *arguments)
    return (*program, *arguments)


def programs_of(program: Command) -> tuple[str, ...]:
    """List what a sandbox must show for the program to start. One from npm needs Node."""
    return tuple(filter(None, (program_of(program), "node")))


def worker_variables(*prefixes: str, metered: bool = False) -> dict[str, str]:
    """Select the worker's variables. A metered program gets no credential or address of them."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(prefixes) and not (metered and _LEADS_ROUND_THE_METER.search(name))
    }


def addresses_in(env: Mapping[str, str]) -> tuple[str, ...]:
    """List the HOST:PORT of each model service that a `*_BASE_URL` variable names."""
    urls = (urlsplit(value) for name, value in env.items() if name.endswith("_BASE_URL"))
    places = ((url.netloc.rpartition("@")[2], url.scheme) for url in urls if url.netloc)
    return tuple(
        place if re.search(r":\d+$", place) else f"{place}:{80 if scheme == 'http' else 443}"
        for place, scheme in places
    )


def home_of(variable: str, default: str, env: Mapping[str, str]) -> Path:
    """Find the folder in which the program keeps its settings, login and conversations."""
    return Path(env.get(variable) or Path(env.get("HOME") or Path.home(), default))


def identity_of(program: Command, env: Mapping[str, str]) -> object:
    """Make a key for what is known of the program. An upgrade changes it."""
    path = shutil.which(program_of(program) or "", path=env.get("PATH"))
    return program, path, path and os.stat(path).st_mtime


def version_of(program: Command, minimum: str, call: HostCall, env: Mapping[str, str]) -> str:
    """Ask the program for its version: "" if it gives none. One that will do is asked for once."""
    key = identity_of(program, env)
    if key in _versions:
        return _versions[key]
    command = with_arguments(program, "--version")
    finished = call.runner.run(command, cwd=call.workspace, env=env, timeout=20 * SECOND)
    # The last line: a wrapper, such as a version manager, may print a version of its own first.
    found = re.search(r"\b\d+\.\d+\.\d+", finished.output.strip().rpartition("\n")[2])
    version = found[0] if found and finished.ok else ""
    if finished.ok and not is_older(version, minimum):
        _versions[key] = version
    return version


def is_older(version: str, minimum: str) -> bool:
    return bool(version) and [*map(int, version.split("."))] < [*map(int, minimum.split("."))]
