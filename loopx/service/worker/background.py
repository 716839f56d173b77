"""A worker's own threads. Each has one job, so that nothing can delay the renewal of leases."""

import heapq
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from loopx.errors import Unavailable
from loopx.model.units import SECOND, Millis
from loopx.process import scratch
from loopx.service.pruning import PAUSE_SECONDS, Pruner
from loopx.service.worker.runtime import Runtime
from loopx.state import alarms, records
from loopx.state.fleet import STAND_IN_STAMP
from loopx.state.store import Batch

logger = logging.getLogger(__name__)

BEAT_IS_MISSED: Millis = 2 * SECOND
NEAR: Millis = 2 * SECOND
_LOG_SECONDS = 0.25
_TIMER_SPACING_SECONDS = 0.02


class Background:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stopped = threading.Event()
        self._timers: list[float] = []
        self._timers_changed = threading.Condition()
        self._outage = False

    def start(self) -> None:
        runtime = self._runtime
        runtime.ledger.on_timer = self._set_timer
        pulse_seconds = min(SECOND, runtime.settings.lease_ttl // 6) / SECOND
        self._guarded(scratch.sweep)
        self._guarded(self._pulse)
        self._repeat("pulse", self._pulse, pulse_seconds)
        self._repeat("logs", self._send_logs, _LOG_SECONDS)
        self._repeat("prune", Pruner(runtime.ledger).step, PAUSE_SECONDS)
        self._repeat("timers", self._ring_next_timer, _TIMER_SPACING_SECONDS)

    def stop(self) -> None:
        self._stopped.set()
        self._runtime.leaving.set()
        with suppress(Unavailable):
            self._runtime.pulse()

    def _pulse(self) -> None:
        beat_age = self._runtime.pulse()
        if self._outage:
            logger.warning("Redis answers again.")
        self._outage = False
        if beat_age is None or beat_age > BEAT_IS_MISSED:
            self._set_timer(0)  # Stand in for beat, so that its death stops nothing.

    def _set_timer(self, delay: Millis) -> None:
        """Tick after `delay`, if that is soon. Beat ticks only once a second."""
        if delay <= NEAR:
            with self._timers_changed:
                heapq.heappush(self._timers, time.monotonic() + (delay + 2) / SECOND)
                self._timers_changed.notify()

    def _ring_next_timer(self) -> None:
        with self._timers_changed:
            while not self._timers or (left := self._timers[0] - time.monotonic()) > 0:
                self._timers_changed.wait(left if self._timers else None)
            while self._timers and self._timers[0] <= time.monotonic():
                heapq.heappop(self._timers)
        alarms.ring_due_turns(self._runtime.store, STAND_IN_STAMP)
        alarms.ring_due_monitors(self._runtime.store)

    def _send_logs(self) -> None:
        store = self._runtime.store
        for running in self._runtime.running_turns:
            if running.log.has_pending:
                with running.log.sending:
                    batch = Batch()
                    for chunk in running.log.drain():
                        records.append_log(batch, store, running.goal_id, chunk)
                    store.run(batch, lambda: False)

    def _repeat(self, name: str, job: Callable[[], object], seconds: float) -> None:
        def loop() -> None:
            while not self._stopped.wait(seconds):
                self._guarded(job)

        threading.Thread(target=loop, name=f"loopx-{name}", daemon=True).start()

    def _guarded(self, job: Callable[[], object]) -> None:
        try:
            job()
        except Unavailable as error:
            if not self._outage and job == self._pulse:
                logger.warning("%s", error)
                self._outage = True
        except Exception:
            logger.exception("A background job failed, and will run again.")
