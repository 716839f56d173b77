"""A running program's standard streams, served from one thread in bounded memory."""

import os
import select
from collections.abc import Callable
from contextlib import suppress

from loopx.model.limits import KB, MB
from loopx.model.units import Millis

Reader = Callable[[bytes], None] | None

_CHUNK = 64 * KB
_KEPT_OUTPUT = 32 * KB
_LARGEST_PIPE = 1 * MB


class Pipes:
    def __init__(self, stdin: bytes | int, on_stdout: Reader, on_stderr: Reader) -> None:
        self._stdin = stdin if isinstance(stdin, int) else None
        self._unsent = memoryview(b"" if isinstance(stdin, int) else stdin)
        self._on_stdout, self._on_stderr = on_stdout, on_stderr
        self._readers: dict[int, Reader] = {}
        self._ours: set[int] = set()
        self._theirs: list[int] = []
        self._tail = b""
        self._poller = select.poll()

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def open(self) -> tuple[int, int, int]:
        """The program's ends. Streams with one reader share a pipe, which keeps their order."""
        if (stdin := self._stdin) is None:
            stdin, writer = os.pipe()
            self._adopt(writer, select.POLLOUT, theirs=stdin)
        stdout = self._open_output(self._on_stdout)
        if self._on_stderr == self._on_stdout:
            return stdin, stdout, stdout
        return stdin, stdout, self._open_output(self._on_stderr)

    def close_programs_ends(self) -> None:
        while self._theirs:
            os.close(self._theirs.pop())

    def serve(self, wait: Millis, until_readable: int) -> bool:
        """Move at most one chunk on each stream. True if `until_readable` can be read."""
        self._poller.register(until_readable, select.POLLIN)
        ready = [fd for fd, _ in self._poller.poll(max(wait, 0))]
        for fd in ready:
            if fd in self._readers:
                self._read(fd)
            elif fd != until_readable:
                self._write(fd)
        return until_readable in ready

    def drain(self) -> None:
        """Take what is left. An outside daemon may have been handed a pipe, so never wait."""
        for fd in list(self._readers):
            for _ in range(_LARGEST_PIPE // _CHUNK):
                if not self._read(fd):
                    break

    def close(self) -> None:
        self.close_programs_ends()
        while self._ours:
            os.close(self._ours.pop())

    def _open_output(self, reader: Reader) -> int:
        ours, theirs = os.pipe()
        self._adopt(ours, select.POLLIN, theirs)
        self._readers[ours] = reader
        return theirs

    def _adopt(self, ours: int, event: int, theirs: int) -> None:
        self._ours.add(ours)
        self._theirs.append(theirs)
        os.set_blocking(ours, False)
        self._poller.register(ours, event)

    def _read(self, fd: int) -> bool:
        try:
            chunk = os.read(fd, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self._retire(fd)
            return False
        self._tail = (self._tail + chunk)[-_KEPT_OUTPUT:]
        if reader := self._readers[fd]:
            reader(chunk)
        return True

    def _write(self, fd: int) -> None:
        try:
            with suppress(BlockingIOError):
                self._unsent = self._unsent[os.write(fd, self._unsent[:_CHUNK]) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._retire(fd)

    def _retire(self, fd: int) -> None:
        self._poller.unregister(fd)
        self._readers.pop(fd, None)
        self._ours.remove(fd)
        os.close(fd)
