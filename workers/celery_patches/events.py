"""Task events for Flower. They go out in batches, and a task never waits for them."""

import sys
from collections import deque
from typing import Any

from celery.app import events
from celery.events.dispatcher import EventDispatcher

FLUSH_SECONDS = 0.2


class Dispatcher(EventDispatcher):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Only the consumer's timer flushes, so a frozen Redis cannot block a task's thread here.
        kwargs.update(buffer_limit=sys.maxsize, on_send_buffered=None)
        super().__init__(*args, **kwargs)
        # Each event kept from an outage would cost another time-out at every flush.
        self._outbound_buffer: deque[object] = deque(maxlen=0)


class Events(events.Events):
    dispatcher_cls = "loopx.workers.celery_patches.events:Dispatcher"
