"""Lends an agent program its login, and keeps the user's file fresh when it renews that login."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from loopx.model.limits import MB
from loopx.process.scratch import folder_inside, open_inside


@contextmanager
def lent_logins(
    folder: Path, logins: Mapping[str, Path], *, only_folders: bool = False
) -> Iterator[Callable[[], None]]:
    """Copy each login to its name below `folder`. Yields a function that carries changes over.

    Renewing a login ends the old one, so call the function often, and not only at the end.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in logins:
        with suppress(OSError), folder_inside(folder, (folder / name).parent, make=True):
            pass
    logins = {} if only_folders else logins
    with ExitStack() as cleanup:
        users = cleanup.enter_context(folder_inside(folder, folder))
        fcntl.flock(users, fcntl.LOCK_SH)
        lent = [_Login(folder, folder / name, original) for name, original in logins.items()]

        def synchronise() -> None:
            for login in lent:
                with suppress(OSError):  # Tried again at the next call.
                    login.synchronise()

        synchronise()
        try:
            yield synchronise
        finally:
            synchronise()
            with suppress(OSError):  # Another turn of the goal is using the copies.
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for login in lent:
                    login.remove_copy()


class _Login:
    def __init__(self, root: Path, copy: Path, original: Path) -> None:
        self._root, self._copy, self._original = root, copy, original
        self._shared: bytes | None = None
        """What both files last contained."""

    def synchronise(self) -> None:
        original = self._original.read_bytes()
        if original != self._shared:
            _replace(self._root, self._copy, original)
            self._shared = original
            return
        with open_inside(self._root, self._copy) as file:
            copy = file.read(MB)
        if copy != original and _fields(copy) & _fields(original):
            with open(self._original, "r+b") as users:  # In place: it may be a container's mount.
                users.write(copy)
                users.truncate()
            self._shared = copy

    def remove_copy(self) -> None:
        with suppress(OSError), folder_inside(self._root, self._copy.parent) as folder:
            os.unlink(self._copy.name, dir_fd=folder)


def _fields(content: bytes) -> set[str]:
    """Return the fields of a JSON object that have a value. A half-written file has none."""
    with suppress(ValueError, RecursionError, AttributeError):
        return {name for name, value in json.loads(content).items() if value}
    return set()


def _replace(root: Path, path: Path, content: bytes) -> None:
    draft = f".{path.name}.draft"
    with folder_inside(root, path.parent) as folder:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
            file.write(content)
        os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
