"""File operations that never follow a link which a host may have planted."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import DecodeError, msgpack

from loopx.errors import WorkspaceError

Record = TypeVar("Record")

CACHES = frozenset(
    {
        ".DS_Store",
        ".coverage",
        ".eslintcache",
        ".hypothesis",
        ".mypy_cache",
        ".nox",
        ".pytest_cache",
        ".ruff_cache",
        ".tox",
        ".venv",
        "__pycache__",
        "node_modules",
    }
)
_COARSEST_CLOCK_NS = 2_000_000_000


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"The workspace could not be read or written: {error}") from error


def walk(root: Path, enter: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders, caches and `.git`, in the folders that `enter` accepts."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(f"{root}/{prefix}") as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        for entry in entries:
            if entry.name in CACHES or entry.name == ".git":
                continue
            name = prefix + entry.name
            with suppress(FileNotFoundError, PermissionError):
                if not entry.is_dir(follow_symlinks=False):
                    yield name, entry.stat(follow_symlinks=False)
                elif enter(name):
                    pending.append(f"{name}/")


def stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_recent(status: os.stat_result) -> bool:
    """Whether another write could still leave the file with the same stamp."""
    return time.time_ns() - status.st_ctime_ns < _COARSEST_CLOCK_NS


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def make_folders(root: Path, name: str, clear: Callable[[Path], None] = remove) -> None:
    """Make `root/name` a real, writable folder, and `clear` any file or link in the way."""
    folder = root
    for part in Path(name).parts:
        folder /= part
        if folder.is_symlink() or folder.is_file():
            clear(folder)
        folder.mkdir(exist_ok=True)
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def load(path: Path, kind: type[Record]) -> Record | None:
    try:
        return msgpack.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except DecodeError as error:
        raise WorkspaceError(f"{path} is damaged ({error}). Delete it to start afresh.") from error


def save(path: Path, record: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgpack.encode(record))
    draft.replace(path)
