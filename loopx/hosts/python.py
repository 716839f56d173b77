"""A function in the worker as a host.

A thread cannot be killed. A function that overruns is asked to stop, and then left behind: its
slot is given back, and whatever it returns or reports later is refused.
"""

import contextvars
import os
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from queue import SimpleQueue
from typing import Any

from loopx.errors import BadInput
from loopx.hosts.base import HostCall
from loopx.hosts.exchange import (
    failure,
    highest,
    report_of,
    request_of,
    summary_limit,
    timed_out,
    usage_in,
)
from loopx.inputs.callables import load_callable
from loopx.inputs.host_result import parse_usage
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.spec import HostSpec
from loopx.model.units import SECOND
from loopx.process.environment import redact

_STOP_CHECK_SECONDS = 0.1
_GRACE_SECONDS = 0.5


class PythonHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        try:
            load_callable(spec.callable or "")
        except BadInput as error:
            return _obstacle(error)
        return None

    def run(self, call: HostCall) -> HostReport:
        name = call.spec.callable or ""
        try:
            function = load_callable(name)
        except BadInput as error:
            return HostReport(trouble=_obstacle(error), version=name)
        if call.runner.stop_reason:
            return HostReport(stopped=True, version=name)

        job = _Job(function, call)
        _start(job)
        in_time = job.wait()
        usage = job.close()
        if job.traceback:
            call.log(job.traceback.encode(errors="replace"))
        if not in_time:
            usage = highest(usage, usage_in(job.result))
            if call.runner.stop_reason:
                return HostReport(stopped=True, usage=usage, version=name)
            return failure(timed_out(call), usage, name)
        if job.traceback:
            return failure("The host raised an exception.", usage, name, job.traceback)
        return report_of(job.result, usage, name, limit=summary_limit(call.request))


class Request(dict[str, Any]):
    """What a python host is called with: the turn's request, and a line back to the worker."""

    __slots__ = ("_job",)

    def __init__(self, fields: Mapping[str, Any], job: "_Job") -> None:
        super().__init__(fields)
        self._job = job

    @property
    def stop_requested(self) -> bool:
        """True once the turn is cancelled, out of time, past its allowance or over."""
        return self._job.must_stop()

    def wait_for_stop(self, seconds: float) -> bool:
        """Sleep, as `time.sleep` does, but return True early if a stop is requested."""
        until = time.monotonic() + seconds
        while not self.stop_requested and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _STOP_CHECK_SECONDS))
        return self.stop_requested

    def report_usage(self, *, tokens: int = 0, usd: float = 0) -> None:
        """Report this turn's total so far. Past the allowance, a stop is requested."""
        self._job.report(parse_usage({"tokens": tokens, "usd": usd}))

    def __reduce__(self) -> tuple[object, ...]:
        """A copy, or a pickle for another process, is a plain dictionary."""
        return dict, (dict(self),)


class _Job:
    """One call of the function, shared by the turn's thread and the thread that makes the call."""

    def __init__(self, function: Callable[[Request], object], call: HostCall) -> None:
        self.result: object = None
        self.traceback = ""
        self.running = threading.Lock()
        self.running.acquire()
        self._function, self._call = function, call
        self._ends_at = time.monotonic() + call.spec.timeout / SECOND
        self._usage = Usage()
        self._usage_lock = threading.Lock()
        self._closed = self._in_time = False

    def must_stop(self) -> bool:
        stopped = self._call.runner.stop_reason is not None
        return stopped or self._closed or time.monotonic() >= self._ends_at

    def report(self, usage: Usage) -> None:
        with self._usage_lock:
            if not self._closed:
                self._usage = highest(self._usage, usage)
                self._call.report_usage(self._usage)

    def wait(self) -> bool:
        """True if the function ended before it was asked to."""
        while not self.running.acquire(timeout=_STOP_CHECK_SECONDS):
            if self.must_stop():
                self.running.acquire(timeout=_GRACE_SECONDS)
                break
        return self._in_time

    def close(self) -> Usage:
        with self._usage_lock:
            self._closed = True
            return self._usage

    def perform(self) -> None:
        try:
            result = self._function(Request(request_of(self._call), self))
            self.result = self._awaited(result) if isinstance(result, Awaitable) else result
        except BaseException as error:
            frames = error.__traceback__ and error.__traceback__.tb_next
            self.traceback = "".join(traceback.format_exception(type(error), error, frames))
        self._in_time = not self.must_stop()

    def _awaited(self, awaitable: Awaitable[object]) -> object:
        import asyncio

        async def cancel_on_stop() -> object:
            task = asyncio.ensure_future(awaitable)
            while not task.done() and not self.must_stop():
                await asyncio.wait([task], timeout=_STOP_CHECK_SECONDS)
            task.cancel()
            await asyncio.wait([task])
            return None if task.cancelled() and self.must_stop() else task.result()

        return asyncio.run(cancel_on_stop())


# The inboxes of threads that have nothing to do. Starting a thread costs more than a quick turn.
_idle: list[SimpleQueue[_Job]] = []
os.register_at_fork(after_in_child=_idle.clear)


def _start(job: _Job) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="loopx-python-host", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        job = inbox.get()
        contextvars.Context().run(job.perform)
        _idle.append(inbox)
        job.running.release()
        del job


def _obstacle(error: BadInput) -> Obstacle:
    fix = "Install the module or put it in the worker's working folder, or correct host.callable"
    return Obstacle(redact(f"The host {error}"), fix)
