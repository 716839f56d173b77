"""The kinds of host: the built-in ones, and those of the entry-point group `loopx.hosts`."""

import pkgutil
from functools import cache
from typing import cast

from loopx.errors import BadInput
from loopx.hosts.base import Host

_BUILT_IN = {
    "command": "loopx.hosts.command:CommandHost",
    "python": "loopx.hosts.python:PythonHost",
    "claude": "loopx.hosts.agents.claude:ClaudeHost",
    "codex": "loopx.hosts.agents.codex:CodexHost",
    "acp": "loopx.hosts.agents.acp:AcpHost",
}


@cache
def host_for(kind: str) -> Host:
    """Load the one host of a kind, or raise BadInput. An entry point names a class or factory."""
    target = _BUILT_IN.get(kind) or _installed().get(kind)
    if target is None:
        raise BadInput.at(
            "host.kind",
            f'no host of the kind "{kind}" is installed. Use one of: {", ".join(host_kinds())}',
        )
    try:
        host = pkgutil.resolve_name(target)()
        if not all(callable(getattr(host, method, None)) for method in ("check", "run")):
            raise TypeError("a host needs the methods check and run")
    except (Exception, SystemExit) as error:
        raise BadInput.at(
            "host.kind",
            f'the host "{kind}" ({target}) cannot be loaded: {type(error).__name__}: {error}. '
            "Repair or reinstall the package that provides it",
        ) from error
    return cast(Host, host)


def host_kinds() -> list[str]:
    return [*_BUILT_IN, *sorted(_installed().keys() - _BUILT_IN.keys())]


def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    found = entry_points(group="loopx.hosts")
    return {entry.name: entry.value.partition("[")[0].replace(" ", "") for entry in found}
