"""Probes: one look at a command, a URL or a file, within a time limit and an output limit."""

import hashlib
import os
import shlex
import stat
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from loopx.integrations import http
from loopx.model.limits import KB, PROBE_OUTPUT_BYTES
from loopx.model.process import Ending, StopReason
from loopx.model.spec import Command, MonitorSpec
from loopx.model.text import digest, printable
from loopx.model.units import SECOND, Millis, format_duration
from loopx.process.environment import Redactor, missing_program, redact
from loopx.process.runner import LeasedRunner

_SHOWN_BYTES = 16 * KB
_LISTED_NAMES = 10_000
_SHELL_COULD_NOT_START = (126, 127)


class Reading(Struct, frozen=True):
    succeeded: bool = False
    result_hash: str | None = None
    text: str = ""
    """The status and the start of the output, without secrets."""
    error: str = ""
    """Why the probe could not start, connect or finish."""


def named_paths(spec: MonitorSpec) -> Sequence[str]:
    """What the probe may mean as paths: its file, or the words of its command."""
    if not isinstance(spec.command, str):
        return spec.command or ([spec.file] if spec.file else [])
    words = shlex.shlex(spec.command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError:
        return spec.command.split()


def probe_command(
    command: Command,
    cwd: Path,
    env: Mapping[str, str],
    timeout: Millis,
    cancelled: Callable[[], bool],
) -> Reading:
    if program := missing_program(command, env, cwd):
        return _failed(f"could not start {program}: it is missing, or not executable")
    runner, out, err = LeasedRunner(timeout + SECOND), _Stream(), _Stream()
    finished = runner.run(
        command,
        cwd=cwd,
        env=env,
        timeout=timeout,
        on_stdout=out.add,
        on_stderr=err.add,
        on_wait=lambda: runner.stop(StopReason.SHUTDOWN) if cancelled() else None,
    )
    code, output = finished.code, _shown(out.start) + _shown(err.start)
    if finished.ending is Ending.NOT_STARTED:
        return _failed(finished.output)
    if finished.ending is not Ending.EXITED:
        return _failed(f"it did not finish within {format_duration(timeout)}")
    if code < 0:
        return _failed(f"it was killed by signal {-code}")
    if code in _SHELL_COULD_NOT_START and isinstance(command, str):
        return _failed(f"the shell could not start a program: {_shown(err.start)}")
    # Apart, since the order in which two streams arrive is chance.
    return _result(code == 0, f"exit {code}", output, out.hash.digest() + err.hash.digest())


def probe_url(url: str, timeout: Millis, cancelled: Callable[[], bool]) -> Reading:
    try:
        page = http.request(
            "GET", url, timeout=timeout, most_bytes=PROBE_OUTPUT_BYTES, cancelled=cancelled
        )
    except http.HttpError as error:
        return _failed(str(error))
    return _result(page.ok, f"HTTP {page.status}", _shown(page.body), page.body)


def probe_file(path: Path) -> Reading:
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return _result(False, "missing")
    except OSError as error:
        return _failed(f"could not look at {path}: {error.strerror}")
    try:
        if stat.S_ISDIR(mode):
            return _read_folder(path)
        # Opening a FIFO or a device can block, or take what was meant for another reader.
        return _read_file(path) if stat.S_ISREG(mode) else _result(True, "exists")
    except PermissionError:
        return _result(True, "exists, and may not be read")
    except OSError as error:
        return _failed(f"could not read {path}: {error.strerror}")


def _read_file(path: Path) -> Reading:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        content = file.read(PROBE_OUTPUT_BYTES) or b""
        status = os.fstat(file.fileno())
    rest = f"{status.st_size} {status.st_mtime_ns}" if status.st_size > PROBE_OUTPUT_BYTES else ""
    return _result(True, "exists", _shown(content), content + rest.encode())


def _read_folder(path: Path) -> Reading:
    with os.scandir(os.fsencode(path)) as entries:
        listing = b"\n".join(sorted(entry.name for entry in islice(entries, _LISTED_NAMES)))
    return _result(True, "exists, as a folder", _shown(listing), listing)


class _Stream:
    """All of it counts toward the hash, and only its start is kept."""

    def __init__(self) -> None:
        self.hash, self.start = hashlib.sha256(), b""

    def add(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        if len(self.start) <= _SHOWN_BYTES:
            self.start += chunk


def _shown(output: bytes) -> str:
    redactor = Redactor()
    start = redactor.feed(output[:_SHOWN_BYTES])
    # What is held back at a cut may be the first half of a secret.
    end = redactor.flush() if len(output) <= _SHOWN_BYTES else b""
    return printable((start + end).decode(errors="replace"))


def _result(succeeded: bool, status: str, output: str = "", content: bytes = b"") -> Reading:
    result_hash = digest(f"{status}\n".encode() + content, 32)
    return Reading(succeeded, result_hash, f"{status}\n{output}".rstrip())


def _failed(problem: str) -> Reading:
    return Reading(error=redact(problem))
