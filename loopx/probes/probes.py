"""Probes: one look at a command, a URL or a file, within a time limit and an output limit."""

import hashlib
import os
import re
import shlex
import stat
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from loopx.integrations import http
from loopx.model.limits import KB, PROBE_OUTPUT_BYTES
from loopx.model.monitor import Observation
from loopx.model.process import Ending, Runner, StopReason
from loopx.model.spec import Command, MonitorMode, MonitorSpec
from loopx.model.text import digest, one_line, printable
from loopx.model.units import DAY, SECOND, Millis, format_duration
from loopx.process.environment import Redactor, allowed_environment, missing_program, redact
from loopx.process.runner import LeasedRunner

_SHOWN_BYTES = 16 * KB
_LISTED_NAMES = 10_000
_LONGEST_WAIT = DAY
_SHELL_COULD_NOT_START = (126, 127)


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
    confine: Callable[[LeasedRunner], Runner] = lambda runner: runner,
) -> Observation:
    if program := missing_program(command, env, cwd):
        return _failed(f"could not start {program}: it is missing, or not executable")
    runner, out, err = LeasedRunner(timeout + SECOND), _Stream(), _Stream()
    finished = confine(runner).run(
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


def probe_url(
    spec: MonitorSpec,
    etag: str = "",
    cancelled: Callable[[], bool] = lambda: False,
    refusal: http.Refusal = lambda host, port: None,
) -> Observation:
    """Fetch the monitor's page. If it still has this `etag`, the reading has no hash."""
    assert spec.url is not None
    variables = allowed_environment(spec.headers.values())
    if unset := [name for name in spec.headers.values() if not variables.get(name)]:
        return _failed(f"this worker cannot give it the variable {unset[0]}, which `headers` names")
    headers = {header: variables[name].strip() for header, name in spec.headers.items()}
    try:
        page = http.request(
            "GET",
            spec.url,
            headers=headers | ({"If-None-Match": etag} if etag else {}),
            timeout=spec.timeout,
            most_bytes=PROBE_OUTPUT_BYTES,
            cancelled=cancelled,
            refusal=refusal,
        )
    except http.HttpError as error:
        return _failed(str(error))
    if page.status == 304 and etag:
        return Observation(etag=etag)
    reading = _read_page(spec, page)
    return replace(reading, wait=0 if page.ok else min(page.retry_after or 0, _LONGEST_WAIT))


def _read_page(spec: MonitorSpec, page: http.Response) -> Observation:
    status = answer = f"HTTP {page.status}"
    if page.redirected_to:
        answer += f" from {one_line(redact(page.redirected_to), 120)}, after a redirect"
    # GitHub, for one, says "slow down" with a 403.
    if page.status == 429 or (page.status == 403 and page.retry_after is not None):
        return _failed(f"{answer}, which asks for fewer requests")
    lacks_text = page.ok and spec.expect is not None and not _has_text(page, spec.expect)
    if lacks_text:
        answer += ", without the expected text"
        if spec.mode is not MonitorMode.WAIT:
            return _failed(answer)
    is_server_error, etag = page.status >= 500, page.headers.get("etag", "")
    # An error page often has the time or a request's id.
    reading = _result(page.ok and not lacks_text, status, "", b"" if is_server_error else page.body)
    return replace(
        reading,
        text=f"{answer}\n{_shown(page.body)}".rstrip(),
        answer=answer,
        etag=etag if page.ok and re.fullmatch("[ -~]{1,200}", etag) else "",
        is_server_error=is_server_error,
    )


def _has_text(page: http.Response, text: str) -> bool:
    named = re.search(r'charset="?([\w-]+)', page.headers.get("content-type", ""))
    try:
        return text in page.body.decode(named[1] if named else "utf-8", errors="replace")
    except (LookupError, UnicodeError):
        return text.encode() in page.body


def probe_file(path: Path) -> Observation:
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


def _read_file(path: Path) -> Observation:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        content = file.read(PROBE_OUTPUT_BYTES) or b""
        status = os.fstat(file.fileno())
    rest = f"{status.st_size} {status.st_mtime_ns}" if status.st_size > PROBE_OUTPUT_BYTES else ""
    return _result(True, "exists", _shown(content), content + rest.encode())


def _read_folder(path: Path) -> Observation:
    with os.scandir(os.fsencode(path)) as entries:
        listing = b"\n".join(sorted(entry.name for entry in islice(entries, _LISTED_NAMES)))
    return _result(True, "exists, as a folder", _shown(listing), listing)


class _Stream:
    """A stream of output: a hash of all of it, and its start."""

    def __init__(self) -> None:
        self.hash, self.start = hashlib.sha256(), b""

    def add(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        if len(self.start) <= _SHOWN_BYTES:
            self.start += chunk


def _shown(output: bytes) -> str:
    redactor = Redactor()
    start = redactor.feed(output[:_SHOWN_BYTES])
    # What the redactor keeps back at a cut may be the first half of a secret.
    end = redactor.flush() if len(output) <= _SHOWN_BYTES else b""
    return printable((start + end).decode(errors="replace"))


def _result(succeeded: bool, status: str, output: str = "", content: bytes = b"") -> Observation:
    result_hash = digest(f"{status}\n".encode() + content, 32)
    return Observation(result_hash, succeeded, f"{status}\n{output}".rstrip())


def _failed(problem: str) -> Observation:
    return Observation(error=redact(problem))
