"""Keeps copies of the protected files, and puts them back.

It reads the disk itself, so nothing that a host does to git's index or ignore rules misleads it.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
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
    existing: tuple[str, ...] = ()
    """The patterns under which files may be added."""


class Protection:
    def __init__(self, location: Location, spec: GoalSpec, turn_key: str, runner: Runner) -> None:
        self._root = location.path
        self._store = location.room / "protected"
        self._record = self._store / "baseline"
        self._patterns, self._existing = spec.protect, spec.protect_existing
        self._runner = runner
        self._marks: dict[str, str] = {}
        self.displaced = location.own / "displaced" / turn_key
        """Where `restore` keeps whatever it takes away."""
        self._inside_top = ""
        if location.branch and location.path != location.top:
            self._inside_top = f"{location.path.relative_to(location.top)}/"

    def __bool__(self) -> bool:
        return bool(self._patterns or self._existing)

    def watch(
        self,
        read_rules: Callable[[], Mapping[bytes, bytes]],
        tracked: Container[str] = (),
        new: Container[str] = (),
    ) -> None:
        """Take the files as they are for the truth.

        `tracked` ones count even if ignored. `protect_existing` does not apply to `new` ones.
        """
        if not self:
            return
        self._runner.ensure_leased()
        old = files.load(self._record, Baseline)
        if old and (old.patterns, old.existing) == (self._patterns, self._existing):
            rules = old.rules
        else:
            rules = dict(read_rules())
        ignores, copies = Ignores(rules), {}
        self._store.mkdir(parents=True, exist_ok=True)
        existing = self._matches(self._existing).items()
        found = {name: status for name, status in existing if self._inside_top + name not in new}
        for name, status in (found | self._matches(self._patterns)).items():
            key, from_top = os.fsencode(name), self._inside_top + name
            is_data = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_data and (from_top in tracked or not ignores.match(from_top)):
                copies[key] = self._copy(name, status, old.copies.get(key) if old else None)
        self._runner.ensure_leased()
        baseline = Baseline(self._patterns, rules, copies, watching=True, existing=self._existing)
        files.save(self._record, baseline)
        self.mark()

    def restore(self, *, release: bool = False, spare: Container[str] = ()) -> tuple[str, ...]:
        """Undo what happened to protected paths since `watch`, and name them."""
        baseline = files.load(self._record, Baseline) if self else None
        if baseline is None or not baseline.watching:
            return ()
        closed, ignores = self._matches(baseline.patterns), Ignores(baseline.rules)
        present = closed | self._matches(baseline.existing)
        copies = {os.fsdecode(key): copy for key, copy in baseline.copies.items()}
        added = [
            name
            for name in closed
            if name not in copies and not ignores.match(self._inside_top + name)
        ]
        altered = [
            name for name, copy in copies.items() if not self._intact(name, present.get(name), copy)
        ]
        names = [name for name in added + altered if self._inside_top + name not in spare]
        for name in names:
            self._runner.ensure_leased()
            files.displace(self._root, name, self.displaced)
            if name in copies:
                self._put_back(self._root / name, copies[name])
        if release:
            self._runner.ensure_leased()
            baseline.watching = False
            files.save(self._record, baseline)
        return tuple(sorted(map(files.as_text, names)))

    def mark(self) -> None:
        """Note the protected files' stamps, for `undo_check` to compare."""
        baseline = files.load(self._record, Baseline) if self else None
        names = map(os.fsdecode, baseline.copies if baseline else ())
        self._marks = {name: self._stamp(name) for name in names}

    def undo_check(self) -> tuple[str, ...]:
        """Restore after a check. Names the files that it wrote, even if it wrote them back.

        A file that it only added, such as a report, is taken away and not named.
        """
        touched = [name for name, stamp in self._marks.items() if self._stamp(name) != stamp]
        self.restore()
        self.mark()
        return tuple(sorted(map(files.as_text, touched)))

    def covers(self, from_top: str, *, is_new: bool) -> bool:
        name = from_top.removeprefix(self._inside_top)
        lists = (self._patterns,) if is_new else (self._patterns, self._existing)
        return from_top.startswith(self._inside_top) and any(Globs(p).match(name) for p in lists)

    def forget(self) -> None:
        """Start again, as the workspace is being made anew."""
        self._runner.ensure_leased()
        files.remove(self._store)

    def _stamp(self, name: str) -> str:
        with suppress(OSError):
            return files.stamp(os.lstat(f"{self._root}/{name}"))
        return ""

    def _matches(self, patterns: tuple[str, ...]) -> dict[str, os.stat_result]:
        if not patterns:
            return {}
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
            self._runner.ensure_leased()
            shutil.copyfile(self._root / name, self._store / "draft")
            (self._store / "draft").replace(self._store / content.hex())
        return Copy(status.st_mode, content, "" if files.is_recent(status) else files.stamp(status))

    def _intact(self, name: str, status: os.stat_result | None, copy: Copy) -> bool:
        if status is None or status.st_mode != copy.mode:
            return False
        return (
            copy.stamp == files.stamp(status) or _content(self._root / name, status) == copy.content
        )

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
