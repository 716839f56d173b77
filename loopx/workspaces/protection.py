"""Keeps copies of the protected files, and puts them back.

It reads the disk itself, so nothing that a host does to git's index or ignore rules misleads it.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Container, Mapping
from pathlib import Path

from msgspec import Struct

from loopx.model.process import Runner
from loopx.workspaces import files
from loopx.workspaces.location import Location
from loopx.workspaces.patterns import Globs, Ignores


class Copy(Struct, frozen=True, array_like=True):
    mode: int
    content: bytes
    """A file's hash, or a link's target."""
    stamp: str = ""
    """While the file has this stamp it need not be read."""


class Baseline(Struct):
    patterns: tuple[str, ...]
    rules: dict[bytes, bytes]
    """The ignore rules from when the patterns were set, which no later edit can widen."""
    copies: dict[bytes, Copy] = {}
    watching: bool = False
    """True while a turn is open, so that a difference is not a person's own edit."""


class Protection:
    def __init__(
        self, location: Location, patterns: tuple[str, ...], turn_key: str, runner: Runner
    ) -> None:
        self._root = location.path
        self._store = location.own / "protected"
        self._record = self._store / "baseline"
        self._patterns = patterns
        self._runner = runner
        self.displaced = location.own / "displaced" / turn_key
        """Where `restore` keeps whatever it takes away."""
        self._inside_top = ""
        if location.branch and location.path != location.top:
            self._inside_top = f"{location.path.relative_to(location.top)}/"

    def watch(
        self, read_rules: Callable[[], Mapping[bytes, bytes]], tracked: Container[str] = ()
    ) -> None:
        """Take the files as they are now for the truth. `tracked` ones count even if ignored."""
        if not self._patterns:
            return
        self._runner.ensure_held()
        old = files.load(self._record, Baseline)
        rules = old.rules if old and old.patterns == self._patterns else dict(read_rules())
        ignores, copies = Ignores(rules), {}
        self._store.mkdir(parents=True, exist_ok=True)
        for name, status in self._matches(self._patterns).items():
            key, from_top = os.fsencode(name), self._inside_top + name
            is_data = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_data and (from_top in tracked or not ignores.match(from_top)):
                copies[key] = self._copy(name, status, old.copies.get(key) if old else None)
        self._runner.ensure_held()
        files.save(self._record, Baseline(self._patterns, rules, copies, watching=True))

    def restore(self, *, release: bool = False) -> tuple[str, ...]:
        """Undo what happened to protected paths since `watch`, and name them."""
        baseline = files.load(self._record, Baseline) if self._patterns else None
        if baseline is None or not baseline.watching:
            return ()
        present, ignores = self._matches(baseline.patterns), Ignores(baseline.rules)
        copies = {os.fsdecode(key): copy for key, copy in baseline.copies.items()}
        added = [
            name
            for name in present
            if name not in copies and not ignores.match(self._inside_top + name)
        ]
        altered = [
            name for name, copy in copies.items() if not self._intact(name, present.get(name), copy)
        ]
        for name in added + altered:
            self._runner.ensure_held()
            files.make_folders(self._root, os.path.dirname(name), self._displace)
            self._displace(self._root / name)
            if name in copies:
                self._put_back(self._root / name, copies[name])
        if release:
            self._runner.ensure_held()
            baseline.watching = False
            files.save(self._record, baseline)
        return tuple(sorted(map(_as_text, added + altered)))

    def covers(self, from_top: str) -> bool:
        inside = from_top.startswith(self._inside_top)
        return inside and Globs(self._patterns).match(from_top.removeprefix(self._inside_top))

    def forget(self) -> None:
        """Start again, as the workspace is being made anew."""
        self._runner.ensure_held()
        files.remove(self._store)

    def _matches(self, patterns: tuple[str, ...]) -> dict[str, os.stat_result]:
        globs = Globs(patterns)
        return {
            name: status
            for name, status in files.walk(self._root, globs.may_match_inside)
            if globs.match(name) or (stat.S_ISLNK(status.st_mode) and globs.leads_to_matches(name))
        }

    def _copy(self, name: str, status: os.stat_result, known: Copy | None) -> Copy:
        if known and known.stamp == files.stamp(status):
            return known
        content = _content(self._root / name, status)
        if stat.S_ISREG(status.st_mode) and not (self._store / content.hex()).exists():
            self._runner.ensure_held()
            shutil.copyfile(self._root / name, self._store / "draft")
            (self._store / "draft").replace(self._store / content.hex())
        return Copy(status.st_mode, content, "" if files.is_recent(status) else files.stamp(status))

    def _intact(self, name: str, status: os.stat_result | None, copy: Copy) -> bool:
        if status is None or status.st_mode != copy.mode:
            return False
        return (
            copy.stamp == files.stamp(status) or _content(self._root / name, status) == copy.content
        )

    def _displace(self, path: Path) -> None:
        if not os.path.lexists(path):
            return
        if not (path.is_symlink() or path.is_file() or path.is_dir()):
            path.unlink()
            return
        name = path.relative_to(self._root)
        self.displaced.mkdir(parents=True, exist_ok=True)
        files.make_folders(self.displaced, str(name.parent))
        files.remove(self.displaced / name)
        shutil.move(path, self.displaced / name)

    def _put_back(self, path: Path, copy: Copy) -> None:
        if stat.S_ISLNK(copy.mode):
            os.symlink(copy.content, path)
        else:
            shutil.copyfile(self._store / copy.content.hex(), path)
            path.chmod(stat.S_IMODE(copy.mode))


def _content(path: Path, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(bytes(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _as_text(name: str) -> str:
    """A name that JSON can carry, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
