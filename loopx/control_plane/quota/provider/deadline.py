"""A wall-clock limit on a call. Socket time-outs alone do not stop a slow trickle."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

from loopx.model.units import SECOND, Millis, format_duration

T = TypeVar("T")


def within(timeout: Millis, call: Callable[[], T]) -> T:
    """Raises TimeoutError, and leaves the call to end in its own thread."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        except SystemExit:
            future.set_exception(RuntimeError("it called exit()"))

    thread = Thread(target=run, name="loopx-provider", daemon=True)
    thread.start()
    thread.join(timeout / SECOND)
    if not future.done():
        raise TimeoutError(f"no answer within {format_duration(timeout)}")
    return future.result()
