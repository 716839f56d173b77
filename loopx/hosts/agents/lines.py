"""Reads JSON Lines as they arrive, from a pipe or a growing file, in bounded memory."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from loopx.model.limits import KB, RESULT_BYTES
from loopx.process.scratch import open_inside

T = TypeVar("T")

# Claude's last event holds the result twice, once with escapes.
LONGEST_LINE = 3 * RESULT_BYTES


class Lines:
    """Joins chunks into lines. An overlong line is dropped, and the next is read as usual."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line = on_line
        self._line = bytearray()
        self._overlong = False

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            self.end_line()
        self._extend(rest)

    def end_line(self) -> None:
        line, self._line, self._overlong = bytes(self._line), bytearray(), False
        if line.strip():
            self._on_line(line)

    def _extend(self, piece: bytes) -> None:
        if self._overlong or len(self._line) + len(piece) > LONGEST_LINE:
            self._line, self._overlong = bytearray(), True
        else:
            self._line += piece


class ConversationFile:
    """Follows the file in which a program keeps a conversation. It may not exist yet.

    A sandboxed program can write all that is `within` a folder, so no link there is followed.
    """

    def __init__(
        self, folder: Path, pattern: str, on_line: Callable[[bytes], None], within: Path | None
    ) -> None:
        self._folder, self._within = folder, within
        self._pattern = pattern
        self._lines = Lines(on_line)
        self._path: Path | None = None
        self._offset = 0

    def skip_history(self, conversation_id: str) -> bool:
        """Leave out the earlier turns, which were charged already. False if there is no file."""
        with contextlib.suppress(OSError):
            if path := self._find(conversation_id):
                with self._open(path) as file:
                    self._offset = file.seek(0, os.SEEK_END)
                return True
        return False

    def catch_up(self, conversation_id: str) -> None:
        for chunk in self._new_chunks(conversation_id):
            self._offset += len(chunk)
            self._lines.feed(chunk)

    def _new_chunks(self, conversation_id: str) -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            if path := self._find(conversation_id):
                with self._open(path) as file:
                    file.seek(self._offset)
                    yield from iter(lambda: file.read(256 * KB), b"")

    def _open(self, path: Path) -> BinaryIO:
        return open_inside(self._within or path.parent, path)

    def _find(self, conversation_id: str) -> Path | None:
        if self._path is None:
            self._path = next(self._folder.glob(self._pattern.format(conversation_id)), None)
        return self._path


def parse_json(text: str | bytes) -> object:
    """Parse JSON, or return None. Unlike msgspec's, this parser takes half a surrogate pair."""
    try:
        return json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def convert(data: object, shape: type[T]) -> T | None:
    """Convert data to a shape, or return None: most releases add new kinds of event."""
    try:
        return msgspec.convert(data, shape)
    except (msgspec.ValidationError, UnicodeError):
        return None
