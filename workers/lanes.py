"""A lane: threads for one kind of work, so that no kind of work waits for another."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from celery.worker import state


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
