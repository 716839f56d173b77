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

_SIGNS = "pyvenv.cfg conda-meta libexec shims pkg/tool lib/node_modules lib/python3* lib/jvm.cfg"
"""A folder with one of these is an installation, and no place for a person's own files."""


def installations(programs: Iterable[str], untrusted: tuple[Path, ...]) -> set[Path]:
    """Return what the worker's PATH and these programs need, beyond the system's folders.

    Nothing below `untrusted` is looked at, since a host can put links there.
    """
    home = Path.home()
    found = {home / name for name in _MANAGED.split()}
    for folder in map(Path, os.environ.get("PATH", "").split(os.pathsep)):
        if folder.is_absolute() and not is_below(folder, untrusted):
            with suppress(OSError):
                found |= _of_folder(folder, folder.stat().st_mtime_ns, home)
    for program in map(Path, programs):
        if program.is_absolute() and not is_below(program, untrusted):
            found.update(_of_program(program, home))
    return {path for path in found if not home.is_relative_to(path) and not _is_system(path)}


def is_below(path: Path | str, folders: Iterable[Path | str]) -> bool:
    """Say whether the path is one of the folders, or lies in one."""
    inner = f"{path}/"
    return any(inner.startswith(f"{folder}/") or str(folder) == "/" for folder in folders)


@lru_cache(maxsize=256)
def _of_folder(folder: Path, _changed_at: int, home: Path) -> frozenset[Path]:
    found = {_installation(folder, home) or folder}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and not _is_system(os.path.realpath(entry)):
                found.update(_of_program(Path(entry), home))
    if found == {folder}:
        found.add(folder.with_name("lib") if folder.name == "bin" else folder)
    else:
        found.update(_of_program(folder / "python", home))
    return frozenset(found)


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


def _is_system(path: Path | str) -> bool:
    return is_below(path, SYSTEM)
