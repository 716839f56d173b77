"""A goal's branch, base and kept refs: in the user's repository, or behind a URL."""

import os
import re
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from loopx.errors import WorkspaceError
from loopx.model.caching import cached_property
from loopx.model.process import Runner
from loopx.model.units import SECOND
from loopx.model.workspace import Position, Published
from loopx.settings import Settings
from loopx.workspaces import files
from loopx.workspaces.git.command import Git, GitRefused, without_credentials
from loopx.workspaces.git.repository import HELD_TRAILER, Repository
from loopx.workspaces.location import Location, git_dir_of

_STALE_LOCK_SECONDS = 5
_BRIEF_FETCH = 3 * SECOND
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_HEADS, _ORIGIN = "refs/heads/", "refs/remotes/origin/"
_TOKEN_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=x-access-token\\npassword=%s\\n" "$LOOPX_FORGE_TOKEN"; }; f'
)


class GitBranch(Repository):
    """What the two places of a branch have in common."""

    heads: str
    """Where this repository keeps the branches."""

    def __init__(
        self, location: Location, base: str | None, runner: Runner, settings: Settings
    ) -> None:
        super().__init__(location, runner)
        self.name = location.branch
        self.kept_refs = f"refs/loopx/{location.goal_id}"
        self._base = None if base == "HEAD" else base
        self._settings = settings
        self._listed: dict[str, str] | None = None

    @abstractmethod
    def refresh(self) -> None:
        """Bring this repository's view of the branches up to date."""

    @abstractmethod
    def publish(self, commit: str, expected: str) -> bool: ...

    @abstractmethod
    def move_base(self, commit: str, expected: str) -> bool: ...

    @abstractmethod
    def fetch_from_origin(self, branch: str) -> str | None: ...

    @abstractmethod
    def _base_names(self) -> list[str]:
        """List what the base may be called here, best first."""

    @abstractmethod
    def _how_to_make_branch(self, commit: str) -> str: ...

    def tip(self) -> str | None:
        self.refresh()
        return self.resolve(self.heads + self.name)

    def base_tip(self) -> str:
        self.refresh()
        return self.known_base()

    def known_base(self) -> str:
        """Find the base, with no fetch."""
        if commit := next(filter(None, map(self.resolve, self._base_names())), None):
            return commit
        base, where = self._base, self.location.checkout
        url = without_credentials(self.location.source)
        if base is None and where:
            raise WorkspaceError(
                f'{where} has no commit yet. Make one, or set isolation = "none" to work in place.'
            )
        if base is None:
            raise WorkspaceError(
                f"{url} has no default branch. Push a first commit to it, or set base."
            )
        advice = "Name a branch, tag or commit."
        if base.startswith("loopx/"):
            advice = f'To wait for that goal, add after = ["{base.removeprefix("loopx/")}"].'
        raise WorkspaceError(f"base: {where or url} has nothing named {base!r}. {advice}")

    def base_branch(self) -> str:
        self.base_tip()
        return self._base_ref().removeprefix(_HEADS).removeprefix(_ORIGIN)

    def refs(self) -> dict[str, str]:
        """List the branches, tags and kept refs, as a workspace should show them."""
        self._listed = self._shown_refs()
        return self._listed

    def look(self) -> None:
        """Read the refs and the settings, side by side, as every turn needs both."""
        git = self._brief
        with ThreadPoolExecutor(1) as meanwhile:
            config = meanwhile.submit(git.read_config)
            self.refs()
        self.config = config.result()

    @property
    def last_listed(self) -> dict[str, str]:
        return self.refs() if self._listed is None else self._listed

    def has(self, commit: str) -> bool:
        if self.resolve(commit):
            return True
        self.refresh()
        return self.resolve(commit) is not None

    def unpushed_refs(self) -> list[str]:
        """List the kept refs that would be lost with the goal's folder."""
        return []

    def _shown_refs(self) -> dict[str, str]:
        return self._list("refs/heads", "refs/remotes", "refs/tags", self.kept_refs)

    def starting_point(self, last: Published | None = None) -> str:
        """Find the base, and check that a branch made there would lose none of the goal's work."""
        base, location = self.known_base(), self.location
        inside = os.path.relpath(location.path, location.top)
        if inside != "." and self.git.attempt("cat-file", "-t", f"{base}:{inside}") != "tree":
            raise WorkspaceError(
                f"{location.source} is inside the repository {location.checkout}, but none of it "
                f"is committed in {self._base or 'HEAD'}, so its workspace would be empty. "
                'Commit the folder, or set isolation = "none" to work in place.'
            )
        if last is None:
            return base
        named = ("rev-list", "-1", "--fixed-strings", f"--grep={self.turn_trailer(last.turn_key)}")
        if self.git(*named, base) or (
            self.resolve(last.commit) and self.has_work(base, last.commit)
        ):
            return base
        raise WorkspaceError(
            "The goal's branch is gone, and its base may lack its work. To keep that work, run "
            f"`{self._how_to_make_branch(last.commit[:12])}` where that commit is. "
            f"To go on from the base, run `{self._how_to_make_branch(base[:12])}`."
        )

    def keep(self, name: str, commit: str) -> str:
        return self.keep_here(name, commit)

    def keep_here(self, name: str, commit: str) -> str:
        """As `keep`, but the ref is never pushed."""
        ref = f"{self.kept_refs}/{name}"
        self._brief("update-ref", ref, commit)
        return ref

    def release(self, commit: str) -> None:
        self.drop_refs([*self.refs_of(commit), *self.replaced_by(commit)])

    def refs_of(self, commit: str) -> list[str]:
        return [f"{self.kept_refs}/{group}/{commit[:12]}" for group in ("sealed", "held")]

    def replaced_by(self, commit: str) -> list[str]:
        """Name the refs of the edits that this commit's turn started from."""
        held = re.findall(rf"^{HELD_TRAILER}: ([0-9a-f]{{12}})\Z", self.read(commit).message, re.M)
        return [ref for name in held for ref in self.refs_of(name)]

    def drop_refs(self, refs: Iterable[str]) -> None:
        self._delete(ref for ref in refs if ref.startswith(f"{self.kept_refs}/"))

    def spare_refs(self) -> dict[str, bool]:
        tips = [self.tip()]
        with suppress(WorkspaceError):
            tips.append(self.known_base())

        def is_on_a_branch(commit: str) -> bool:
            on = self.git("for-each-ref", "--count=1", f"--contains={commit}", self.heads)
            return bool(on) or any(self.has_work(tip, commit) for tip in tips if tip)

        kept = {r: c for r, c in self.refs().items() if r.startswith(f"{self.kept_refs}/")}
        return {ref: is_on_a_branch(commit) for ref, commit in kept.items()}

    def position(self) -> Position | None:
        if (tip := self.resolve(self.heads + self.name)) is None:
            return None
        base = self.known_base()
        counts = self.git("rev-list", "--left-right", "--count", f"{tip}...{base}")
        ahead, behind = map(int, counts.split())
        conflicts: tuple[str, ...] = ()
        if ahead and behind:
            with suppress(WorkspaceError):  # Unrelated histories, or a git that cannot tell.
                conflicts = tuple(map(files.as_text, self.merge_trees(tip, base).conflicts))
        name = self._base or base[:12]
        with suppress(WorkspaceError):
            name = self._base or self._base_ref().removeprefix(self.heads)
        return Position(self.name, name, tip, ahead, behind, conflicts)

    def patch(self, commit: str | None = None) -> str:
        if commit:
            old, new = self.read(commit).parents[0], commit
        elif tip := self.tip():
            old, new = self.git("merge-base", tip, self.known_base()), tip
        else:
            return ""
        text = self.git("diff-tree", "--patch", "--find-renames", "--end-of-options", old, new)
        return files.as_text(f"{text}\n", "replace") if text else ""

    def is_merged(self) -> bool:
        tip = self.tip()
        return tip is None or self.has_work(self.known_base(), tip)

    def push_to_origin(self, commit: str, expected: str | None) -> bool:
        return self._push_branch(self.name, commit, expected or "")

    def signed_in(self, git: Git) -> Git:
        """Give git the forge's token, for that site alone.

        Git asks a helper again after a redirect, whereas it would send a header on. Emptying the
        list first keeps the user's own helpers from storing the token.
        """
        if not self._settings.forge_token:
            return git
        site = urlsplit(self._settings.forge_url or "https://github.com")
        key = f"credential.{site.scheme}://{site.netloc.rpartition('@')[2]}.helper"
        with_helper = git.configured([(key, ""), (key, _TOKEN_HELPER)])
        return with_helper.using(LOOPX_FORGE_TOKEN=self._settings.forge_token)

    def _base_ref(self) -> str:
        for name in self._base_names():
            ask = ("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name)
            if ref := self.git.attempt(*ask):
                if ref.startswith((_HEADS, _ORIGIN)):
                    return ref
                break
        what = f"{self._base!r} is not a branch" if self._base else "no branch is checked out"
        raise WorkspaceError(
            f"base: {what}, and sync, land and pull requests follow one. Set base to its name."
        )

    def _list(self, *patterns: str) -> dict[str, str]:
        listing = self._brief("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return {
            ref: name
            for ref, _, name in (line.partition(" ") for line in listing.split("\n") if line)
        }

    def _delete(self, refs: Iterable[str]) -> None:
        if lines := "".join(f"delete {ref}\n" for ref in dict.fromkeys(refs)):
            with suppress(GitRefused):  # A leftover ref does no harm.
                self._brief("update-ref", "--stdin", stdin=os.fsencode(lines))

    def _push_branch(self, branch: str, commit: str, expected: str) -> bool:
        self.require(commit)
        try:
            self._push(commit, _HEADS + branch, f"--force-with-lease={_HEADS}{branch}:{expected}")
        except GitRefused:
            found = self.fetch_from_origin(branch) or ""
            if found == expected:
                raise
            return bool(found) and self.contains(found, commit)
        return True

    def _push(self, commit: str, ref: str, force: str) -> None:
        git = self.signed_in(self.git)
        # LFS uploads from a hook, and LoopX runs none.
        if files.matching(self.git_dir, "lfs/objects/*/*/*"):
            git.configured([("lfs.locksverify", "false")])("lfs", "push", "origin", commit)
        git("push", "--quiet", "--recurse-submodules=no", force, "--", "origin", f"{commit}:{ref}")


class LocalBranch(GitBranch):
    """The branch is in the user's own repository."""

    heads = _HEADS

    @cached_property
    def git_dir(self) -> Path:
        self.runner.ensure_leased()
        folder = git_dir_of(Path(self.location.checkout))
        with files.plain_errors(), suppress(FileNotFoundError):  # A linked worktree has this.
            folder /= os.fsdecode((folder / "commondir").read_bytes()).rstrip("\r\n")
        _clear_stale_locks(folder, f"{_HEADS}{self.name}.lock", f"{self.kept_refs}/**/*.lock")
        return folder.resolve()

    @cached_property
    def git(self) -> Git:
        checkout = Path(self.location.checkout)
        # No command that is run this way needs an index, so none is given the user's.
        return Git(self.runner, checkout).using(
            GIT_CEILING_DIRECTORIES=checkout.parent, GIT_INDEX_FILE=self.git_dir / "loopx-no-index"
        )

    def require(self, *commits: str) -> None:
        """Every worker uses this one repository."""

    def refresh(self) -> None:
        """The branches are here."""

    def publish(self, commit: str, expected: str) -> bool:
        ref = _HEADS + self.name
        if expected and (folder := self._checked_out_in(ref)):
            if (tip := self.tip() or "") != expected or tip == commit:
                return self.contains(tip, commit)
            raise WorkspaceError(
                f"{self.name} is checked out in {folder}, and moving it would disturb that "
                "checkout. Run `git switch --detach` there, or switch to another branch."
            )
        if self._move(ref, commit, expected):
            return True
        return bool(expected) and self.tip() is None and self._move(ref, commit, "")

    def move_base(self, commit: str, expected: str) -> bool:
        if not (ref := self._base_ref()).startswith(_HEADS):
            raise WorkspaceError(
                f"base: {self._base} only mirrors a branch of the remote. "
                'Set base to a branch of your own, or use land = "pr".'
            )
        if not (folder := self._checked_out_in(ref)):
            return self._move(ref, commit, expected)
        if (found := self.known_base()) != expected:
            return self.contains(found, commit)
        careful = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
        try:
            Git(self.runner, Path(folder))("merge", "--quiet", "--no-squash", *careful, commit)
        except GitRefused as refusal:
            if self.known_base() != expected:
                return False
            name = ref.removeprefix(_HEADS)
            raise WorkspaceError(f"{name} is checked out in {folder}, and {refusal}") from refusal
        return True

    def push_to_origin(self, commit: str, expected: str | None) -> bool:
        self._require_origin()
        return super().push_to_origin(commit, expected)

    def fetch_from_origin(self, branch: str) -> str | None:
        self._require_origin()
        git, theirs = self.signed_in(self.git), _HEADS + branch
        if theirs not in git("ls-remote", "origin", theirs).split():
            return None
        ours = f"{self.kept_refs}/origin/{branch}"
        git(*_FETCH, "--no-prune", "--refmap=", "origin", f"+{theirs}:{ours}")
        return self.resolve(ours)

    def _require_origin(self) -> None:
        if "remote.origin.url" not in dict(self.config):
            raise WorkspaceError(
                f"{self.location.checkout} has no remote named origin. "
                "Add one with `git remote add origin URL`."
            )

    def _base_names(self) -> list[str]:
        return [_HEADS + self._base, self._base] if self._base else ["HEAD"]

    def _how_to_make_branch(self, commit: str) -> str:
        return f"git branch {self.name} {commit}"

    def _move(self, ref: str, commit: str, expected: str) -> bool:
        try:
            self.git("update-ref", "-m", "loopx", ref, commit, expected)
        except GitRefused:
            found = self.resolve(ref) or ""
            if found == expected:
                raise
            return bool(found) and self.contains(found, commit)
        return True

    def _checked_out_in(self, ref: str) -> str:
        heads = (
            "HEAD",
            *(
                f"worktrees/{path.name}/HEAD"
                for path in files.matching(self.git_dir, "worktrees/*")
            ),
        )
        named = (os.fsdecode(files.read(self.git_dir, head)).strip() for head in heads)
        # This saves a process in nearly every turn. A reftable has `.invalid` for each name.
        if not {f"ref: {ref}", "ref: refs/heads/.invalid", ""}.intersection(named):
            return ""
        for entry in self.git("worktree", "list", "--porcelain").split("\n\n"):
            first, *details = entry.splitlines() or [""]
            folder = first.removeprefix("worktree ")
            if f"branch {ref}" in details and os.path.isdir(folder):
                # Git names the `.git` folder itself where that is apart from its files.
                is_ours = Path(folder) == git_dir_of(Path(self.location.checkout)).resolve()
                return self.location.checkout if is_ours else folder
        return ""


class RemoteBranch(GitBranch):
    """The branch is behind a URL. The goal's slots on one machine share a copy of it."""

    heads = _ORIGIN

    @cached_property
    def git_dir(self) -> Path:
        self.runner.ensure_leased()
        folder = self.location.own / "repository.git"
        with files.plain_errors():
            if not (folder / "objects").is_dir():
                self._create(folder)
            _clear_stale_locks(folder, "*.lock", "refs/**/*.lock")
        return folder

    @cached_property
    def git(self) -> Git:
        return self._with_origin(self.git_dir).using(GIT_DIR=self.git_dir)

    @cached_property
    def _fetched_refs(self) -> str:
        """Other machines' kept refs are apart from ours, so that a fetch prunes none unpushed."""
        return f"refs/fetched/{self.location.goal_id}"

    def require(self, *commits: str) -> None:
        for commit in commits:
            if commit not in self._commits and not self.has(commit):
                raise WorkspaceError(
                    f"Commit {commit} is not in the repository. The worker that made it "
                    "could not push it: start that worker again, and it will."
                )

    def refresh(self) -> None:
        self._fetch(self.git)

    def unpushed_refs(self) -> list[str]:
        spare, pushed = self.spare_refs(), self._list(self._fetched_refs).values()
        return [r for r, c in self._list(self.kept_refs).items() if not (spare[r] or c in pushed)]

    def _shown_refs(self) -> dict[str, str]:
        found = self._list(_ORIGIN, "refs/tags", self._fetched_refs, self.kept_refs)
        copies = {ref.replace(_ORIGIN, _HEADS, 1): name for ref, name in found.items()}
        refs = (found | copies).items()
        return {ref.replace(self._fetched_refs, self.kept_refs, 1): name for ref, name in refs}

    def publish(self, commit: str, expected: str) -> bool:
        if self._push_branch(self.name, commit, expected):
            return True
        is_gone = bool(expected) and self.resolve(_ORIGIN + self.name) is None
        return is_gone and self._push_branch(self.name, commit, "")

    def move_base(self, commit: str, expected: str) -> bool:
        return self._push_branch(self.base_branch(), commit, expected)

    def fetch_from_origin(self, branch: str) -> str | None:
        self.refresh()
        return self.resolve(_ORIGIN + branch)

    def keep(self, name: str, commit: str) -> str:
        self.require(commit)
        ref = self.keep_here(name, commit)
        with suppress(WorkspaceError):  # This machine can still publish it.
            self._push(commit, ref, "--force")
        return ref

    def drop_refs(self, refs: Iterable[str]) -> None:
        wanted = set(refs)
        if not wanted:
            return
        known = [
            r for r in self._shown_refs() if r in wanted and r.startswith(f"{self.kept_refs}/")
        ]
        if known:
            with suppress(WorkspaceError):
                self.signed_in(self.git)("push", "--quiet", "origin", *(f":{r}" for r in known))
            self._delete([*known, *(r.replace(self.kept_refs, self._fetched_refs) for r in known)])

    def position(self) -> Position | None:
        # A copy that is stale, or not made yet, is no reason to keep a person waiting.
        if not (self.location.own / "repository.git").is_dir():
            return None
        with suppress(WorkspaceError):
            self._fetch(replace(self.git, timeout=_BRIEF_FETCH))
        return super().position()

    def _base_names(self) -> list[str]:
        if self._base:
            return [_ORIGIN + self._base, self._base]
        if self.resolve("HEAD") is None:
            self._learn_default_branch(self.git)
        return ["HEAD", f"{_ORIGIN}main", f"{_ORIGIN}master"]

    def _how_to_make_branch(self, commit: str) -> str:
        return f"git push origin {commit}:{_HEADS}{self.name}"

    def _with_origin(self, folder: Path) -> Git:
        """The URL may hold a password, so it is not stored."""
        url, heads = self.location.source, f"+{_HEADS}*:{_ORIGIN}*"
        origin = [("remote.origin.url", url), ("remote.origin.fetch", heads)]
        return Git(self.runner, folder).configured(origin)

    def _create(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="new-", dir=folder.parent) as name:
            draft, git = Path(name, "git"), self._with_origin(Path(name))
            listed = self.signed_in(git.using(GIT_DIR=draft))("ls-remote", "--heads", "origin")
            hashed = "sha256" if re.match("[0-9a-f]{64}", listed) else "sha1"
            git("init", "--bare", "--template=", f"--object-format={hashed}", str(draft))
            self._learn_default_branch(git.using(GIT_DIR=draft))
            try:
                draft.rename(folder)
            except OSError:
                if not (folder / "objects").is_dir():  # Otherwise another slot was quicker.
                    raise

    def _learn_default_branch(self, git: Git) -> None:
        listed = self.signed_in(git)("ls-remote", "--symref", "origin", "HEAD")
        if match := re.match(rf"ref: {_HEADS}(\S+)\tHEAD", listed):
            git("symbolic-ref", "HEAD", _ORIGIN + match[1])

    def _fetch(self, git: Git) -> None:
        kept = f"+{self.kept_refs}/*:{self._fetched_refs}/*"
        wanted = (f"+{_HEADS}*:{_ORIGIN}*", "+refs/tags/*:refs/tags/*", kept)
        for tries_left in reversed(range(8)):
            try:
                self.signed_in(git).using(LC_ALL="C")(
                    *_FETCH, "--prune", "--update-shallow", "origin", *wanted
                )
            except GitRefused as refusal:
                # Another slot is fetching too, or has just dropped a ref that was on offer.
                if not tries_left or not re.search(r"lock\b|not our ref|bad object", str(refusal)):
                    raise
                time.sleep(0.1)
                _clear_stale_locks(self.git_dir, "refs/**/*.lock")
            else:
                return


def _clear_stale_locks(git_dir: Path, *patterns: str) -> None:
    """Remove the locks that a killed git left. A new one may belong to a git that is running."""
    for lock in (each for pattern in patterns for each in files.matching(git_dir, pattern)):
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                lock.unlink()
