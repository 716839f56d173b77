"""Folders that LoopX shares with a host: temporary ones, and safe ways into any of them.

A temporary folder's owner locks it. The kernel ends that lock with the owner, and `sweep` then
removes the folder.
"""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = "loopx-turn-"
_this_thread = threading.local()


def open_folders() -> list[Path]:
    """Return the live list of the private folders that this thread is using."""
    folders: list[Path] = vars(_this_thread).setdefault("folders", [])
    return folders


@contextmanager
def private_folder(outside: Path) -> Iterator[Path]:
    """Make a temporary folder beyond `outside`. A sandbox shows it to the host that made it."""
    workspace = outside.resolve()
    parent = next((p for p in _parents() if not p.resolve().is_relative_to(workspace)), None)
    while True:
        with ExitStack() as cleanup:
            made = tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True
            )
            folder = Path(cleanup.enter_context(made))
            # A sweep can take the folder before it is locked. Any other failure only means that
            # this file system has no locks, and then no sweep can get one either.
            with suppress(OSError):
                cleanup.enter_context(_locked(folder, fcntl.LOCK_EX))
            if folder.exists():
                open_folders().append(folder)
                cleanup.callback(open_folders().remove, folder)
                yield folder
                return


def sweep() -> None:
    """Remove this user's turn folders whose workers are dead."""
    for parent in set(_parents()):
        for folder in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if folder.lstat().st_uid == os.getuid():
                    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        shutil.rmtree(folder, ignore_errors=True)


def _parents() -> list[Path]:
    usual = [Path("/tmp"), Path("/var/tmp")]
    with suppress(FileNotFoundError):  # None of them can be written to.
        return [Path(tempfile.gettempdir()), *usual]
    return usual


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def open_inside(root: Path, path: Path) -> BinaryIO:
    """Open for reading a file under `root` that a host may have replaced.

    Raises OSError unless it is a regular file, with no link on the way from `root`.
    """
    with folder_inside(root, path.parent) as folder:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return open(descriptor, "rb")


@contextmanager
def folder_inside(root: Path, path: Path, *, make: bool = False) -> Iterator[int]:
    """Open a folder under `root`, as a descriptor. Raises OSError at a link on the way."""
    with ExitStack() as cleanup:
        at = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, at)
        for name in path.relative_to(root).parts:
            if name == "..":
                raise OSError(errno.EINVAL, "leads out of its folder", str(path))
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=at)
            at = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at)
            cleanup.callback(os.close, at)
        yield at
