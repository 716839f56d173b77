"""A workspace with no history: the user's folder in place, or a fresh one under the home."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.host import Obstacle
from loopx.model.limits import KB
from loopx.model.process import Runner
from loopx.model.spec import Command, GoalSpec
from loopx.model.text import digest
from loopx.model.workspace import Edits, Mounts, Opening, Published, Sealed
from loopx.workspaces import files
from loopx.workspaces.git.command import without_repository_variables
from loopx.workspaces.location import Kind, Location
from loopx.workspaces.patterns import Globs, Ignores
from loopx.workspaces.protection import Protection

_SMALL_FILE = 64 * KB


class FolderWorkspace:
    branch = None

    def __init__(self, location: Location, spec: GoalSpec, turn_key: str, runner: Runner) -> None:
        self._location = location
        self._spec = spec
        self._runner = runner
        self._protection = Protection(location, spec, turn_key, runner)
        self._ignores = Ignores({})
        self._stamps: dict[str, str] = {}
        self._recent: dict[str, str] = {}

    @property
    def path(self) -> Path:
        return self._location.path

    def mounts(self) -> Mounts:
        return Mounts((self.path,))

    @files.plain_errors()
    def open(
        self,
        held: str,
        *,
        unstarted: bool = False,
        last: Published | None = None,
        at: str = "",
        merging: str = "",
        rework: bool = False,
    ) -> Opening:
        self._runner.ensure_leased()
        if not self.path.is_dir():
            self._create()
        restored = self._protection.restore(release=True)
        needs_setup = bool(self._spec.setup) and (
            files.load(self._setup_record, str) != self._setup_digest
        )
        self._take_stock()
        kept = restored and self._protection.displaced.exists()
        set_aside = str(self._protection.displaced) if kept else ""
        return Opening(needs_setup, set_aside, keeps_every_edit=True)

    @files.plain_errors()
    def finish_setup(self) -> None:
        self._runner.ensure_leased()
        files.save(self._setup_record, self._setup_digest)
        self._take_stock()

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return without_repository_variables(base)

    def inspect(self, env: Mapping[str, str], commands: Sequence[Command] = ()) -> Obstacle | None:
        return None

    def dependency_hint(self) -> str:
        return ""

    @files.plain_errors()
    def review(self) -> Edits:
        self._runner.ensure_leased()
        protected = self._protection.restore()
        stamps = {name: files.stamp(status) for name, status in self._listing().items()}
        changed = stamps != self._stamps or any(
            self._digest(name) != before for name, before in self._recent.items()
        )
        self._protection.mark()
        return Edits(changed, protected)

    def begin_check(self) -> None:
        """Whatever a check has written stays, except in protected files."""

    @files.plain_errors()
    def end_check(self) -> tuple[str, ...]:
        return self._protection.undo_check()

    def has_edits_of(self, turn_key: str) -> bool:
        return True

    def seal(self, message: str, trailers: Mapping[str, str] = {}) -> Sealed | None:
        self.close()
        return None

    def hold(self) -> str:
        self.close()
        return ""

    def set_aside(self) -> str:
        self.close()
        return ""

    @files.plain_errors()
    def close(self) -> None:
        # Checks run the host's code, so they too may have changed a protected file.
        self._protection.restore(release=True)

    def checkout(self, commit: str) -> AbstractContextManager["FolderWorkspace"]:
        """The folder is all that the goal delivers."""
        return nullcontext(self)

    def uncommitted(self) -> tuple[str, ...]:
        return ()

    @property
    def _setup_record(self) -> Path:
        return self._location.own / "setup"

    @property
    def _setup_digest(self) -> str:
        return digest(repr((str(self.path), self._spec.setup)))

    def _create(self) -> None:
        if self._location.kind is not Kind.FRESH:
            raise WorkspaceError(f"The workspace {self.path} is gone. Put the folder back.")
        self.path.mkdir(parents=True)
        self._setup_record.unlink(missing_ok=True)

    def _take_stock(self) -> None:
        self._protection.watch(self._ignore_rules)
        self._ignores = Ignores({b"": files.read(self.path, ".gitignore")})
        listing = self._listing()
        self._stamps = {name: files.stamp(status) for name, status in listing.items()}
        self._recent = {
            name: self._digest(name)
            for name, status in listing.items()
            if stat.S_ISREG(status.st_mode)
            and status.st_size <= _SMALL_FILE
            and files.is_recent(status)
        }

    def _listing(self) -> dict[str, os.stat_result]:
        """The files whose change counts as work."""
        protected = Globs(self._spec.protect) if self._spec.protect else None
        return {
            name: status
            for name, status in files.walk(self.path, self._may_hold_work)
            if not self._ignores.match(name) and not (protected and protected.match(name))
        }

    def _may_hold_work(self, folder: str) -> bool:
        is_own = f"{self.path}/{folder}" == str(self._location.own)
        return not is_own and not self._ignores.match(f"{folder}/")

    def _digest(self, name: str) -> str:
        return digest(files.read(self.path, name))

    def _ignore_rules(self) -> dict[bytes, bytes]:
        protected = Globs((*self._spec.protect, *self._spec.protect_existing))
        rules = {
            os.fsencode(name.removesuffix(".gitignore")): files.read(self.path, name)
            for name, _ in files.walk(self.path, protected.may_match_inside)
            if os.path.basename(name) == ".gitignore"
        }
        rules[b""] = files.read(self.path, ".git/info/exclude") + b"\n" + rules.get(b"", b"")
        return rules
