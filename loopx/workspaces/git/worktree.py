"""Turns a folder's files into a tree, and back, through a git directory that no host can write.

No command here may run git inside a nested repository or a submodule, whose config is the host's.
That rules out `git add` and `git status`.
"""

import os
import re
import shlex
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.git.command import Config, Git, GitRefused, name_list
from loopx.workspaces.location import Location

_SETTINGS = (
    ("core.ignoreStat", "false"),
    ("core.checkStat", "default"),
    ("core.trustCtime", "true"),
    ("core.safecrlf", "false"),
    ("core.sparseCheckout", "false"),
    ("core.splitIndex", "false"),
    ("core.untrackedCache", "false"),
    ("index.sparse", "false"),
)
_SKIP_CACHES = tuple(f"--exclude={name}" for name in sorted(files.CACHES))
_PLACEHOLDER = ".loopx-placeholder"
_MOST_CHECKOUTS = 3
_GITLINK = "160000"


class Worktree:
    def __init__(
        self, git: Git, top: Path, index: Path, signed_in: Callable[[Git], Git] = lambda git: git
    ) -> None:
        self.git = replace(git, cwd=top).configured(_SETTINGS)
        self.git = self.git.using(GIT_WORK_TREE=top, GIT_INDEX_FILE=index)
        self.top, self.index = top, index
        self.environments: tuple[str, ...] = ()
        """The virtual environments that the last look found unignored. They are left out."""
        self._runner, self._signed_in = git.runner, signed_in
        self._tree_record = index.with_suffix(".tree")
        self._runner.ensure_leased()
        files.remove(index.with_suffix(".lock"))

    def exists(self) -> bool:
        return self.index.exists() and files.is_folder(self.top)

    def create(self, tree: str) -> None:
        self._runner.ensure_leased()
        files.remove(self.index)
        self.unlock()
        self.check_out(tree)

    def check_out(self, tree: str) -> None:
        """Write the tree's files, and remove the tracked files that it lacks."""
        git = self._signed_in(self.git)  # LFS downloads as it writes.
        try:
            replace(git, strict=True)("read-tree", "--reset", "-u", tree)
        except GitRefused:
            self._make_readable()
            git("read-tree", "--reset", "-u", tree)
        self._note(tree)

    def tracked(self) -> set[str]:
        return set(self.git.names("ls-files"))

    def gitlinks(self) -> dict[str, str]:
        """List the submodules, with the commit of each."""
        if not (self.top / ".gitmodules").exists():
            return {}
        entries = (entry.partition("\t") for entry in self.git.names("ls-files", "--stage"))
        return {name: info.split()[1] for info, _, name in entries if info.startswith(_GITLINK)}

    def untracked(self) -> list[str]:
        """List what the index lacks. Ignored folders and environments are named whole."""
        ignored = self.git.names(
            "ls-files", "-oi", "--exclude-standard", "--directory", *_SKIP_CACHES
        )
        # Git also names a folder that merely has nothing but ignored files in it so far.
        outer = {folder for name in ignored for folder in files.folders_of(name)}
        others = self._new(())
        return [*(name for name in ignored if name not in outer), *self.environments, *others]

    def edited(self) -> list[str]:
        """List the tracked files that have changed or gone."""
        return self._past_locks("ls-files", "-z", "--modified").split("\0")[:-1]

    def snapshot(self, leave: Collection[str], forced: Iterable[str] = ()) -> str:
        """Store the files as a tree, less caches, `leave`, and ignored ones not `forced`."""
        self.unlock()
        changed, new = self._look(leave, "--modified")
        changed = [name for name in changed if "__pycache__/" not in name]
        if hidden := {name for name in changed if not files.is_direct(self.top, name)}:
            self._update(hidden, "--force-remove")
            changed = [name for name in changed if name not in hidden]
        if folders := [name for name in changed if files.is_folder(self.top / name)]:
            self._update(folders, "--remove")
            changed, new = list(set(changed).difference(folders)), self._new(leave)
        entered: set[str] = set()
        while nested := {name for name in new if name.endswith("/")} - entered:
            # Git lists a nested repository's files only once the index has an entry inside it.
            blob = self.git("hash-object", "-w", "--stdin")
            self._update((f"100644 {blob}\t{n}{_PLACEHOLDER}" for n in nested), "--index-info")
            entered |= nested
            new = self._new(leave)
        new += (
            n for n in forced if not (files.is_within(n, leave) or n.startswith(self.environments))
        )
        placeholders = (name + _PLACEHOLDER for name in entered)
        self._update([*changed, *new, *placeholders], "--add", "--remove", "--replace")
        return self.tree()

    def refresh(self) -> None:
        """Note the times of files that were written but not changed, so that git skips them."""
        tree = self.tree()
        self.git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
        self._note(tree)

    def tree(self) -> str:
        return self._known_tree() or self._note(self.git("write-tree"))

    def reset(self, tree: str, leave: Collection[str]) -> bool:
        """Make the files equal to the tree. Returns whether any tracked file had to be written."""
        self.unlock()
        written = 0
        while True:
            is_indexed = self._known_tree() == tree
            changed, new = self._look(leave, "--modified") if is_indexed else ([], [])
            # Ignore rules go back first. A moved submodule stays changed, hence the bound.
            if not is_indexed or (changed and written < _MOST_CHECKOUTS):
                self.check_out(tree)
                written += 1
                continue
            # Taking away a `.gitignore` can reveal more, and so can a link in a folder's place.
            reveals = any(n.endswith(".gitignore") or (self.top / n).is_symlink() for n in new)
            self._runner.ensure_leased()
            for name in new:
                self._remove(name)
            if not reveals:
                return written > 0

    def unlock(self, *, deeply: bool = False) -> None:
        """Make the top a folder that can be written, and `deeply`, each folder that git reads."""
        self._runner.ensure_leased()
        files.make_folders(self.top.parent, self.top.name)
        if deeply:
            self._new(())

    def _new(self, leave: Collection[str]) -> list[str]:
        return self._look(leave)[1]

    def _look(self, leave: Collection[str], *also: str) -> tuple[list[str], list[str]]:
        """List the tracked files that `also` asks for, and the new files that count."""
        listing = ("ls-files", "-z", "-t", "--others", "--exclude-standard", *_SKIP_CACHES, *also)
        entries = self._past_locks(*listing).split("\0")[:-1]
        others = (entry[2:] for entry in entries if entry[0] == "?")
        new = [name for name in others if not files.is_within(name, leave)]
        self.environments = tuple(dict.fromkeys(filter(None, map(files.environment_of, new))))
        tracked = [entry[2:] for entry in entries if entry[0] != "?"]
        return tracked, [name for name in new if not name.startswith(self.environments)]

    def _remove(self, name: str) -> None:
        files.make_folders(self.top, os.path.dirname(name.rstrip("/")))
        files.remove(self.top / name)
        with suppress(OSError):  # At the first folder that is not empty.
            for folder in reversed(files.folders_of(name)):
                (self.top / folder).rmdir()

    def _update(self, entries: Iterable[str], *options: str) -> None:
        if listed := name_list(entries):
            self._tree_record.unlink(missing_ok=True)
            source = () if "--index-info" in options else ("--stdin",)
            self._past_locks("update-index", "-z", *options, *source, stdin=listed)

    def _known_tree(self) -> str:
        """Return the index's tree, if the index has not changed since that was noted."""
        stamp, tree = files.load(self._tree_record, tuple[str, str]) or ("", "")
        return tree if self.index.exists() and stamp == files.stamp(self.index.stat()) else ""

    def _note(self, tree: str) -> str:
        self._runner.ensure_leased()
        files.save(self._tree_record, (files.stamp(self.index.stat()), tree))
        return tree

    def _past_locks(self, *arguments: str, stdin: bytes = b"") -> str:
        """Run git. At a locked file or folder it fails or warns, so unlock those and try again."""
        try:
            return replace(self.git, strict=True)(*arguments, stdin=stdin)
        except GitRefused:
            self._make_readable()
            return self.git(*arguments, stdin=stdin)

    def _make_readable(self) -> None:
        def unlock(folder: str) -> bool:
            files.make_folders(self.top, folder)
            return True

        for name, status in files.walk(self.top, unlock):
            self._runner.ensure_leased()
            if stat.S_ISREG(status.st_mode):
                if not status.st_mode & stat.S_IRUSR:
                    (self.top / name).chmod(status.st_mode | stat.S_IRUSR)
            elif not stat.S_ISLNK(status.st_mode):  # Git also gives up at a pipe.
                (self.top / name).unlink()


def filters_run_elsewhere(config: Config, location: Location) -> Config:
    """Start the user's filters outside the workspace, where a script or module is not a host's.

    LFS gets a folder with no files, since it takes a file's size from the disk where it can.
    """
    moved = []
    for key, command in dict(config).items():
        if command and re.fullmatch(r"filter\..+\.(clean|smudge|process)", key):
            folder = Path(location.checkout)
            if key.startswith("filter.lfs.") or not location.checkout:
                folder = location.room / "empty"
                folder.mkdir(exist_ok=True)
            place = shlex.quote(str(folder))
            place = place if key.endswith(".process") else place.replace("%", "%%")
            start = f'cd {place} || exit; export GIT_WORK_TREE="$PWD"; unset GIT_INDEX_FILE'
            moved.append((key, f"{start}; {command}"))
    return moved
