"""Runs a turn's programs for as long as its lease lasts, and leaves none of their processes."""

import marshal
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from loopx.errors import LeaseLost
from loopx.model.process import Ending, Finished, Runner, StopReason
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.units import SECOND, Millis
from loopx.process import supervisor
from loopx.process.keepers import KeeperLink, new_keeper
from loopx.process.pipes import Pipes
from loopx.process.supervisor import now

__all__ = ["LeasedRunner", "RewritingRunner", "RunnerWrapper", "hide_environment", "now"]

_WAIT_INTERVAL: Millis = 250
_KEEPER_PATIENCE: Millis = 3 * SECOND
"""How late a keeper may be with an ending before it is taken for stuck, and killed."""
_PR_SET_DUMPABLE = 4


class LeasedRunner:
    """A `Runner` whose programs die at `deadline`, even if this process is frozen or killed."""

    def __init__(self, lasts: Millis) -> None:
        self.deadline: Millis = now() + lasts
        """On the clock of `now`."""
        self._reason: StopReason | None = None
        self._running: dict[KeeperLink, bool] = {}  # Whether each is stoppable.
        self._lock = threading.RLock()  # Never locked across a call that can wait.

    @property
    def stop_reason(self) -> StopReason | None:
        return self._reason or (StopReason.LEASE_LOST if self._is_lost() else None)

    def extend(self, deadline: Millis) -> None:
        """From any thread: move the deadline later, unless it has passed."""
        with self._lock:
            if now() < self.deadline < deadline:
                self.deadline = deadline
                self._tell_keepers()

    def stop(self, reason: StopReason) -> None:
        with self._lock:
            self._reason = self.stop_reason or reason
            if reason is StopReason.LEASE_LOST:
                self.deadline = min(self.deadline, now())
            self._tell_keepers()

    def ensure_leased(self) -> None:
        if self._is_lost():
            raise LeaseLost("This worker's lease on the goal has run out")

    def ensure_held(self) -> None:
        self.ensure_leased()

    def run(
        self,
        command: Command,
        *,
        cwd: Path,
        env: Mapping[str, str],
        timeout: Millis,
        stdin: bytes | int = b"",
        on_stdout: Callable[[bytes], None] | None = None,
        on_stderr: Callable[[bytes], None] | None = None,
        on_wait: Callable[[], None] | None = None,
        stoppable: bool = True,
        channel: int | None = None,
    ) -> Finished:
        """As `Runner.run`. A `channel` is given to the program as its descriptor 3."""
        if self._must_end(stoppable):
            return Finished(Ending.STOPPED)
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
        with closing(Pipes(stdin, on_stdout, on_stderr)) as pipes:
            try:
                keeper = self._start(argv, cwd, env, timeout, pipes, channel)
            except (OSError, ValueError) as error:
                return _not_started(argv, cwd, getattr(error, "strerror", None) or str(error))
            with self._tracking(keeper, stoppable):
                kind, code = self._attend(keeper, pipes, now() + timeout, on_wait, stoppable)
            pipes.drain()
        if kind == supervisor.NOT_STARTED:
            return _not_started(argv, cwd, os.strerror(code))
        if kind == supervisor.EXPIRED:
            self.stop(StopReason.LEASE_LOST)  # A renewal can reach the keeper just too late.
        if kind == supervisor.ABANDONED:
            ending = Ending.STOPPED if self._must_end(stoppable) else Ending.EXITED
            return Finished(ending, code, f"{pipes.output}\nIts supervising process was killed.")
        return Finished(_ENDINGS[kind], code, pipes.output)

    def _start(
        self,
        argv: tuple[str, ...],
        cwd: Path,
        env: Mapping[str, str],
        timeout: Millis,
        pipes: Pipes,
        channel: int | None,
    ) -> KeeperLink:
        program = _encoded(argv, env, cwd)
        keeper = new_keeper([*pipes.open(), *([] if channel is None else [channel])])
        try:
            pipes.close_programs_ends()
            keeper.start(marshal.dumps((*program, timeout, self.deadline)))
        except BaseException:
            keeper.channel.close()
            raise
        return keeper

    @contextmanager
    def _tracking(self, keeper: KeeperLink, stoppable: bool) -> Iterator[None]:
        try:
            with self._lock:
                self._running[keeper] = stoppable
                self._tell_keepers()
            yield
        except BaseException:
            keeper.order(supervisor.KILL)
            ending = select.poll()
            ending.register(keeper.channel, select.POLLIN)
            if not ending.poll(_KEEPER_PATIENCE):
                keeper.kill_keeper()
                ending.poll(_KEEPER_PATIENCE)
            raise
        finally:
            with self._lock:
                self._running.pop(keeper, None)
            keeper.channel.close()

    def _attend(
        self,
        keeper: KeeperLink,
        pipes: Pipes,
        ends_by: Millis,
        on_wait: Callable[[], None] | None,
        stoppable: bool,
    ) -> tuple[bytes, int]:
        next_call = now() + _WAIT_INTERVAL
        late: Millis = 0  # Counted in intervals, so that a frozen worker blames no keeper.
        while not pipes.serve(next_call - now(), until_readable=keeper.channel.fileno()):
            if now() < next_call:
                continue
            if now() >= ends_by or self._must_end(stoppable):
                late += _WAIT_INTERVAL
            if late == _KEEPER_PATIENCE:
                keeper.kill_keeper()
            if late > 2 * _KEEPER_PATIENCE:  # Stuck in the kernel, with a kill pending.
                return supervisor.ABANDONED, -1
            if on_wait:
                on_wait()
            next_call = now() + _WAIT_INTERVAL
        return keeper.receive()

    def _tell_keepers(self) -> None:
        for keeper, stoppable in self._running.items():
            keeper.order(supervisor.DEADLINE, self.deadline)
            if stoppable and self._reason:
                keeper.order(supervisor.STOP)

    def _must_end(self, stoppable: bool) -> bool:
        return (stoppable and self._reason is not None) or self._is_lost()

    def _is_lost(self) -> bool:
        with self._lock:
            return now() >= self.deadline


class RunnerWrapper:
    """The base of a `Runner` that changes how another one starts its programs."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def stop_reason(self) -> StopReason | None:
        return self._runner.stop_reason

    def stop(self, reason: StopReason) -> None:
        self._runner.stop(reason)

    def ensure_leased(self) -> None:
        self._runner.ensure_leased()

    def ensure_held(self) -> None:
        self.ensure_leased()


class RewritingRunner(RunnerWrapper):
    """A `Runner` that has the last word on each program's environment."""

    def __init__(
        self, runner: Runner, rewrite: Callable[[Mapping[str, str]], Mapping[str, str]]
    ) -> None:
        super().__init__(runner)
        self._rewrite = rewrite

    def run(self, command: Command, *, env: Mapping[str, str], **how: Any) -> Finished:
        return self._runner.run(command, env=self._rewrite(env), **how)


def hide_environment() -> None:
    """On Linux, close this process's environment and memory to others of the same user.

    Root can still read them. The process no longer dumps core, and profilers need root to attach.
    """
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


_ENDINGS = {
    supervisor.EXITED: Ending.EXITED,
    supervisor.TIMED_OUT: Ending.TIMED_OUT,
    supervisor.STOPPED: Ending.STOPPED,
    supervisor.EXPIRED: Ending.STOPPED,
}


def _encoded(
    argv: tuple[str, ...], env: Mapping[str, str], cwd: Path
) -> tuple[list[bytes], dict[bytes, bytes], bytes]:
    if not argv or not argv[0]:
        raise ValueError("the command is empty")
    if any("\0" in text for text in (*argv, *env, *env.values(), str(cwd))):
        raise ValueError("its command, folder or environment has a NUL character")
    if any(not name or "=" in name for name in env):
        raise ValueError('the name of a variable is empty or contains "="')
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return [os.fsencode(word) for word in argv], variables, os.fsencode(cwd.absolute())


def _not_started(argv: tuple[str, ...], cwd: Path, cause: str) -> Finished:
    if not os.path.isdir(cwd):
        cause = f"its folder {cwd} does not exist"
    program = one_line(argv[0] if argv else "") or "a program"
    return Finished(Ending.NOT_STARTED, output=f"Could not start {program}: {cause}")
