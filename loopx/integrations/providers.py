"""Finds the quota provider that a goal names: a service's URL, or a `module:function`."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

from loopx.model.units import SECOND, Millis, format_duration

T = TypeVar("T")


def is_service(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def provider_named(
    name: str, timeout: Millis = 5 * SECOND
) -> Callable[[dict[str, Any]], Mapping[str, Any]]:
    """Make the provider of that name. Nothing is loaded until it is asked."""

    def ask(payload: dict[str, Any]) -> Mapping[str, Any]:
        from loopx.inputs.callables import load_callable
        from loopx.integrations.quota_service import QuotaService

        if is_service(name):
            return QuotaService(name, timeout)(payload)
        provider: Callable[[dict[str, Any]], Mapping[str, Any]] = load_callable(name)
        return _within(timeout, lambda: provider(payload))

    return ask


def _within(timeout: Millis, call: Callable[[], T]) -> T:
    """Call it, or raise TimeoutError and leave the call to end in its own thread."""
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
