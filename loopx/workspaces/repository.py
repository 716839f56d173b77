"""Commits and refs: in the user's repository, or in a private copy of a remote one."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.process import Runner
from loopx.workspaces import files
from loopx.workspaces.git import Git, GitRefused, name_list, without_credentials
from loopx.workspaces.location import Location

TURN_TRAILER = "LoopX-Turn"
HELD_TRAILER = "LoopX-Held"
_STALE_LOCK_SECONDS = 5


class Repository(ABC):
    def __init__(self, location: Location, runner: Runner) -> None:
        self.location = location
        self.runner = runner
        self.branch_ref = f"refs/heads/{location.branch}"
        self.kept_refs = f"refs/loopx/{location.goal_id}"
        self._trees: dict[str, str] = {}

    @cached_property
    def git_dir(self) -> Path:
        self.runner.ensure_held()
        self.location.own.mkdir(parents=True, exist_ok=True)
        return self._find_git_dir()

    @cached_property
    def git(self) -> Git:
        # With an index of its own, no command can reach the user's.
        return Git(self.runner, self.location.own).using(
            GIT_DIR=self.git_dir, GIT_INDEX_FILE=self.location.own / "scratch-index"
        )

    @abstractmethod
    def _find_git_dir(self) -> Path: ...

    @abstractmethod
    def tip(self) -> str | None:
        """Where the goal's branch is now."""

    @abstractmethod
    def find_base(self, base: str | None) -> str:
        """The commit that a new branch starts from."""

    @abstractmethod
    def move_branch(self, new: str, old: str | None) -> None:
        """Fail unless the branch is still at `old`."""

    @abstractmethod
    def fetch_kept(self) -> None:
        """Get the refs that other workers kept."""

    def turn_trailer(self, turn_key: str = "") -> str:
        """The line that marks a turn's commit. With no key, the start of every such line."""
        return f"{TURN_TRAILER}: {self.location.goal_id}/{turn_key}"

    def keep(self, name: str, commit: str) -> str:
        ref = f"{self.kept_refs}/{name}"
        self.git("update-ref", ref, commit)
        return ref

    def drop(self, refs: list[str]) -> None:
        if refs:
            lines = "".join(f"delete {ref}\n" for ref in refs)
            with suppress(GitRefused):  # A leftover ref does no harm.
                self.git("update-ref", "--stdin", stdin=lines.encode())

    def kept(self, group: str) -> list[str]:
        pattern = f"{self.kept_refs}/{group}"
        return self.git("for-each-ref", "--format=%(refname)", pattern).splitlines()

    def superseded_by(self, commit: str) -> list[str]:
        """The ref of the held edits that this commit's turn started from, if any."""
        message = self.git("cat-file", "commit", commit)
        held = re.findall(rf"^{HELD_TRAILER}: ([0-9a-f]{{12}})\Z", message, re.MULTILINE)
        return [f"{self.kept_refs}/held/{name}" for name in held]

    def resolve(self, name: str) -> str | None:
        return self.git.attempt("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.git("rev-parse", "--verify", f"{commit}^{{tree}}")
        return self._trees[commit]

    def contains(self, tip: str, commit: str) -> bool:
        ask = ("merge-base", "--is-ancestor", commit, tip)
        return tip == commit or self.git.attempt(*ask) is not None

    def commit(self, tree: str, message: str, *parents: str) -> str:
        links = (word for parent in parents for word in ("-p", parent))
        text = message.replace("\0", "").encode(errors="replace")
        return self._author("commit-tree", "--no-gpg-sign", *links, tree, stdin=text + b"\n")

    def replay(self, commit: str, onto: str) -> str | None:
        """The tree of `onto` with the commit's changes. None if they conflict."""
        patch = self.location.own / "scratch-patch"
        self.git("diff-tree", "--binary", f"--output={patch}", f"{commit}^", commit)
        self._stage(onto)
        applied = self.git.attempt("apply", "--cached", "--3way", "--whitespace=nowarn", str(patch))
        return None if applied is None else self.git("write-tree")

    def revert(self, tree: str, to: str, chosen: Callable[[str], bool]) -> str:
        """The tree, with the chosen paths as they are in `to`."""
        words = self.git.names("diff-tree", "-r", "--no-renames", tree, to)
        entries = [
            f"{change.split()[1]} {change.split()[3]}\t{name}"
            for change, name in zip(words[::2], words[1::2], strict=True)
            if chosen(name)
        ]
        if not entries:
            return tree
        self._stage(tree)
        self.git("update-index", "-z", "--index-info", stdin=name_list(entries))
        return self.git("write-tree")

    def _stage(self, tree: str) -> None:
        self.runner.ensure_held()
        files.remove(self.location.own / "scratch-index.lock")
        self.git("read-tree", tree)

    @cached_property
    def _author(self) -> Git:
        """Git with the user's identity, or LoopX's where none is set."""
        settings = self.git.attempt("config", "--get-regexp", r"^user\.(name|email)$") or ""
        configured = {line.split()[0] for line in settings.splitlines() if len(line.split()) > 1}
        missing = {
            f"GIT_{role}_{part.upper()}": default
            for role in ("AUTHOR", "COMMITTER")
            for part, default in (("name", "LoopX"), ("email", "loopx@localhost"))
            if f"user.{part}" not in configured
        }
        return self.git.using(**{name: os.getenv(name) or missing[name] for name in missing})


class LocalRepository(Repository):
    def _find_git_dir(self) -> Path:
        checkout = Path(self.location.checkout)
        git_dir = (checkout / Git(self.runner, checkout)("rev-parse", "--git-common-dir")).resolve()
        self._clear_stale_locks(git_dir)
        return git_dir

    def _clear_stale_locks(self, git_dir: Path) -> None:
        """What a killed git left on this goal's own refs. A new lock may be a person's."""
        kept = (git_dir / self.kept_refs).glob("*/*.lock")
        for lock in (git_dir / f"{self.branch_ref}.lock", *kept):
            with suppress(OSError):
                if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                    lock.unlink()

    def tip(self) -> str | None:
        return self.resolve(self.branch_ref)

    def find_base(self, base: str | None) -> str:
        checkout, source = self.location.checkout, self.location.source
        # Asked in the checkout, since HEAD differs from one worktree to the next.
        commit = Git(self.runner, Path(checkout)).attempt(
            "rev-parse", "--verify", "--end-of-options", f"{base or 'HEAD'}^{{commit}}"
        )
        in_place = 'or set isolation = "none" to work in place.'
        if commit is None and base:
            raise WorkspaceError(_no_such_base(base, checkout))
        if commit is None:
            raise WorkspaceError(f"{checkout} has no commit yet. Make one, {in_place}")
        inside = os.path.relpath(source, checkout)
        if inside != "." and self.git.attempt("cat-file", "-t", f"{commit}:{inside}") != "tree":
            raise WorkspaceError(
                f"{source} is inside the repository {checkout}, but none of it is committed in "
                f"{base or 'HEAD'}, so its worktree would be empty. Commit the folder, {in_place}"
            )
        return commit

    def move_branch(self, new: str, old: str | None) -> None:
        if old and (folder := self._checked_out_in()):
            raise WorkspaceError(
                f"{self.location.branch} is checked out in {folder}, and moving it would disturb "
                "that checkout. Run `git switch --detach` there, or switch to another branch."
            )
        self.git("update-ref", "-m", "loopx", self.branch_ref, new, old or "")

    def fetch_kept(self) -> None:
        """Every worker uses the same refs."""

    def _checked_out_in(self) -> str:
        for entry in self.git("worktree", "list", "--porcelain").split("\n\n"):
            first, *details = entry.splitlines() or [""]
            folder = first.removeprefix("worktree ")
            if f"branch {self.branch_ref}" in details and os.path.isdir(folder):
                return folder
        return ""


class RemoteRepository(Repository):
    """The copy has no remote configured, so a host's `git push` goes nowhere."""

    def _find_git_dir(self) -> Path:
        git_dir = self.location.own / "repository.git"
        if not (git_dir / "objects").is_dir():
            Git(self.runner, self.location.own)("init", "--bare", "--template=", str(git_dir))
        # Only the lease's holder works here, so a lock is left from a git that was killed.
        for lock in (*git_dir.glob("*.lock"), *git_dir.glob("refs/**/*.lock")):
            files.remove(lock)
        return git_dir

    def tip(self) -> str | None:
        self._fetch("+refs/heads/*:refs/remotes/origin/*", "--prune")
        return self.resolve(f"refs/remotes/origin/{self.location.branch}")

    def find_base(self, base: str | None) -> str:
        url = without_credentials(self.location.source)
        if base and base != "HEAD":
            self._fetch("+refs/tags/*:refs/tags/*")
            names, problem = [f"origin/{base}", base], _no_such_base(base, url)
        else:
            with suppress(GitRefused):
                self._fetch("+HEAD:refs/remotes/default")
            names = ["refs/remotes/default", "origin/main", "origin/master"]
            problem = f"{url} has no default branch. Push a first commit to it, or set base."
        commit = next(filter(None, map(self.resolve, names)), None)
        if commit is None:
            raise WorkspaceError(problem)
        return commit

    def move_branch(self, new: str, old: str | None) -> None:
        lease = f"--force-with-lease={self.branch_ref}:{old or ''}"
        self.git("push", "--quiet", lease, "--", self.location.source, f"{new}:{self.branch_ref}")

    def fetch_kept(self) -> None:
        self._fetch(f"+{self.kept_refs}/*:{self.kept_refs}/*")

    def keep(self, name: str, commit: str) -> str:
        ref = super().keep(name, commit)
        self._try_to_push(f"+{ref}:{ref}")
        return ref

    def drop(self, refs: list[str]) -> None:
        if refs:
            self._try_to_push(*(f":{ref}" for ref in refs))
            super().drop(refs)

    def _fetch(self, refspec: str, *options: str) -> None:
        self.git("fetch", "--quiet", "--no-tags", *options, "--", self.location.source, refspec)

    def _try_to_push(self, *refspecs: str) -> None:
        with suppress(WorkspaceError):
            self.git("push", "--quiet", "--", self.location.source, *refspecs)


def _no_such_base(base: str, where: str) -> str:
    advice = "Name a branch, tag or commit."
    if base.startswith("loopx/"):
        advice = f'To wait for that goal, add after = ["{base.removeprefix("loopx/")}"].'
    return f"base: {where} has nothing named {base!r}. {advice}"
