"""A goal's `copy`: untracked files of the user's checkout that the workspace needs."""

import glob
import os
import shutil
from collections.abc import Container, Iterator
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.process import Runner
from loopx.workspaces import files
from loopx.workspaces.location import Location


def find(location: Location, entries: tuple[str, ...], tracked: Container[str]) -> list[str]:
    """The files to copy, named from the top of the repository."""
    if entries and not location.checkout:
        raise WorkspaceError(
            "copy: a workspace that is a URL has no checkout to copy from. "
            "Have setup make those files."
        )
    names = (name for entry in entries for name in _expand(location, entry))
    return [name for name in names if name not in tracked]


def refresh(location: Location, names: list[str], runner: Runner) -> None:
    for name in names:
        original, copy = Path(location.checkout, name), location.top / name
        runner.ensure_leased()
        files.make_folders(location.top, os.path.dirname(name))
        if not os.path.lexists(copy) or _outline(copy) != _outline(original):
            files.remove(copy)
            # The content, never a link: a host would write through that into the checkout.
            shutil.copy2(original, copy)


def _expand(location: Location, entry: str) -> Iterator[str]:
    checkout, source = Path(location.checkout), Path(location.source)
    matches = [entry]
    if not os.path.lexists(source / entry):
        matches = glob.glob(entry, root_dir=source, recursive=True)
    if not matches:
        raise WorkspaceError(
            f"copy: {source} has no {entry!r}. Create it, or take it off the list."
        )
    for match in matches:
        path = _confined(Path(os.path.normpath(source / match)), checkout, entry)
        if path.name in files.CACHES and path.is_dir():
            raise WorkspaceError(
                f"copy: {entry!r} would not work in another folder. Have setup make it."
            )
        inside = [path / name for name, _ in files.walk(path, lambda _: True)]
        for file in filter(Path.is_file, inside or [path]):
            yield str(_confined(file, checkout, entry).relative_to(checkout))


def _confined(path: Path, checkout: Path, entry: str) -> Path:
    for form in (path, Path(os.path.realpath(path))):
        if not form.is_relative_to(checkout) or ".git" in form.relative_to(checkout).parts:
            raise WorkspaceError(
                f"copy: {entry!r} leads to {form}, outside the files of {checkout}. "
                "Have setup bring it in."
            )
    return path


def _outline(path: Path) -> tuple[int, int, int]:
    status = path.lstat()
    return status.st_mode, status.st_size, status.st_mtime_ns
