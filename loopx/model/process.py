"""How a turn runs programs. `loopx.process.runner.LeasedRunner` is the implementation."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from loopx.model.spec import Command
from loopx.model.units import Millis


class StopReason(StrEnum):
    OVER_ALLOWANCE = "over_allowance"
    CANCELLED = "cancelled"
    SHUTDOWN = "shutdown"
    LEASE_LOST = "lease_lost"


class Ending(StrEnum):
    EXITED = "exited"
    NOT_STARTED = "not_started"
    TIMED_OUT = "timed_out"
    STOPPED = "stopped"


class Finished(Struct, frozen=True):
    """A program has ended, and so has every process that it started."""

    ending: Ending
    code: int = -1
    """The exit status, or minus the signal."""
    output: str = ""
    """The end of what it wrote to both streams, or why it could not start."""

    @property
    def ok(self) -> bool:
        return self.ending is Ending.EXITED and self.code == 0


class Runner(Protocol):
    """Runs programs for as long as a lease lasts, and no longer."""

    @property
    def stop_reason(self) -> StopReason | None:
        """The first reason given to `stop`, or LEASE_LOST once the deadline has passed."""

    def stop(self, reason: StopReason) -> None:
        """From any thread: end the stoppable program that is running, and start no other."""

    def ensure_leased(self) -> None:
        """Raise LeaseLost if the deadline has passed. Call it before touching shared files."""

    def ensure_held(self) -> None:
        """The same as `ensure_leased`, for the plug-in hosts that use this name."""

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
    ) -> Finished:
        """Run a program to its end, and then end every process that it started.

        Args:
            command: Text for `sh -c`, or a list of words that no shell reads.
            cwd: The folder that it starts in.
            env: Its whole environment. Nothing of the worker's is added.
            timeout: After this many milliseconds it gets SIGINT, then SIGTERM, then SIGKILL.
            stdin: Its whole standard input, or a descriptor to read that the caller closes.
            on_stdout: Takes each chunk of its output. All callbacks are called in this thread.
            on_stderr: The same for its errors. One callback for both keeps their order.
            on_wait: Called about four times a second while it runs.
            stoppable: False for a program that `stop` must not end, such as the git command
                that saves a stopped turn's edits. It still ends with the lease.

        A program that cannot start, fails, times out or is stopped raises nothing: see
        `Finished.ending`. An error in a callback kills the program, and is raised again.
        """
