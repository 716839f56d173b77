"""What URL and file probes may reach under LOOPX_SANDBOX=required.

They run in the worker itself, where no sandbox would stop a goal from looking at anything.
"""

import os
import socket
from collections.abc import Iterable
from pathlib import Path

from loopx.process.sandbox.network import Address, Network, is_public
from loopx.process.sandbox.tools import is_below
from loopx.settings import Settings


def address_refusal(settings: Settings, host: str, port: int) -> str | None:
    if not settings.sandbox:
        return None
    try:
        numbers = [str(found[4][0]) for found in socket.getaddrinfo(host, port)]
    except OSError:
        numbers = []  # A proxy may know the name.
    network = Network({"LOOPX_SANDBOX_NETWORK": settings.sandbox_network})
    return network.refusal(Address(host, port), public=all(map(is_public, (host, *numbers))))


def file_refusal(settings: Settings, path: Path, own: Iterable[str | Path]) -> str | None:
    """`own` has the goal's own folders."""
    allowed = filter(None, (*own, *settings.sandbox_read, *settings.sandbox_write))
    if not settings.sandbox or is_below(os.path.realpath(path), map(os.path.realpath, allowed)):
        return None
    return f"The sandbox refused {path}. To allow it, add it to LOOPX_SANDBOX_READ"
