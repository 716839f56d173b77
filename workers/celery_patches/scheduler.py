"""Beat's scheduler. At most one of each tick waits in Redis.

Celery's own keeps a file, and piles up ticks while no worker runs.
"""

import json
from typing import Any

import redis
from celery.beat import Scheduler

from loopx.state.connection import connect
from loopx.workers.health import mark_healthy
from loopx.workers.messages import encode_call
from loopx.workers.outages import OutageLog, refuse_unsuitable_server
from loopx.workers.routing import TICKS

_PUSH_UNLESS_WAITING = """
for _, waiting in ipairs(redis.call('LRANGE', KEYS[1], 0, 15)) do
  if string.find(waiting, ARGV[1], 1, true) then return 0 end
end
return redis.call('LPUSH', KEYS[1], ARGV[2])
"""


class TickScheduler(Scheduler):
    producer = None  # Celery's would block beat while it reconnects.

    def setup_schedule(self) -> None:
        super().setup_schedule()
        refuse_unsuitable_server(self.app.settings)
        self._push = connect(self.app.settings).register_script(_PUSH_UNLESS_WAITING)
        self._outages = OutageLog(self.app.redis_url)

    def adjust(self, n: float, drift: float = 0) -> float:
        """Sleep until the tick is due. Celery wakes 10 ms early and spins, for 1% of a core."""
        return n

    def apply_entry(self, entry: Any, producer: object = None) -> None:
        queue = self.app.settings.queue(TICKS)
        try:
            self._push([queue], [json.dumps(entry.task), encode_call(entry.task, queue)])
        except redis.RedisError as error:
            self._outages.failed(error)
        else:
            self._outages.succeeded()
            mark_healthy(self.app.settings)
