"""The files of a goal's worktree.

A host may do anything to the worktree's HEAD, index and `.git`. So the files are read and written
through an index that the host never uses, and git's own view is rebuilt for each turn.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.workspaces import files, submodules
from loopx.workspaces.git import Git, GitRefused, name_list
from loopx.workspaces.repository import Repository

_SKIP_CACHES = tuple(f"--exclude={name}" for name in sorted(files.CACHES))
_LASTING_ADMIN_FILES = {"HEAD", "commondir", "gitdir", "locked", "modules", "refs", "reftable"}
_PLACEHOLDER = ".loopx-placeholder"
# How the reflog names what a git command did.
_MAKING = ("commit", "cherry-pick", "revert", "am", "rebase", "merge", "pull")
_ONLY_MOVING = re.compile(r"^[^:]*\((start|finish|abort)\):|: [Ff]ast-forward$")


class Worktree:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._runner = repository.runner
        self._own = repository.location.own
        self._index = self._own / "index"
        self._nested: set[str] = set()
        self.top = repository.location.top

    @cached_property
    def _git(self) -> Git:
        git_dir = self._repository.git_dir
        self._runner.ensure_held()
        files.remove(self._own / "index.lock")
        return Git(self._runner, self.top).using(
            GIT_DIR=git_dir, GIT_WORK_TREE=self.top, GIT_INDEX_FILE=self._index
        )

    def exists(self) -> bool:
        return self._index.exists() and self.top.is_dir() and not self.top.is_symlink()

    def create(self, tree: str) -> None:
        self._runner.ensure_held()
        files.remove(self._index)
        files.make_folders(self._own, self.top.name)
        self._git("read-tree", "--reset", "-u", tree)

    def tracked(self) -> set[str]:
        return set(self._git.names("ls-files"))

    def untracked(self) -> list[str]:
        """Ignored folders and virtual environments are named whole, with a final slash."""
        ignored = self._git.names("ls-files", "-oi", "--exclude-standard", "--directory")
        others = self._others()
        environments = tuple(
            name.removesuffix("pyvenv.cfg") for name in others if name.endswith("/pyvenv.cfg")
        )
        # Git also names a folder that merely has nothing but ignored files in it so far.
        innermost = [n for n in ignored if not any(_holds(n, other) for other in ignored)]
        return [*innermost, *environments, *(n for n in others if not n.startswith(environments))]

    def snapshot(self, leave: Iterable[str]) -> str:
        """The files as a tree, less caches, ignored files and the untracked ones to `leave`."""
        self._unlock_top()
        return self._snapshot(set(leave))

    def reset(self, tree: str, leave: Iterable[str]) -> None:
        """Make the files equal to the tree."""
        left = set(leave)
        self._unlock_top()
        self.stash_submodule_edits()
        # Putting a `.gitignore` back can reveal more to remove.
        for _ in range(5):
            if self.snapshot(left) == tree:
                break
            self._read_tree(tree)
        else:
            self._read_tree(tree)
        self._runner.ensure_held()
        for name in sorted(self._nested, reverse=True):
            if (self.top / name).is_dir() and os.listdir(self.top / name) == [".git"]:
                files.remove(self.top / name)

    def unlock_folders(self) -> None:
        """So that nothing which a snapshot would take is hidden from view."""
        self._unlock_top()
        self._others()

    def stash_submodule_edits(self) -> tuple[str, ...]:
        return submodules.stash_edits(self._git)

    def detach(self, commit: str) -> None:
        """Give the host a healthy git: a detached HEAD, a clean index, nothing half done."""
        admin = self._admin() or self._register(commit)
        self._runner.ensure_held()
        for entry in admin.iterdir():
            if entry.name not in _LASTING_ADMIN_FILES:
                files.remove(entry)
        files.remove(self.top / ".git")
        (self.top / ".git").write_bytes(b"gitdir: %s\n" % bytes(admin))
        shutil.copy2(self._index, admin / "index")
        git = Git(self._runner, self.top).using(GIT_DIR=admin, GIT_WORK_TREE=self.top)
        git("update-ref", "--no-deref", "--create-reflog", "HEAD", commit)
        git("read-tree", "--reset", commit)

    def commits_made_here(self) -> set[str]:
        """What was committed in this worktree since `detach`, on whichever branch."""
        admin = self._admin()
        if admin is None:
            return set()
        git = self._repository.git.using(GIT_DIR=admin)
        log = git.attempt("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD")
        entries = (line.partition(" ") for line in (log or "").splitlines())
        return {
            commit
            for commit, _, action in entries
            if action.startswith(_MAKING) and not _ONLY_MOVING.search(action)
        }

    def _read_tree(self, tree: str) -> None:
        self._past_locks("read-tree", "--reset", "-u", tree)
        submodules.follow_index(self._git)

    def _snapshot(self, leave: set[str]) -> str:
        self._past_locks("add", "--update", "--", ":(exclude,glob)**/__pycache__/**")
        folders = tuple(name for name in leave if name.endswith("/"))
        entered: set[str] = set()
        while True:
            new = [n for n in self._others() if n not in leave and not n.startswith(folders)]
            nested = {name for name in new if name.endswith("/")} - entered
            if not nested:
                break
            self._enter(nested)
            entered |= nested
        self._nested |= entered
        new += (name + _PLACEHOLDER for name in entered)
        if new:
            update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            self._past_locks(*update, stdin=name_list(new))
        return self._git("write-tree")

    def _others(self) -> list[str]:
        listing = ("ls-files", "-z", "--others", "--exclude-standard", *_SKIP_CACHES)
        return self._past_locks(*listing).split("\0")[:-1]

    def _past_locks(self, *arguments: str, stdin: bytes = b"") -> str:
        """At a locked file or folder, git fails, or else skips it with a warning."""
        try:
            return replace(self._git, strict=True)(*arguments, stdin=stdin)
        except GitRefused:
            self._make_readable()
            return self._git(*arguments, stdin=stdin)

    def _unlock_top(self) -> None:
        self._runner.ensure_held()
        files.make_folders(self._own, self.top.name)

    def _enter(self, repositories: set[str]) -> None:
        """Git lists a nested repository's files only once the index has an entry inside it."""
        blob = self._git("hash-object", "-w", "--stdin")
        entries = (f"100644 {blob}\t{name}{_PLACEHOLDER}" for name in repositories)
        self._git("update-index", "-z", "--index-info", stdin=name_list(entries))

    def _make_readable(self) -> None:
        """Git gives up at a file or folder that is locked, or at a pipe where a file was."""

        def unlock(folder: str) -> bool:
            files.make_folders(self.top, folder)
            return True

        for name, status in files.walk(self.top, unlock):
            self._runner.ensure_held()
            if stat.S_ISREG(status.st_mode):
                if not status.st_mode & stat.S_IRUSR:
                    (self.top / name).chmod(status.st_mode | stat.S_IRUSR)
            elif not stat.S_ISLNK(status.st_mode):
                (self.top / name).unlink()

    def _admin(self) -> Path | None:
        """The repository's record of this worktree."""
        name = files.load(self._own / "admin", bytes)
        if name is None:
            return None
        admin = self._repository.git_dir / "worktrees" / os.fsdecode(name)
        if not all((admin / part).is_file() for part in ("HEAD", "commondir", "gitdir")):
            return None
        return admin if (admin / "gitdir").read_bytes() == self._back_link() else None

    def _register(self, commit: str) -> Path:
        # Git registers only an empty folder, so register one, and point the record here.
        empty = self._own / f"loopx-{self._repository.location.goal_id}"
        self._runner.ensure_held()
        files.remove(empty)
        add = ("worktree", "add", "--force", "--detach", "--no-checkout")
        self._repository.git(*add, str(empty), commit)
        name = os.path.basename((empty / ".git").read_bytes().rstrip(b"\n"))
        admin = self._repository.git_dir / "worktrees" / os.fsdecode(name)
        if not admin.is_dir():
            raise WorkspaceError(f"git did not record the worktree in {admin}.")
        self._runner.ensure_held()
        (admin / "gitdir").write_bytes(self._back_link())
        files.save(self._own / "admin", name)
        files.remove(empty)
        return admin

    def _back_link(self) -> bytes:
        return bytes(self.top.resolve() / ".git") + b"\n"


def _holds(folder: str, name: str) -> bool:
    return folder.endswith("/") and name != folder and name.startswith(folder)
