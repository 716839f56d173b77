"""A pool with threads of its own for each lane, so that no kind of work waits for another."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool, apply_target
from celery.concurrency.thread import ApplyResult
from celery.worker import state

from loopx.workers.routing import CONTROL, MONITORS, TICKS, TURNS, lane_of_task

CONTROL_SLOTS = 4
TICK_SLOTS = 2

logger = logging.getLogger(__name__)


class Lane:
    def __init__(self, name: str, slots: int) -> None:
        self.name = name
        self._executor = ThreadPoolExecutor(slots, thread_name_prefix=name)
        self._free = slots
        self._changed = threading.Condition()
        self._closed = False

    @property
    def is_open(self) -> bool:
        """False from the instant of a stop signal, which sets Celery's flags."""
        return not self._closed and state.should_stop is None and state.should_terminate is None

    def wait_for_room(self) -> int:
        """The number of free slots, or 0 once the lane has closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0 or self._closed)
            return self._free if self.is_open else 0

    def submit(self, job: Callable[[], None]) -> Future[None]:
        with self._changed:
            self._free -= 1
        return self._executor.submit(self._run, job)

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def drain(self) -> None:
        self._executor.shutdown()


class LanePool(BasePool):
    """Celery's concurrency, `-c`, is the size of the turn lane alone."""

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._slots = {
            CONTROL: CONTROL_SLOTS,
            TICKS: TICK_SLOTS,
            TURNS: self.limit,
            MONITORS: self.app.settings.monitor_slots,
        }
        self.lanes = {name: Lane(name, slots) for name, slots in self._slots.items()}
        self.fetchers: list[threading.Thread] = []

    def on_apply(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        callback: Callable[..., Any],
        accept_callback: Callable[..., Any],
        error_callback: Callable[..., Any],
        **_: Any,
    ) -> Any:
        def job() -> None:
            try:
                apply_target(target, args, kwargs, callback, accept_callback)
            except Exception:  # Celery's own, not the task's. The message still needs its answer.
                error_callback(ExceptionInfo())

        return ApplyResult(self.lanes[lane_of_task(self.app.tasks[args[0]])].submit(job))

    def terminate_job(self, pid: int, signal: int | None = None) -> None:
        logger.warning("A thread cannot be killed. To stop a turn, pause or cancel its goal.")

    def on_close(self) -> None:
        for lane in self.lanes.values():
            lane.close()

    def on_stop(self) -> None:
        self.on_close()
        for fetcher in self.fetchers:
            fetcher.join()
        for lane in self.lanes.values():
            lane.drain()

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "lanes": self._slots}
