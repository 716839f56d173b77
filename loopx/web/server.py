"""Runs the web application in the foreground."""

import contextlib
import errno
import socket

import uvicorn

from loopx.client import Client
from loopx.errors import BadInput, LoopXError
from loopx.web.app import create_app

SHUTDOWN_SECONDS = 3


def serve(client: Client, host: str, port: int) -> None:
    """Returns after Ctrl-C. SIGTERM also lets running requests finish."""
    config = uvicorn.Config(
        create_app(client),
        log_level=(client.settings.log_level or "warning").lower(),
        access_log=False,  # A caller may put the token in a URL by mistake.
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    with _listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise BadInput.at("port", "must be from 0 to 65535")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = "Stop what is using it, or choose another with --port"
            raise LoopXError(f"Port {port} on {host} is in use. {advice}") from None
        raise LoopXError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
