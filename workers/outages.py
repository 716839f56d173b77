"""What a process says while it waits for Redis."""

import logging

import redis

from loopx.state.connection import unavailable

RETRY_SECONDS = 0.25

logger = logging.getLogger(__name__)


class OutageLog:
    """One line when trouble starts or changes, and one when it ends."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._trouble = ""

    def failed(self, error: Exception) -> None:
        if not isinstance(error, redis.RedisError):
            error = redis.ConnectionError(str(error))
        trouble = str(unavailable(error, self._url))
        if trouble != self._trouble:
            self._trouble = trouble
            logger.error("%s Retrying.", trouble)

    def succeeded(self) -> None:
        if self._trouble:
            self._trouble = ""
            logger.warning("Redis answers again.")
