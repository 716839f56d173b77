"""Folders of installed packages: lends them to a fresh checkout, and says how to make them."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.location import Location

STAND_IN = "stand-in"
"""The records of a fresh checkout that has taken the workspace's path."""
_PARKED = "parked"
_NAMING_PATHS = ("bin/*", ".bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/_*editable*")

_SETUPS = {
    "node_modules": {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    ".venv": {
        "uv.lock": "uv sync",
        "poetry.lock": "poetry install",
        "requirements.txt": "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        "pyproject.toml": "python3 -m venv .venv && .venv/bin/pip install -e .",
        "setup.py": "python3 -m venv .venv && .venv/bin/pip install -e .",
    },
}
_SETUPS["venv"] = {name: line.replace(".venv", "venv") for name, line in _SETUPS[".venv"].items()}


def setup_line(location: Location) -> str:
    """Suggest a `setup` for the dependency folders that only the user's checkout has."""
    if not location.checkout:
        return ""
    commands: dict[str, None] = {}
    places = {Path(location.source): location.path, Path(location.checkout): location.top}
    for theirs, ours in places.items():
        for folder, setups in _SETUPS.items():
            command = next((c for name, c in setups.items() if (theirs / name).exists()), None)
            if command and (theirs / folder).is_dir() and not (ours / folder).exists():
                up = os.path.relpath(ours, location.path)
                commands[command if up == "." else f"(cd {up} && {command})"] = None
    return f'setup = "{" && ".join(commands)}"' if commands else ""


def is_one(top: Path, name: str) -> bool:
    """Whether this is a real folder of installed packages."""
    path = top / name
    is_environment = any(os.path.lexists(path / mark) for mark in files.ENVIRONMENT_MARKS)
    return files.is_folder(path) and (path.name in files.DEPENDENCIES or is_environment)


def park(location: Location) -> None:
    """Move the workspace's files out of the way. `take_back` undoes it, also after a crash."""
    files.save(location.room / "lent", [])
    location.top.rename(location.room / _PARKED)


def lend(location: Location) -> None:
    """Move the parked workspace's dependency folders into the checkout that has its path."""
    lent = _find(location.room / _PARKED, location.top)
    files.save(location.room / "lent", list(map(os.fsencode, lent)))
    _move(lent, location.room / _PARKED, location.top)


def take_back(location: Location) -> None:
    """Remove a fresh checkout, and put the workspace's own files back at their path."""
    parked = location.room / _PARKED
    if parked.is_dir():
        lent = files.load(location.room / "lent", list[bytes]) or []
        _move(list(map(os.fsdecode, lent)), location.top, parked)
        files.remove(location.top)
        parked.rename(location.top)
    files.remove(location.room / STAND_IN)


def duplicate(source: Path, target: Path) -> None:
    """Give a checkout at another path its own view of the dependency folders, by hard links."""
    link = partial(os.link, follow_symlinks=False)
    for name in _find(source, target):
        shutil.copytree(source / name, target / name, symlinks=True, copy_function=link)
        # An environment names its own path, and that of what is installed as editable.
        for file in (file for pattern in _NAMING_PATHS for file in (target / name).glob(pattern)):
            inside = str(file.relative_to(target))
            before = files.read(target, inside)
            old = b"|".join(re.escape(bytes(path)) for path in {source, source.resolve()})
            after = bytes(target).join(re.split(old, before))
            if after != before and b"\0" not in before:
                mode = file.stat().st_mode
                files.write(target, inside, after)
                file.chmod(mode)


def _find(source: Path, target: Path) -> list[str]:
    """List the dependency folders that `source` has beside the files of `target`."""
    found, pending = list[str](), [""] if files.is_folder(source) else []
    while pending:
        folder = pending.pop()
        with os.scandir(source / folder) as entries:
            names = [folder + e.name for e in entries if e.is_dir(follow_symlinks=False)]
        pending += (f"{name}/" for name in names if files.is_folder(target / name))
        found += (n for n in names if not os.path.lexists(target / n) and is_one(source, n))
    return found


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        is_real = files.is_folder(source) and files.is_direct(source, f"{name}/.")
        if is_real and not os.path.lexists(target / name):
            (source / name).rename(target / name)
