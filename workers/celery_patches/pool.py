"""The pool, with a lane for each kind of task.

Celery's pools have one set of slots, so a few long turns would keep ticks and commands waiting.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task
from celery.concurrency.base import BasePool, apply_target
from celery.concurrency.thread import ApplyResult

from loopx.workers.lanes import Lane
from loopx.workers.routing import CONTROL, MONITORS, TICKS, TURNS, lane_of_task

CONTROL_SLOTS = 4
TICK_SLOTS = 2

logger = logging.getLogger(__name__)


class LaneTask(Task):
    """The option `lane` sets a task's defaults. Tasks named `loopx.tick.*` are ticks."""

    def __init_subclass__(cls) -> None:
        options = vars(cls)
        is_tick = options.get("name", "").startswith("loopx.tick.")
        lane = options.get("lane", TICKS if is_tick else CONTROL)
        defaults = {
            "lane": lane,
            "acks_late": lane == CONTROL,
            "ignore_result": lane != CONTROL,
            "send_events": lane != TICKS,
        }
        for name in defaults.keys() - options.keys():
            setattr(cls, name, defaults[name])

    @classmethod
    def on_bound(cls, app: Any) -> None:
        cls.queue = app.settings.queue(lane_of_task(cls))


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
