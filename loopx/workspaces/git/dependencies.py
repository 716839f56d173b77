"""Folders of installed packages: lends them to a fresh checkout, and says how to make them."""

import os
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.location import Location

STAND_IN = "stand-in"
"""The records of a fresh checkout that has taken the workspace's path."""
_PARKED = "parked"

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


def park(location: Location, lent: list[str]) -> None:
    """Move the workspace's files out of the way. `take_back` undoes it, also after a crash."""
    files.save(location.room / "lent", list(map(os.fsencode, lent)))
    location.top.rename(location.room / _PARKED)


def lend(location: Location, lent: list[str]) -> None:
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


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        is_real = os.path.realpath(source / name) == str(
            source.parent.resolve() / source.name / name
        )
        if is_real and (source / name).is_dir() and not os.path.lexists(target / name):
            files.make_folders(target, os.path.dirname(name.rstrip("/")))
            (source / name).rename(target / name)
