"""The sandbox that a goal gets on this worker: what its file asks, within the worker's rule."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.spec import HostSpec, SandboxSpec
from loopx.model.workspace import Mounts
from loopx.process.sandbox.bubblewrap import sandbox_obstacle
from loopx.process.sandbox.network import Network
from loopx.process.sandbox.runner import Sandbox
from loopx.process.sandbox.tools import is_below
from loopx.settings import Settings

_REDIS_PORTS = (6379, 26379)


def is_sandboxed(settings: Settings, goal: Goal) -> bool:
    return goal.spec.sandbox is not None or settings.sandbox is not None


def check_sandbox(settings: Settings, goal: Goal, host: HostSpec | None) -> Obstacle | None:
    """Return why the goal's programs cannot be confined here. Then none of them may run."""
    if not is_sandboxed(settings, goal):
        return None
    spec = goal.spec
    if host and host.kind == "python":
        return Obstacle("a Python host cannot run under the sandbox", "Use a command host")
    if (provider := spec.quota.provider) and not re.match(
        r"https?://|loopx\.[\w.]+\.static:", provider
    ):
        problem = "a Python quota provider runs in the worker, so the sandbox refuses it"
        return Obstacle(problem, "Give quota.provider as a URL")
    if spec.workspace and is_below(Path.home().resolve(), [os.path.realpath(spec.workspace)]):
        problem = f"the workspace {spec.workspace} has your home in it, which the sandbox must hide"
        return Obstacle(problem, "Set workspace to the project's own folder")
    return sandbox_obstacle()


def sandbox_for(
    settings: Settings,
    goal: Goal,
    own: Path,
    mounts: Mounts,
    *,
    is_setup: bool = False,
    own_network: tuple[str, ...] = (),
    programs: tuple[str, ...] = (),
) -> Sandbox:
    """Describe the sandbox. A goal with no `sandbox` of its own gets all that the worker allows."""
    asked, allow_list = goal.spec.sandbox, "setup_network" if is_setup else "network"
    lists = {allow_list: getattr(asked, allow_list)} if asked else {}
    asked = asked or SandboxSpec(read=settings.sandbox_read, write=settings.sandbox_write)
    read, write = _paths(asked.read), _paths(asked.write)
    if settings.sandbox:
        lists["LOOPX_SANDBOX_NETWORK"] = settings.sandbox_network
        writable = _paths(settings.sandbox_write)
        read = tuple(_overlap(read, (*_paths(settings.sandbox_read), *writable)))
        write = tuple(_overlap(write, writable))
    for folder in write:
        with suppress(OSError):  # It is a file, or the program will say that it is missing.
            folder.mkdir(parents=True)
    source = Path(os.path.realpath(goal.spec.workspace or "/"))
    redis_ports = map(int, re.findall(r":(\d{1,5})(?=[,/?]|$)", settings.redis_url or ""))
    return Sandbox(
        own,
        write=(*mounts.write, *write),
        read=(*mounts.read, *read),
        hidden=(settings.home, settings.runtime_root),
        programs=programs,
        network=Network(lists, own_network, (*_REDIS_PORTS, *redis_ports)),
        users_folder=source if goal.spec.workspace and source in mounts.write else None,
    )


def withheld_folders(settings: Settings, goal: Goal) -> Iterator[str]:
    """Describe each folder that the goal names and the worker's rule does not allow."""
    if settings.sandbox and (asked := goal.spec.sandbox):
        readable = (*settings.sandbox_read, *settings.sandbox_write)
        for variable, names, allowed in (
            ("LOOPX_SANDBOX_READ", asked.read, readable),
            ("LOOPX_SANDBOX_WRITE", asked.write, settings.sandbox_write),
        ):
            for path in _paths(names):
                if not is_below(path.resolve(), map(os.path.realpath, allowed)):
                    yield f"The sandbox refused {path}. To allow it, add it to {variable}"


def _paths(names: tuple[str, ...]) -> tuple[Path, ...]:
    return tuple(Path(os.path.expanduser(name)) for name in names)


def _overlap(asked: tuple[Path, ...], allowed: tuple[Path, ...]) -> Iterator[Path]:
    for path in asked:
        for limit in allowed:
            if is_below(path.resolve(), [limit.resolve()]):
                yield path
            elif is_below(limit.resolve(), [path.resolve()]):
                yield limit
