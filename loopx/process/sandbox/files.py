"""What a sandbox shows of the machine's files, as arguments for bubblewrap."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from loopx.model.workspace import Mounts
from loopx.process.sandbox.tools import SYSTEM, is_below

_PROCESSORS = "/sys/devices/system/cpu"
_GIT_IDENTITY = "[user]\n\tname = LoopX\n\temail = loopx@localhost\n"


class _Mount(NamedTuple):
    at: str
    option: str
    source: str = ""


def home_inside() -> str:
    """The goal's home takes the place of the user's, where `~/.cargo` and the like are expected."""
    return "/home/loopx" if Path.home() == Path("/") else str(Path.home())


def mount_arguments(
    own: Path,
    write: Iterable[Path],
    read: Iterable[Path],
    tools: Iterable[str],
    hidden: Iterable[Path],
) -> list[str]:
    """Show the system, `tools` and `read` to read, and `write` and the goal's `own` to write.

    The deeper of two paths decides. `hidden` folders are covered wherever they would show.
    """
    private = _private_folders(own)
    write = list(write)
    writable = [os.path.realpath(path) for path in (*write, own)]
    mounts = [_Mount("/proc", "--proc"), _Mount("/dev", "--dev"), *private]
    for path in (*SYSTEM, _PROCESSORS):
        if os.path.islink(path):
            mounts.append(_Mount(path, "--symlink", os.readlink(path)))
        elif os.path.isdir(path):
            mounts.append(_Mount(path, "--ro-bind", path))
    for tool in tools:
        binds = _binds("--ro-bind", tool, writable)
        mounts += [mount for mount in binds if not is_below(mount.source, writable)]
    for option, paths in (("--ro-bind", read), ("--bind", write)):
        mounts += [mount for path in paths for mount in _binds(option, path, writable)]
    mounts = _without_needless(sorted(dict.fromkeys(mounts), key=lambda mount: mount.at), private)
    folders = [os.path.realpath(folder) for folder in hidden]
    covers = [
        *_covers(mounts, "--tmpfs", "", folders),
        # The way to the workspace must not lie in the goal's home, where programs can change it.
        *(_Mount(at, "--tmpfs") for at in folders if is_below(own.resolve(), [at])),
        *_covers(mounts, "--ro-bind", "/dev/null", (*_unix_sockets(), *_private_settings())),
    ]
    mounts = sorted(dict.fromkeys((*mounts, *covers)), key=lambda mount: mount.at)
    for mount in mounts:
        _clear_way(mount, private)
    arguments = [word for at, option, source in mounts for word in (option, source, at) if word]
    sealed = ["/", *(cover.at for cover in covers if cover.option == "--tmpfs")]
    return arguments + [word for at in sealed for word in ("--remount-ro", at)]


@contextmanager
def guarded_repository(folder: Path) -> Iterator[Mounts]:
    """Let a host commit in the user's own repository, and leave its settings and hooks alone."""
    git = folder / ".git"
    if git.is_symlink() or not git.is_dir():
        yield Mounts((), (git,))
        return
    redirect = git / "commondir"  # It would make git read its settings from anywhere.
    was_there = redirect.exists()
    (git / "hooks").mkdir(exist_ok=True)
    kept = ("config", "config.worktree", "hooks", "modules", "worktrees", "commondir")
    try:
        yield Mounts((git,), tuple(git / name for name in kept))  # A mount cannot be moved aside.
    finally:
        if not was_there:
            with suppress(OSError):
                redirect.unlink()


def remove_mount_point(own: Path, path: Path) -> None:
    """Remove the empty folder that showing `path` left in the goal's home or temporary folder."""
    for folder in _private_folders(own):
        if is_below(path, [folder.at]):
            with suppress(OSError):
                Path(folder.source, path.relative_to(folder.at)).rmdir()


def _private_folders(own: Path) -> list[_Mount]:
    home, temporary = own / "home", own / "tmp"
    temporary.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        home.mkdir(0o700)
        with open(home / ".gitconfig", "x") as file:
            file.write(_GIT_IDENTITY)
    places = {"/tmp": temporary, "/var/tmp": temporary, home_inside(): home}
    return [_Mount(at, "--bind", str(source)) for at, source in places.items()]


def _binds(option: str, path: Path | str, writable: list[str]) -> list[_Mount]:
    """Show a path by its own name and its real one, unless a host may have made it a link."""
    name, real = os.path.normpath(path), os.path.realpath(path)
    if not os.path.exists(real) or (name != real and _passes_a_link_in(writable, Path(name))):
        return []
    return [_Mount(at, option, real) for at in (real, name)]


def _passes_a_link_in(folders: list[str], path: Path) -> bool:
    return any(
        is_below(part.parent.resolve(), folders)
        or _passes_a_link_in(folders, part.parent / part.readlink())
        for part in (path, *path.parents)
        if part.is_symlink()
    )


def _without_needless(mounts: list[_Mount], private: list[_Mount]) -> list[_Mount]:
    """Leave out what a folder above shows already, or shows as a link. Each mount takes time."""
    kept: list[_Mount] = []
    for mount in mounts:
        above = next((m for m in reversed(kept) if is_below(mount.at, [m.at])), None)
        if above and above not in private and mount not in private and mount.source:
            is_same = above.option == mount.option == "--ro-bind"
            if is_same or above.option == "--symlink" or mount.at != mount.source:
                continue
        kept.append(mount)
    return kept


def _covers(mounts: list[_Mount], option: str, source: str, paths: Iterable[str]) -> list[_Mount]:
    binds = [mount for mount in mounts if mount.option.endswith("bind")]
    covers = []
    sources = tuple(bind.source for bind in binds)
    for path in {path for path in paths if path.startswith(sources)}:
        for bind in binds:
            if is_below(path, [bind.source]) and _is_reachable(path, bind.source):
                at = os.path.normpath(os.path.join(bind.at, os.path.relpath(path, bind.source)))
                if bind == next(m for m in reversed(mounts) if is_below(at, [m.at])):
                    covers.append(_Mount(at, option, source))
    return covers


def _unix_sockets() -> Iterator[str]:
    """Yield the sockets that are open outside. A read-only folder does not stop a connection."""
    with open("/proc/net/unix", "rb") as table:
        names = {line.rstrip(b"\n").partition(b" /")[2] for line in table}
    for name in names - {b""}:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(b"/" + name).st_mode):
                yield os.fsdecode(os.path.realpath(b"/" + name))


@cache
def _private_settings() -> list[str]:
    """Return the files of /etc that the worker can read and others cannot, such as keys."""
    found = []
    for folder, _, names in os.walk("/etc"):
        for path in (f"{folder}/{name}" for name in names):
            with suppress(OSError):
                info = os.lstat(path)
                is_public = info.st_mode & stat.S_IROTH and os.stat(folder).st_mode & stat.S_IXOTH
                if stat.S_ISREG(info.st_mode) and not is_public and _may(os.R_OK, path):
                    found.append(path)
    return found


def _may(right: int, path: Path | str) -> bool:
    """Like `os.access`, but by the file's mode alone: inside, root has no privileges."""
    info = os.stat(path)
    is_in_group = info.st_gid in (os.getgid(), *os.getgroups())
    return bool(info.st_mode >> (6 if info.st_uid == os.getuid() else 3 * is_in_group) & right)


def _is_reachable(path: str, source: str) -> bool:
    with suppress(OSError):
        between = accumulate(
            path.removeprefix(source).split("/")[1:-1], os.path.join, initial=source
        )
        return os.path.exists(path) and (
            path == source or all(_may(os.X_OK, each) for each in between)
        )
    return False


def _clear_way(mount: _Mount, private: list[_Mount]) -> None:
    """Remove what a host left in the way of a mount point. Bubblewrap would follow a link."""
    for folder in private:
        if is_below(mount.at, [folder.at]):
            path, point = folder.source, folder.source + mount.at.removeprefix(folder.at)
            with suppress(FileNotFoundError):
                for name in mount.at.removeprefix(folder.at).split("/")[1:]:
                    mode = os.lstat(path := f"{path}/{name}").st_mode
                    is_its_file = stat.S_ISREG(mode) and path == point
                    if not stat.S_ISDIR(mode) and (not is_its_file or os.path.isdir(mount.source)):
                        os.unlink(path)
