"""Finds where the worker's tools are installed, so that a sandbox can show those folders alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")
"""Always shown, read-only."""

_MANAGED = """.rustup .volta/tools .asdf/installs .asdf/plugins .tool-versions .sdkman/candidates
    .bun/install/global .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs
    .local/share/pnpm/global .local/share/mise/installs .local/lib"""
"""Where version managers keep what their launchers run, below the home."""

_SIGNS = """pyvenv.cfg conda-meta Cellar libexec shims pkg/tool lib/node_modules lib/python3*
    lib/jvm.cfg"""
"""A folder with one of these is an installation, and no place for a person's own files."""


def installations(programs: Iterable[str], untrusted: tuple[Path, ...]) -> list[str]:
    """Return what the worker's PATH and these programs need, beyond the system's folders.

    Nothing below `untrusted` is looked at, since a host can put links there.
    """
    home = Path.home()
    found = [f"{home}/{name}" for name in _MANAGED.split()]
    for path in dict.fromkeys((*os.environ.get("PATH", "").split(os.pathsep), *programs)):
        if path.startswith("/") and not is_below(path, untrusted):
            with suppress(OSError):
                found += _needed_for(path, os.stat(path).st_ctime_ns, home)
    return [path for path in dict.fromkeys(found) if os.path.exists(path)]


def is_below(path: Path | str, folders: Iterable[Path | str]) -> bool:
    """Say whether the path is one of the folders, or lies in one."""
    inner = f"{path}/"
    for folder in map(str, folders):  # noqa: SIM110 (it runs hundreds of times for each command)
        if inner.startswith(f"{folder}/") or folder == "/":
            return True
    return False


@lru_cache(maxsize=256)
def _needed_for(path: str, _changed_at: int, home: Path) -> tuple[str, ...]:
    found = set((_of_folder if os.path.isdir(path) else _of_program)(Path(path), home))
    found = {each for each in found if not is_below(each, SYSTEM) and not _is_shared(each, home)}
    return tuple(str(each) for each in found if found.isdisjoint(each.parents))


def _is_shared(folder: Path, home: Path) -> bool:
    """A folder that has everyone's files is no tool's, even if it is on PATH."""
    real = os.path.realpath(folder)
    return any(is_below(each, [real]) for each in (home.resolve(), "/tmp", "/var/tmp", "/run"))


def _of_folder(folder: Path, home: Path) -> Iterator[Path]:
    yield _installation(folder, home) or folder
    if folder.name == "bin":
        yield folder.with_name("lib")
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and not is_below(os.path.realpath(entry), SYSTEM):
                yield from _of_program(Path(entry), home)


def _of_program(program: Path, home: Path) -> Iterator[Path]:
    """Yield the installation of each link on the way to the program, and of its interpreter."""
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        return
    for _ in range(10):
        yield _installation(program.parent, home) or program
        if not program.is_symlink():
            break
        program = Path(os.path.normpath(program.parent.resolve() / program.readlink()))
    with suppress(OSError, IndexError), open(program, "rb") as file:
        if (line := file.readline(256)).startswith(b"#!/"):
            interpreter = Path(os.fsdecode(line[2:].split()[0]))
            if "python" in interpreter.name and "python" not in program.name:
                yield from _of_program(interpreter, home)


def _installation(folder: Path, home: Path) -> Path | None:
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    prefix = folder.parent
    if home.is_relative_to(prefix) or prefix == home / ".local":
        return None
    is_launchers = folder.name in ("bin", "sbin", "shims", "libexec", "condabin")
    return prefix if is_launchers and _has_sign(prefix) else None


def _has_sign(prefix: Path) -> bool:
    return any(next(prefix.glob(sign), None) for sign in _SIGNS.split())
