"""Any program as a host: the prompt on standard input, and an optional result in a file."""

import json
import os
import shutil
import signal
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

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
from loopx.model.budget import Usage
from loopx.model.host import HostReport, Obstacle
from loopx.model.limits import KB, MB, RESULT_FILE_BYTES
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command, HostSpec
from loopx.model.text import one_line
from loopx.process.environment import missing_program, program_of
from loopx.process.scratch import private_folder

_NO_COMMAND = Obstacle("The host has no command", "Set host.command in the goal")
_FIX = "Install it or make it executable on this worker, or correct host.command"
_FIX_IN_WORKSPACE = (
    "It must be executable in the goal's workspace, and committed if that is a git repository. A"
    ' goal with no workspace gets an empty folder: add workspace = "." to use the goal file\'s own'
)
_TURN_FIELDS = ("goal_id", "todo_id", "turn_key", "action")


class CommandHost:
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        return _missing(spec.command, env, cwd=None) if spec.command else _NO_COMMAND

    def run(self, call: HostCall) -> HostReport:
        if not (command := call.spec.command):
            return HostReport(trouble=_NO_COMMAND)
        version = one_line(os.path.basename(program_of(command) or "sh"), 60)
        if obstacle := _missing(command, call.env, call.workspace):
            return HostReport(trouble=obstacle, version=version)
        with ExitStack() as cleanup:
            try:
                folder = cleanup.enter_context(private_folder(outside=call.workspace))
                (folder / "request.json").write_bytes(_as_json(request_of(call)))
            except OSError as error:
                cause = f"The host's request could not be written: {error}"
                fix = "Free some space in this worker's temporary folder, or set TMPDIR"
                return HostReport(trouble=Obstacle(cause, fix), version=version)
            result = _ResultFile(folder / "result.json", call)
            turn = {f"LOOPX_{key.upper()}": call.request.get(key) or "" for key in _TURN_FIELDS}
            if (slot := call.request.get("slot")) is not None:
                turn["LOOPX_SLOT"] = str(slot)
            files = {"LOOPX_REQUEST": f"{folder}/request.json", "LOOPX_RESULT": str(result.path)}
            finished = call.runner.run(
                command,
                cwd=call.workspace,
                env={**call.env, **turn, **files},
                timeout=call.spec.timeout,
                stdin=call.request.get("prompt", "").encode(errors="replace"),
                on_stdout=call.log,
                on_stderr=call.log,
                on_wait=result.report_usage,
            )
            return _report(call, command, finished, result, version)


class _Unreadable(Exception):
    """Completes the sentence "The host's result file ..."."""


class _ResultFile:
    def __init__(self, path: Path, call: HostCall) -> None:
        self.path = path
        self.usage = Usage()
        self._call = call
        self._last_version: tuple[int, int] | None = None

    def report_usage(self) -> None:
        """Pass on a running host's usage. An unreadable file may be half written, and waits."""
        before = self.usage
        with suppress(OSError, _Unreadable):
            info = self.path.lstat()
            version = (info.st_mtime_ns, info.st_size)
            # Two quick writes can share a timestamp, so trust it only to spare a large read.
            if info.st_size < 16 * KB or version != self._last_version:
                self._last_version = version
                self.read()
        if self.usage != before:
            self._call.report_usage(self.usage)

    def read(self) -> object:
        """Read the file's JSON and note the usage in it. None if there is no file."""
        try:
            raw = self._bytes()
            result = json.loads(raw.decode(json.detect_encoding(raw), "replace"), strict=False)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _Unreadable(f"cannot be read: {error.strerror}") from error
        except RecursionError as error:
            raise _Unreadable("is nested too deeply") from error
        except ValueError as error:
            raise _Unreadable(f"is not JSON: {error}") from error
        self.usage = highest(self.usage, usage_in(result))
        return result

    def _bytes(self) -> bytes:
        if not stat.S_ISREG(self.path.lstat().st_mode):
            raise _Unreadable("is not a regular file")
        # It could be swapped for a FIFO at this very moment.
        with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > RESULT_FILE_BYTES:
                raise _Unreadable(f"is larger than {RESULT_FILE_BYTES // MB} MB")
            if not (raw := file.read(size)):
                raise _Unreadable("is empty")
            return raw


def _report(
    call: HostCall, command: Command, finished: Finished, file: _ResultFile, version: str
) -> HostReport:
    # The last usage is not passed to `call.report_usage`: a host that has ended needs no stopping.
    result, cause = None, ""
    try:
        result = file.read()
    except _Unreadable as error:
        cause = f"The host's result file {error}."
    if finished.ending is Ending.STOPPED:
        return HostReport(stopped=True, usage=file.usage, version=version)
    if result is None and _never_started(command, finished):
        obstacle = Obstacle(one_line(finished.output, 300), _FIX)
        return HostReport(trouble=obstacle, usage=file.usage, version=version)
    if finished.ending is Ending.TIMED_OUT:
        cause = timed_out(call)
    elif finished.code != 0:
        cause = _bad_exit(finished.code)
    if not cause:
        return report_of(result, file.usage, version, finished.output, summary_limit(call.request))
    cause += _full_disk_note(call.workspace, file.path.parent)
    return failure(cause, file.usage, version, finished.output)


def _missing(command: Command, env: Mapping[str, str], cwd: Path | None) -> Obstacle | None:
    if (program := missing_program(command, env, cwd)) is None:
        return None
    fix = _FIX_IN_WORKSPACE if "/" in program and not os.path.isabs(program) else _FIX
    return Obstacle(f'The host\'s program "{one_line(program)}" is missing or not executable', fix)


def _never_started(command: Command, finished: Finished) -> bool:
    """Tell a program that could not start from one that exited 126 or 127 by itself."""
    if finished.ending is not Ending.EXITED or finished.code not in (126, 127):
        return finished.ending is Ending.NOT_STARTED
    program, said = program_of(command), finished.output.strip()
    is_shells_complaint = said.startswith("/bin/sh: ") and "\n" not in said
    return isinstance(command, str) and is_shells_complaint and f" {program}: " in said


def _bad_exit(code: int) -> str:
    if code > 0:
        return f"The host exited with status {code}."
    return f"The host was killed by signal {-code} ({signal.strsignal(-code)})."


def _full_disk_note(*folders: Path) -> str:
    for folder in folders:
        with suppress(OSError):
            if shutil.disk_usage(folder).free < MB:
                return f" The disk that holds {folder} is full."
    return ""


def _as_json(request: Mapping[str, object]) -> bytes:
    return json.dumps(request, ensure_ascii=False).encode(errors="replace")
