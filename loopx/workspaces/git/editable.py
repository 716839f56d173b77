"""Keeps checks from testing the user's checkout by mistake, as through an editable install.

It reads `site-packages` and starts no Python. What it read is kept until that folder changes.
"""

import ast
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from loopx.model.host import Obstacle
from loopx.model.process import Runner
from loopx.model.spec import Command, GoalSpec
from loopx.model.text import command_line, one_line
from loopx.workspaces import files
from loopx.workspaces.location import Location

_FOLDER_OPTIONS = {"cd", "pushd", "-C", "--cwd", "--dir", "--directory", "--prefix", "--project"}
_FOLDER_OPTIONS |= {"--rootdir", "--manifest-path"}
_TEST_RUNNERS = {"pytest", "unittest", "jest", "vitest", "mocha"}
_OWN_ENVIRONMENT = (
    'Give the goal its own environment, with setup = "python -m venv .venv && '
    '.venv/bin/pip install -e .", or set isolation = "none".'
)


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
    """Point the environment's ways into the checkout at the workspace."""
    if not location.checkout:
        return env
    for variable in ("PATH", "PYTHONPATH", "VIRTUAL_ENV"):
        if variable in env:
            entries = env[variable].split(os.pathsep)
            env[variable] = os.pathsep.join(str(_twin(location, Path(e)) or e) for e in entries)
    first = []
    checks = (spec.validate, spec.accept, spec.metric.command if spec.metric else None)
    prefixes = _prefixes(env, filter(None, checks))
    if not _has_own_environment(location):  # A script or a Makefile may well name the user's.
        homes = (location.source, location.checkout)
        prefixes += (Path(home, name) for home in homes for name in (".venv", "venv"))
    for link in _installs(prefixes).links:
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
    """Find a way in which these checks would still reach the user's checkout."""
    if not location.checkout:
        return None
    installs = _installs(_prefixes(env, commands))
    needed = {
        link.target: _import_path(location, link, twin)
        for link in installs.links
        if (twin := _twin(location, link.target))
    }
    for command in commands:
        shown = f"the check `{one_line(command_line(command))}`"
        if place := _folder_entered(location, _words(command)):
            return Obstacle(
                f"{shown} names {place}, so it would test your checkout and not the goal's files.",
                "Checks start in the goal's workspace. Write that path relative to it.",
            )
        entries = _own_import_path(location, _words(command))
        if entries is not None and (lost := [t for t, e in needed.items() if e not in entries]):
            return Obstacle(
                f"{shown} replaces or ignores PYTHONPATH, so it would import {lost[0]} from your "
                "checkout, which is installed as editable.",
                f"Have it keep $PYTHONPATH. {_OWN_ENVIRONMENT}",
            )
    on_path = env.get("PYTHONPATH", "").split(os.pathsep)
    leaks = [target for target, entry in needed.items() if str(entry) not in on_path]
    # A goal with an environment of its own is taken to use that, unless a check names another.
    in_use = _installs(_named_prefixes(commands)) if _has_own_environment(location) else installs
    leaks += (
        project
        for project in in_use.projects
        if _twin(location, project) and not any(t.is_relative_to(project) for t in needed)
    )
    if not leaks:
        return None
    return Obstacle(
        f"Python has {leaks[0]} installed as editable, in a way that cannot be redirected, so "
        "checks would test your checkout and not the goal's files.",
        _OWN_ENVIRONMENT,
    )


def _words(command: Command) -> list[str]:
    """Split a command roughly as a shell would, looking inside `sh -c` too."""
    if not isinstance(command, str):
        words = list(command)
    else:
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            words = command.split()
    scripts = [word for flag, word in pairwise(words) if flag in ("-c", "-lc", "-ec")]
    return [*words, *(word for script in scripts for word in _words(script))]


def _path(word: str) -> Path:
    return Path(os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})/", "~/", word)))


def _folder_entered(location: Location, words: list[str]) -> str:
    """Name a part of the checkout that a command runs in, runs the tests of, or imports from."""
    words = [part for word in words for part in re.split("[=:]", word)]
    named = [word for flag, word in pairwise(words) if flag in _FOLDER_OPTIONS | {"PYTHONPATH"}]
    if "git" in words:  # To read the user's history is not to test their files.
        named = []
    runs = (at for at, word in enumerate(words) if os.path.basename(word) in _TEST_RUNNERS)
    tests = words[next(runs, len(words)) + 1 :]
    # A configuration file that is kept out of the host's reach is fine.
    named += (w for w in tests if re.search(r"\.(py|[cm]?[jt]sx?)$", w) or _path(w).is_dir())
    return next((word for word in named if _twin(location, _path(word))), "")


def _own_import_path(location: Location, words: list[str]) -> list[Path] | None:
    """List what a command has in place of the PYTHONPATH that it is given. None: it keeps it."""
    for program, flag in pairwise(words):
        if re.search(r"python[\d.]*$", program) and re.fullmatch("-[A-Za-z]?[IE][A-Za-z]*", flag):
            return []
    for word in words:
        if word.startswith("PYTHONPATH=") and word.count("PYTHONPATH") == 1:
            value = re.sub(r"\$(PWD|\{PWD\})", ".", word.partition("=")[2])
            return [Path(os.path.normpath(location.path / entry)) for entry in value.split(":")]
    return None


def _twin(location: Location, path: Path) -> Path | None:
    """Find the workspace's counterpart of a path in the checkout, if it has one."""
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
    """Name the folder with a link for each package whose folder has another name."""
    return location.room / "imports"


def _alias(folder: Path, module: str, twin: Path) -> None:
    alias = folder.joinpath(*module.split("."))
    if not twin.is_dir():
        alias, twin = alias.with_suffix(".py"), twin.with_suffix(".py")
    # Under a package that is itself a link, this one would land in the workspace.
    if not any(parent.is_symlink() for parent in alias.parents if parent.is_relative_to(folder)):
        alias.parent.mkdir(parents=True, exist_ok=True)
        files.remove(alias)
        alias.symlink_to(twin)


def _has_own_environment(location: Location) -> bool:
    return (location.path / ".venv/pyvenv.cfg").exists()


def _installs(prefixes: Iterable[Path]) -> Installs:
    found = Installs([], [])
    for prefix in dict.fromkeys(prefixes):
        for site in prefix.glob("lib/python*/*-packages"):
            links, projects = _read_site(site, site.stat().st_mtime_ns)
            found.links.extend(links)
            found.projects.extend(projects)
    return found


def _named_prefixes(commands: Iterable[Command]) -> list[Path]:
    """List the environments whose `bin` folder a command spells out."""
    words = (word for command in commands for word in _words(command))
    parts = (part for word in words for part in re.split("[=:]", word))
    paths = (_path(match[1]) for part in parts if (match := re.match("(.+)/bin(/[^/]*)?$", part)))
    return [path for path in paths if path.is_absolute()]


def _prefixes(env: Mapping[str, str], commands: Iterable[Command]) -> list[Path]:
    """List the Python environments that checks are likely to use."""
    programs = (
        shutil.which(name, path=env.get("PATH")) for name in ("python", "python3", "pytest")
    )
    prefixes = [Path(program).parent.parent for program in programs if program]
    if env.get("VIRTUAL_ENV"):
        prefixes.insert(0, Path(env["VIRTUAL_ENV"]))
    if env.get("HOME") and not any((prefix / "pyvenv.cfg").exists() for prefix in prefixes):
        prefixes.append(Path(env["HOME"], ".local"))
    return [*_named_prefixes(commands), *prefixes]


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
