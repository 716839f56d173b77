"""Keeps checks from importing the user's checkout, through an editable install, by mistake.

It reads `site-packages` and starts no Python. What it read is kept until that folder changes.
"""

import ast
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from loopx.model.host import Obstacle
from loopx.model.process import Runner
from loopx.model.spec import Command, GoalSpec
from loopx.workspaces import files
from loopx.workspaces.location import Location


class Link(NamedTuple):
    """A folder on the import path or, given `module`, that one package or module."""

    target: Path
    module: str = ""


class Installs(NamedTuple):
    links: list[Link]
    projects: list[Path]
    """The folders of everything installed as editable, by whatever means."""


def redirect(
    location: Location, spec: GoalSpec, env: dict[str, str], runner: Runner
) -> dict[str, str]:
    """Point the environment's ways into the checkout at the worktree."""
    if not location.checkout:
        return env
    for variable in ("PATH", "PYTHONPATH", "VIRTUAL_ENV"):
        if variable in env:
            entries = env[variable].split(os.pathsep)
            env[variable] = os.pathsep.join(str(_twin(location, Path(e)) or e) for e in entries)
    first = []
    for link in _installs(location, env).links:
        if twin := _twin(location, link.target):
            entry = _import_path(location, link, twin)
            first.append(str(entry))
            if entry == aliases(location):
                runner.ensure_leased()
                _alias(entry, link.module, twin)
    if first:
        entries = [*first, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
        env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))
    return env


def inspect(
    location: Location, env: Mapping[str, str], commands: Sequence[Command]
) -> Obstacle | None:
    if not location.checkout:
        return None
    installs = _installs(location, env)
    on_path = env.get("PYTHONPATH", "").split(os.pathsep)
    redirected = {
        link.target: str(_import_path(location, link, twin)) in on_path
        for link in installs.links
        if (twin := _twin(location, link.target))
    }
    leaks = [target for target, safe in redirected.items() if not safe]
    leaks += (
        project
        for project in installs.projects
        if _twin(location, project) and not any(t.is_relative_to(project) for t in redirected)
    )
    if not leaks:
        return None
    return Obstacle(
        f"Python has {leaks[0]} installed as editable, in a way that cannot be redirected, so "
        "checks would test your checkout and not the goal's worktree.",
        'Give the goal its own environment, with setup = "python -m venv .venv && '
        '.venv/bin/pip install -e .", or set isolation = "none".',
    )


def _twin(location: Location, path: Path) -> Path | None:
    """The worktree's counterpart of a path in the checkout, if it has one."""
    if not path.is_absolute():
        return None
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(location.checkout) or real.is_relative_to(location.own.resolve()):
        return None
    twin = location.top / real.relative_to(location.checkout)
    return twin if twin.exists() or twin.with_suffix(".py").exists() else None


def _import_path(location: Location, link: Link, twin: Path) -> Path:
    if not link.module:
        return twin
    parts = tuple(link.module.split("."))
    if twin.with_suffix("").parts[-len(parts) :] == parts:
        return twin.parents[len(parts) - 1]
    return aliases(location)


def aliases(location: Location) -> Path:
    """Holds a link for each package whose folder has another name."""
    return location.room / "imports"


def _alias(folder: Path, module: str, twin: Path) -> None:
    alias = folder.joinpath(*module.split("."))
    if not twin.is_dir():
        alias, twin = alias.with_suffix(".py"), twin.with_suffix(".py")
    # Under a package that is itself a link, this one would land in the worktree.
    if not any(parent.is_symlink() for parent in alias.parents if parent.is_relative_to(folder)):
        alias.parent.mkdir(parents=True, exist_ok=True)
        files.remove(alias)
        alias.symlink_to(twin)


def _installs(location: Location, env: Mapping[str, str]) -> Installs:
    found = Installs([], [])
    has_own = (location.path / ".venv/pyvenv.cfg").exists()
    for prefix in _prefixes(env):
        for site in prefix.glob("lib/python*/*-packages"):
            links, projects = _read_site(site, site.stat().st_mtime_ns)
            found.links.extend(links)
            if not has_own:  # With one of its own, the goal is taken to use that.
                found.projects.extend(projects)
    return found


def _prefixes(env: Mapping[str, str]) -> list[Path]:
    """The Python environments that checks are likely to use."""
    programs = (
        shutil.which(name, path=env.get("PATH")) for name in ("python", "python3", "pytest")
    )
    prefixes = [Path(program).parent.parent for program in programs if program]
    if env.get("VIRTUAL_ENV"):
        prefixes.insert(0, Path(env["VIRTUAL_ENV"]))
    if env.get("HOME") and not any((prefix / "pyvenv.cfg").exists() for prefix in prefixes):
        prefixes.append(Path(env["HOME"], ".local"))
    return list(dict.fromkeys(prefixes))


@lru_cache(maxsize=32)
def _read_site(site: Path, _changed_at: int) -> Installs:
    installs = Installs([], [])
    for entry in sorted(site.iterdir()):
        with suppress(OSError, ValueError, SyntaxError, LookupError, AttributeError):
            if entry.suffix == ".pth":
                installs.links.extend(_path_file(entry))
            elif entry.suffix == ".py" and re.match("_+editable", entry.name):
                installs.links.extend(_finder(entry.read_text()))
            elif entry.suffix == ".dist-info":
                origin = json.loads((entry / "direct_url.json").read_bytes())
                if origin["dir_info"].get("editable"):
                    installs.projects.append(Path(unquote(urlsplit(origin["url"]).path)).resolve())
    return installs


def _path_file(file: Path) -> Iterator[Link]:
    for line in file.read_text().splitlines():
        if line.strip() and not line.startswith(("#", "import ", "import\t")):
            target = (file.parent / line.rstrip()).resolve()
            if not target.is_relative_to(file.parent.resolve()):
                yield Link(target)


def _finder(source: str) -> Iterator[Link]:
    """The modules of an import hook as setuptools writes it, or the `editables` library."""
    pairs = re.findall(r"^F\.map_module(\(.*\))$", source, re.MULTILINE)
    modules = dict(map(ast.literal_eval, pairs))
    if mapping := re.search(r"^MAPPING\b[^=]*= *(\{.*\})$", source, re.MULTILINE):
        modules |= ast.literal_eval(mapping[1])
    for module, target in modules.items():
        yield Link(Path(target.removesuffix("/__init__.py")).resolve(), module)
