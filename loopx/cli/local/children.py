"""The processes of `loopx run` and `loopx up`: started, restarted, and never left behind."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from loopx.cli.local import stop_with_parent
from loopx.cli.render.output import excerpt
from loopx.model.limits import KB, MB
from loopx.model.units import DAY, SECOND
from loopx.settings import Settings

# With -P, a file in the current folder cannot take the place of an installed module.
PYTHON = (sys.executable, "-P", "-m")
CELERY = (*PYTHON, "celery", "-A", "loopx")

_STEADY_SECONDS = 10
_SETTLE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 30
_LARGEST_LOG = 20 * MB
_LOGS_KEPT_SECONDS = 7 * DAY / SECOND


class Child:
    """One process. `patience` is the time between its SIGTERM and its SIGKILL, in seconds."""

    def __init__(
        self, name: str, argv: Sequence[str], env: Mapping[str, str], log: Path, patience: float
    ) -> None:
        self.name, self.log = name, log
        self.quick_deaths = 0
        self.last_status: int | None = None
        self._argv = [sys.executable, "-I", "-S", stop_with_parent.__file__, str(patience), *argv]
        self._env = env
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def tend(self) -> list[str]:
        """Start it if that is due. If it has died, say so, with the end of its log."""
        if self._process is None:
            if time.monotonic() >= self._start_at:
                self._start()
            return []
        if (status := self._process.poll()) is None:
            self._cap_log()
            return []
        self.kill()
        self.last_status = status
        steady = time.monotonic() - self._start_at > _STEADY_SECONDS
        self.quick_deaths = 0 if steady else self.quick_deaths + 1
        pause = min(0.25 * 2 ** min(self.quick_deaths, 10), _LONGEST_PAUSE_SECONDS)
        self._start_at = time.monotonic() + pause
        said = f"The {self.name} died with status {status}. Its log is {self.log}"
        return [said, *excerpt(self._end_of_log(), 8)]

    def send(self, number: signal.Signals) -> None:
        if self._process is not None and self._process.stdin is not None:
            with suppress(BrokenPipeError):
                self._process.stdin.write(bytes([number]))

    def release(self) -> None:
        """Ask it to stop."""
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def kill(self) -> None:
        if (process := self._process) is not None:
            self.release()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._process = None

    def _start(self) -> None:
        self._start_at = time.monotonic()
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._argv,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for us alone, so that the stop is in order.
            )

    def _cap_log(self) -> None:
        with suppress(OSError):
            if self.log.stat().st_size > _LARGEST_LOG:
                self.log.write_text(self._end_of_log())

    def _end_of_log(self) -> str:
        with suppress(OSError), self.log.open("rb") as log:
            log.seek(max(self.log.stat().st_size - 64 * KB, 0))
            return log.read().decode(errors="replace")
        return ""


class Children:
    """A command's processes. `label` tells its worker and logs from those of any other."""

    def __init__(self, settings: Settings, label: str, **variables: str) -> None:
        self.all: list[Child] = []
        self.label = f"{label}-{os.getpid()}"
        self.worker_name = f"{self.label}@{socket.gethostname()}"
        self.logs = settings.home / "logs"
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
        self._env = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", **variables}

    def add(self, name: str, argv: Sequence[str], patience: float = 0, **variables: str) -> Child:
        log = self.logs / f"{self.label}-{name.replace(' ', '-')}.log"
        self.all.append(Child(name, argv, {**self._env, **variables}, log, patience))
        return self.all[-1]

    def add_worker_and_beat(self, slots: int, grace_seconds: float) -> Child:
        """Add both, and return the worker. Beat keeps no state, so it needs no time to stop."""
        flags = ("-c", str(slots), "-n", self.worker_name, "--without-mingle", "--without-gossip")
        worker = self.add(
            "worker",
            (*CELERY, "worker", *flags),
            grace_seconds + _SETTLE_SECONDS,
            LOOPX_SHUTDOWN_GRACE=str(grace_seconds),
        )
        self.add("beat", (*CELERY, "beat"))
        return worker

    def tend(self) -> list[str]:
        return [line for child in self.all for line in child.tend()]

    @contextmanager
    def running(self, hurry: Callable[[], bool]) -> Iterator[None]:
        """Start them all. At the end, ask them to stop, and kill them once `hurry` says so."""
        self.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._forget_old_logs()
        try:
            self.tend()
            yield
        finally:
            for child in self.all:
                child.release()
            while any(child.is_alive for child in self.all) and not hurry():
                time.sleep(0.01)
            for child in self.all:
                child.kill()

    def _forget_old_logs(self) -> None:
        for log in self.logs.glob("*-*.log"):
            with suppress(OSError):
                if time.time() - log.stat().st_mtime > _LOGS_KEPT_SECONDS:
                    log.unlink()


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C, SIGTERM and SIGHUP, so that none interrupts a step half way."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    earlier = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
