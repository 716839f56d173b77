"""What a process says when it cannot start, and while it waits for Redis."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
import redis

from loopx.errors import BadInput, LoopXError
from loopx.settings import Settings
from loopx.state.connection import check_server, connect, server_url, unavailable

RETRY_SECONDS = 0.25

logger = logging.getLogger(__name__)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Print an error as one line, and exit. The `celery` command would show a traceback."""
    try:
        yield
    except LoopXError as error:
        context = click.get_current_context(silent=True)
        if context is None or context.find_root().command.name != "celery":
            raise
        print(f"loopx: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)


def refuse_unsuitable_server(settings: Settings) -> None:
    """Exit if Redis is of the wrong kind. One that is only away is waited for."""
    with one_line_errors(), suppress(redis.RedisError), connect(settings) as client:
        check_server(client, server_url(settings))


class OutageLog:
    """One line when an outage starts or changes, and one when it ends."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._problem = ""

    def failed(self, error: Exception) -> None:
        if not isinstance(error, redis.RedisError):
            error = redis.ConnectionError(str(error))
        problem = str(unavailable(error, self._url))
        if problem != self._problem:
            self._problem = problem
            logger.error("%s Retrying.", problem)

    def succeeded(self) -> None:
        if self._problem:
            self._problem = ""
            logger.warning("Redis answers again.")
