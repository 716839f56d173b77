"""The worker's side of `supervisor.py`: start the supervisor, and get a keeper from it."""

import atexit
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from loopx.process import supervisor
from loopx.process.supervisor import MESSAGE

_PATIENCE_SECONDS = 30


class KeeperLink:
    """The socket to one keeper. Closing it kills the keeper's program."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.pid = 0

    def start(self, job: bytes) -> None:
        self.channel.sendall(MESSAGE.pack(supervisor.JOB, len(job)) + job)
        self.channel.setblocking(False)

    def order(self, kind: bytes, number: int = 0) -> None:
        """Never blocks. A keeper that cannot take an order is dead, or is about to be killed."""
        with suppress(OSError):
            self.channel.send(MESSAGE.pack(kind, number))

    def receive(self) -> tuple[bytes, int]:
        with suppress(ConnectionError):
            if message := self.channel.recv(MESSAGE.size):
                return MESSAGE.unpack(message)
        return supervisor.ABANDONED, -signal.SIGKILL

    def kill_keeper(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGKILL)


class _Supervisor:
    def __init__(self) -> None:
        host_file_limit = _raise_file_limit()
        script = [sys.executable, "-I", "-S", supervisor.__file__]
        self.requests, theirs = socket.socketpair()
        self.requests.settimeout(_PATIENCE_SECONDS)
        with theirs:
            theirs.setblocking(True)
            self.process = subprocess.Popen(
                [*script, str(os.getpid()), str(host_file_limit)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                # Some builds of Python cannot start without this one variable.
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                start_new_session=True,
            )

    def fork_keeper(self, streams: Sequence[int]) -> KeeperLink:
        ours, theirs = socket.socketpair()
        keeper = KeeperLink(ours)
        try:
            theirs.setblocking(True)
            socket.send_fds(self.requests, [supervisor.JOB], [theirs.fileno(), *streams])
            # macOS can collect a socket that is closed in flight, so ours stays open until the
            # answer. The supervisor never writes to `requests`: that is readable once it is dead.
            answers = select.poll()
            for end in (ours, self.requests):
                answers.register(end, select.POLLIN)
            answered = ours.fileno() in dict(answers.poll(_PATIENCE_SECONDS * 1000))
            ours.settimeout(_PATIENCE_SECONDS)
            kind, number = keeper.receive() if answered else (supervisor.ABANDONED, 0)
            if kind == supervisor.NOT_STARTED:
                raise OSError(number, os.strerror(number))
            if kind != supervisor.READY:
                raise ConnectionError("the process that supervises programs has died")
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
        keeper.pid = number
        return keeper

    def dismiss(self, seconds: float) -> None:
        with suppress(OSError):
            self.requests.shutdown(socket.SHUT_RDWR)
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.requests.close()


_lock = threading.Lock()
_current: _Supervisor | None = None


def new_keeper(streams: Sequence[int]) -> KeeperLink:
    """A keeper that waits for its job, and has `streams` as the program's first descriptors."""
    first = _live_supervisor()
    try:
        return first.fork_keeper(streams)
    except OSError as error:
        if not isinstance(error, ConnectionError | TimeoutError) and first is _live_supervisor():
            raise
    return _live_supervisor(instead_of=first).fork_keeper(streams)


def _live_supervisor(instead_of: _Supervisor | None = None) -> _Supervisor:
    global _current
    with _lock:
        if _current and (_current is instead_of or _current.process.poll() is not None):
            _current.dismiss(seconds=1)
            _current = None
        if _current is None:
            _current = _Supervisor()
        return _current


@cache
def _raise_file_limit() -> int:
    """Each program costs the worker a few descriptors. Returns the old limit, for programs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, hard, 10_240):
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                break
    return soft


@atexit.register
def _dismiss_supervisor() -> None:
    if _current:
        _current.dismiss(seconds=5)


def _forget_parents_supervisor() -> None:
    global _current, _lock
    if _current:
        _current.requests.close()
        _current.process.poll()  # Finds that it is no child of ours, and so will not warn.
    _current, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_supervisor)
