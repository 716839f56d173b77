"""The supervisor and its keepers: the processes that stand between a worker and its programs.

A worker starts one supervisor, which forks a keeper for each program. The keeper is the program's
parent and adopts its orphans, so it can always find the whole tree. It needs nothing from the
worker to end that tree on time. Should a keeper be killed, the supervisor adopts the tree and ends
it.

This file runs as a script with the standard library alone, which keeps each keeper small.
Only Linux lets a process adopt orphans. Elsewhere a keeper walks the tree of processes.
"""

import errno
import fcntl
import gc
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable, Container
from contextlib import suppress

MESSAGE = struct.Struct("=cq")
"""A kind and a number. Small enough that a socket never splits one."""

# From the worker: the size of the job that follows, a new deadline, stop gently, kill now.
JOB, DEADLINE, STOP, KILL = b"j", b"d", b"s", b"k"
# From the keeper: its pid, an errno, and the endings, each with the program's exit status.
READY, NOT_STARTED = b"R", b"N"
EXITED, TIMED_OUT, STOPPED, EXPIRED, ABANDONED = b"X", b"T", b"S", b"E", b"A"

SIGNAL_GRACE = 400
"""Milliseconds from SIGINT to SIGTERM, and from SIGTERM to the kill."""

_WALK_INTERVAL = 500
_LINUX = sys.platform == "linux"
_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_PR_SET_CHILD_SUBREAPER = 36
_RESETTABLE = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def now() -> int:
    """Milliseconds on a clock that all processes share, and that runs on through a suspend."""
    return time.clock_gettime_ns(_CLOCK) // 1_000_000


class Keeper:
    """Runs one program, and reports its ending only when the whole tree is gone."""

    def __init__(self, worker: int, supervisor: int, child_exits: int) -> None:
        self.worker, self.supervisor, self.child_exits = worker, supervisor, child_exits
        self.poller = select.poll()
        for fd in (worker, supervisor, child_exits):
            self.poller.register(fd, select.POLLIN)
        self.deadline = self.program = 0
        self.code: int | None = None
        self.groups: set[int] = set()
        """Where orphans cannot be adopted: the process groups seen in the program's tree."""
        self.has_children = True
        self.stop_asked = self.abandoned = False

    def keep(self) -> None:
        os.write(self.worker, MESSAGE.pack(READY, os.getpid()))
        _, size = MESSAGE.unpack(_read_exactly(self.worker, MESSAGE.size))
        argv, env, cwd, timeout, self.deadline = marshal.loads(_read_exactly(self.worker, size))
        self._listen(until=0)
        ending = self._cut_off() or (STOPPED if self.stop_asked else None)
        if not ending:
            try:
                self.program = _spawn(argv, env, cwd)
            except OSError as error:
                os.write(self.worker, MESSAGE.pack(NOT_STARTED, error.errno or errno.EINVAL))
                return
            try:
                _kill_when_this_process_dies(self.program)
                ending = self._watch(now() + timeout)
            finally:
                self._kill_tree()
        code = -signal.SIGKILL if self.code is None else self.code
        os.write(self.worker, MESSAGE.pack(ending, code))

    def _watch(self, times_out_at: int) -> bytes:
        next_walk = now() + _WALK_INTERVAL
        while self.code is None:
            if ending := self._cut_off():
                return ending
            if self.stop_asked or now() >= times_out_at:
                ending = STOPPED if self.stop_asked else TIMED_OUT
                self._ask_to_end()
                return ending
            if now() >= next_walk:  # Each walk ends a child, which wakes `_listen`.
                self._walk_tree()
                next_walk = now() + _WALK_INTERVAL
            self._listen(until=times_out_at)
        return EXITED

    def _cut_off(self) -> bytes | None:
        if self.abandoned:
            return ABANDONED
        return EXPIRED if now() >= self.deadline else None

    def _ask_to_end(self) -> None:
        for request in (signal.SIGINT, signal.SIGTERM):
            self._walk_tree()
            with suppress(OSError):
                os.killpg(self.program, request)
            patience = now() + SIGNAL_GRACE
            while now() < patience:
                if not self.has_children or self._cut_off():
                    return
                self._listen(until=patience)

    def _listen(self, until: int) -> None:
        # poll's own timer stands still during a suspend, so look at the clock twice a second.
        wait = max(0, min(min(until, self.deadline) - now(), 500))
        for fd, _ in self.poller.poll(wait):
            if fd == self.child_exits:
                os.read(fd, 4096)
                self._reap()
            elif fd == self.worker:
                self._take_orders()
            else:
                self.abandoned = True

    def _take_orders(self) -> None:
        orders = b""
        with suppress(OSError):
            orders = os.read(self.worker, MESSAGE.size * 400)
        self.abandoned |= not orders
        for kind, number in MESSAGE.iter_unpack(orders):
            if kind == DEADLINE:
                self.deadline = number
            self.stop_asked |= kind == STOP
            self.abandoned |= kind == KILL

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.program:
                    self.code = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            self.has_children = False

    def _walk_tree(self) -> None:
        """Note the groups of the program's descendants, while their parents still lead to them."""
        if not _LINUX:
            self.groups = _groups_below({self.program, *self.groups})

    def _kill_tree(self) -> None:
        self._walk_tree()
        for group in (self.program, *self.groups):
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        while self.has_children and _kill_children():
            os.read(self.child_exits, 4096)
            self._reap()


class Supervisor:
    """Forks keepers until its worker is gone."""

    def __init__(self, requests: socket.socket, worker_pid: int, host_file_limit: int) -> None:
        self.requests, self.worker_pid, self.host_file_limit = requests, worker_pid, host_file_limit
        self.adopt_orphans = _orphan_adopter()
        self.child_exits = _pipe_of_child_exits()
        self.lifeline = os.pipe()  # Keepers see it close when this process dies.
        # A keeper's socket stays open here too, so that the worker hears of a killed keeper
        # only once its tree is gone.
        self.keepers: dict[int, int] = {}
        self.orphaned: list[int] = []

    def serve(self) -> None:
        self.adopt_orphans()
        poller = select.poll()
        poller.register(self.requests, select.POLLIN)
        poller.register(self.child_exits[0], select.POLLIN)
        # A fork of the worker can keep the sockets open after the worker has died.
        while os.getppid() == self.worker_pid:
            ready = dict(poller.poll(250 if self.keepers else None))
            if self.child_exits[0] in ready:
                self._reap()
            if self.requests.fileno() in ready and not self._take_request():
                break
        while _kill_children():
            self._reap()

    def _take_request(self) -> bool:
        request, fds, _, _ = socket.recv_fds(self.requests, 1, 5)
        if len(fds) >= 4:
            try:
                if (pid := os.fork()) == 0:
                    self._become_keeper(fds[0], fds[1:])
                self.keepers[pid] = fds.pop(0)
            except OSError as error:
                with suppress(OSError):
                    os.write(fds[0], MESSAGE.pack(NOT_STARTED, error.errno or errno.EAGAIN))
        for fd in fds:
            os.close(fd)
        return bool(request)

    def _become_keeper(self, worker: int, streams: list[int]) -> None:
        status = 1
        try:
            os.close(3)
            for number, fd in enumerate(streams):
                os.dup2(fd, number)
            os.dup2(self.lifeline[0], 4, inheritable=False)  # Lower than any received fd.
            os.dup2(worker, 5, inheritable=False)
            os.closerange(6, max(worker, *streams, *self.keepers.values(), *self.orphaned) + 1)
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (self.host_file_limit, hard))
            self.adopt_orphans()
            Keeper(worker=5, supervisor=4, child_exits=_pipe_of_child_exits()[0]).keep()
            status = 0
        except (EOFError, ConnectionError):
            pass  # The worker has gone.
        except Exception:
            sys.excepthook(*sys.exc_info())  # Into the program's output, where people look.
        finally:
            os._exit(status)

    def _reap(self) -> None:
        os.read(self.child_exits[0], 4096)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if (fd := self.keepers.pop(child[0], None)) is None:
                    continue
                if child[1]:
                    self.orphaned.append(fd)
                else:
                    os.close(fd)
        if self.orphaned and not _kill_children(spare=self.keepers):
            while self.orphaned:
                os.close(self.orphaned.pop())


def _spawn(argv: list[bytes], env: dict[bytes, bytes], cwd: bytes) -> int:
    os.chdir(cwd)
    path = argv[0] if b"/" in argv[0] else _find(argv[0], env.get(b"PATH", os.defpath.encode()))
    os.setsid()  # Some builds of Python, such as conda-forge's, lack posix_spawn's own setsid.
    return os.posix_spawn(path, argv, env, setpgroup=0, setsigdef=_RESETTABLE)


def _find(name: bytes, search_path: bytes) -> bytes:
    for folder in search_path.split(b":"):
        candidate = (folder or b".") + b"/" + name
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    raise OSError(errno.ENOENT, "not on PATH")


def _kill_when_this_process_dies(group: int) -> None:
    """Have the kernel kill the group even if worker, supervisor and keeper are killed together.

    When either end of this pipe closes, the other end's owner is sent the chosen signal.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            for end in os.pipe():
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _kill_children(spare: Container[int] = ()) -> bool:
    """Kill one generation, whose orphans are the next. An unreaped child's pid is never stale."""
    killed = False
    for pid in _children():
        if pid not in spare:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            with suppress(OSError):  # One that became another user is beyond reach.
                os.kill(pid, signal.SIGKILL)
                killed = True
    return killed


def _groups_below(groups: set[int]) -> set[int]:
    """Those of the process groups that still exist, and the groups of all their descendants."""
    import subprocess

    columns = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="]
    try:
        listing = subprocess.check_output(columns, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return groups
    table = [tuple(map(int, line.split())) for line in listing.splitlines()]
    found: dict[int, int] = {}
    while more := {
        pid: group
        for pid, parent, group in table
        if pid not in found and (parent in found or group in groups)
    }:
        found |= more
        groups = groups | set(more.values())
    return set(found.values())


def _children() -> list[int]:
    if not _LINUX:
        return []
    me = os.getpid()
    with suppress(FileNotFoundError), open(f"/proc/{me}/task/{me}/children", "rb", 0) as listing:
        return [int(pid) for pid in listing.read().split()]
    # Some kernels are built without that file.
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and _parent_of(pid) == me]


def _parent_of(pid: str) -> int | None:
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", 0) as stat:
        return int(stat.read().rpartition(b")")[2].split()[1])
    return None


def _orphan_adopter() -> Callable[[], object]:
    if not _LINUX:
        return lambda: None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _pipe_of_child_exits() -> tuple[int, int]:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader, writer


def _read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(fd, size - len(data))):
            raise EOFError
        data += more
    return data


def main(worker_pid: int, host_file_limit: int) -> None:
    """Requests arrive on standard input, which is a socket."""
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)  # A worker that is shutting down still needs us.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    gc.disable()  # A collection would copy the pages that keepers share.
    Supervisor(socket.socket(fileno=0), worker_pid, host_file_limit).serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
