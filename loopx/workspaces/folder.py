"""A workspace with no history: the user's folder in place, or a fresh one under the home."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.host import Obstacle
from loopx.model.limits import KB
from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
from loopx.model.text import digest
from loopx.model.workspace import Edits, Opening, Published, Sealed
from loopx.workspaces import files
from loopx.workspaces.git import without_repository_variables
from loopx.workspaces.location import Kind, Location
from loopx.workspaces.patterns import Globs, Ignores, read_rules
from loopx.workspaces.protection import Protection

_SMALL_FILE = 64 * KB


class FolderWorkspace:
    def __init__(self, location: Location, spec: GoalSpec, turn_key: str, runner: Runner) -> None:
        self._location = location
        self._spec = spec
        self._runner = runner
        self._protection = Protection(location, spec.protect, turn_key, runner)
        self._ignores = Ignores({})
        self._stamps: dict[str, str] = {}
        self._recent: dict[str, str] = {}

    @property
    def path(self) -> Path:
        return self._location.path

    @files.plain_errors()
    def open(self, held: str, *, unstarted: bool = False, last: Published | None = None) -> Opening:
        self._runner.ensure_held()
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
        self._runner.ensure_held()
        files.save(self._setup_record, self._setup_digest)
        self._take_stock()

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return without_repository_variables(base)

    def inspect(self, env: Mapping[str, str]) -> Obstacle | None:
        return None

    @files.plain_errors()
    def review(self) -> Edits:
        self._runner.ensure_held()
        protected = self._protection.restore()
        stamps = {name: files.stamp(status) for name, status in self._listing().items()}
        changed = stamps != self._stamps or any(
            self._digest(name) != before for name, before in self._recent.items()
        )
        return Edits(changed, protected)

    def drop_later_edits(self) -> None:
        """What a check has written stays."""

    def has_fallen_behind(self) -> bool:
        return False

    def seal(self, message: str) -> Sealed | None:
        self.close()
        return None

    def publish(self, sealed: Sealed) -> bool:
        raise WorkspaceError(
            f"Commit {sealed.commit} has no branch to go to, as the goal now works in a plain "
            "folder. Put its workspace and isolation back as they were."
        )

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
        self._ignores = Ignores({b"": read_rules(self.path / ".gitignore")})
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
        with suppress(OSError):
            return digest((self.path / name).read_bytes())
        return ""

    def _ignore_rules(self) -> dict[bytes, bytes]:
        rules = {
            os.fsencode(name.removesuffix(".gitignore")): read_rules(self.path / name)
            for name, _ in files.walk(self.path, Globs(self._spec.protect).may_match_inside)
            if os.path.basename(name) == ".gitignore"
        }
        rules[b""] = read_rules(self.path / ".git/info/exclude") + rules.get(b"", b"")
        return rules
