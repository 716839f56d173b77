"""File operations that never follow a link which a host may have planted."""

import glob
import os
import shutil
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice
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
DEPENDENCIES = frozenset({".venv", "node_modules"})
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta/history")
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


def matching(folder: Path, pattern: str) -> list[Path]:
    """As `Path.glob`, which in Python 3.11 fails if a folder vanishes, as git's folders do."""
    names = glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True)
    return [folder / name for name in names]


def stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_recent(status: os.stat_result) -> bool:
    """Whether another write could still leave the file with the same stamp."""
    return time.time_ns() - status.st_ctime_ns < _COARSEST_CLOCK_NS


def as_text(name: str, errors: str = "backslashreplace") -> str:
    """Make text that JSON can carry, even of bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors=errors)


def folders_of(name: str) -> list[str]:
    """List the folders around a path, outermost first, each with a final slash."""
    return list(accumulate(f"{part}/" for part in name.rstrip("/").split("/")[:-1]))


def is_within(name: str, names: Container[str]) -> bool:
    return name in names or any(folder in names for folder in folders_of(name))


def is_cache(name: str) -> bool:
    """Whether this is something that tools make again by themselves."""
    return any(part in CACHES and part not in DEPENDENCIES for part in name.split("/"))


def environment_of(name: str) -> str:
    """Name the virtual environment that this file is the mark of, if it is one."""
    marks = (mark for mark in ENVIRONMENT_MARKS if name.endswith(f"/{mark}"))
    return next((name.removesuffix(mark) for mark in marks), "")


def is_folder(path: Path | str) -> bool:
    """Whether this is a real folder, and not a link to one."""
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def sample(root: Path, name: str, count: int) -> list[str]:
    """Name a folder's files if it has at most `count`, and otherwise the folder or file itself."""
    if not is_folder(root / name):
        return [name]
    inside = [name + file for file, _ in islice(walk(root / name, lambda _: True), count + 1)]
    return sorted(inside) if len(inside) <= count else [name]


def is_direct(root: Path, name: str) -> bool:
    """Whether real folders lead to `root/name`, with no link on the way."""
    return all(is_folder(f"{root}/{folder[:-1]}") for folder in folders_of(name))


def read(root: Path, name: str) -> bytes:
    """Read a plain file under `root`. Empty if it is missing, or is reached through a link."""
    path = f"{root}/{name}"
    with suppress(OSError):
        is_plain = stat.S_ISREG(os.lstat(path).st_mode)
        if is_plain and is_direct(root, name) and ".." not in name.split("/"):
            with open(path, "rb", buffering=0) as file:
                return file.readall()
    return b""


def write(root: Path, name: str, content: bytes) -> None:
    """Make `root/name` a plain file with this content, whatever stands in the way."""
    if not content or read(root, name) != content:
        make_folders(root, os.path.dirname(name))
        remove(root / name)
        (root / name).write_bytes(content)


def remove(path: Path) -> None:
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # A locked folder, as in Go's cache of modules.
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in filter(is_folder, (Path(parent, name) for name in folders)):
                folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def displace(root: Path, name: str, to: Path) -> None:
    """Move `root/name` to `to/name`, and likewise any file or link where its folders should be."""

    def move(path: Path) -> None:
        if path.is_symlink() or path.is_file() or path.is_dir():
            inside = path.relative_to(root)
            to.mkdir(parents=True, exist_ok=True)
            make_folders(to, str(inside.parent))
            remove(to / inside)
            shutil.move(path, to / inside)
        else:
            path.unlink(missing_ok=True)

    make_folders(root, os.path.dirname(name), move)
    move(root / name)


def make_folders(root: Path, name: str, clear: Callable[[Path], None] = remove) -> None:
    """Make `root/name` a real, writable folder, and `clear` any file or link in the way."""
    folder = root
    for part in Path(name).parts:
        folder /= part
        if not is_folder(folder):
            if os.path.lexists(folder):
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
