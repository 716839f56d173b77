"""Feeds a lane with hints, taking them from Redis only while the lane has room."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import redis

from loopx.workers.celery_patches.broker import Hint
from loopx.workers.lanes import Lane
from loopx.workers.messages import log_dropped
from loopx.workers.outages import RETRY_SECONDS, OutageLog

WAIT_SECONDS = 0.5
MAX_BATCH = 8  # A larger one would take a burst away from other idle workers.


class Fetcher(threading.Thread):
    """A lane's reader. It has its own connection, so Celery's reconnections never delay it."""

    def __init__(
        self,
        lane: Lane,
        queues: Sequence[str],
        client: redis.Redis,
        receive: Callable[[Hint, str], None],
        outages: OutageLog,
    ) -> None:
        super().__init__(name=f"fetch-{lane.name}", daemon=True)
        self._lane = lane
        self._queues = deque(queues)
        self._client: Any = client
        self._receive = receive
        self._outages = outages

    def run(self) -> None:
        while room := self._lane.wait_for_room():
            try:
                self._fetch(min(room, MAX_BATCH))
            except redis.RedisError as error:
                self._outages.failed(error)
                time.sleep(RETRY_SECONDS)
            else:
                self._outages.succeeded()

    def _fetch(self, count: int) -> None:
        self._queues.rotate()  # Redis prefers the first, and no queue may starve.
        popped = self._client.blmpop(
            WAIT_SECONDS, len(self._queues), *self._queues, direction="RIGHT", count=count
        )
        if not popped:
            return
        queue, hints = popped
        if not self._lane.is_open:
            with suppress(redis.RedisError):
                self._client.rpush(queue, *reversed(hints))
            return
        for raw in hints:
            try:
                self._receive(Hint(raw), self._lane.name)
            except Exception as error:
                log_dropped(error)
