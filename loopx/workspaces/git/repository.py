"""Reads and makes commits in the repository that has a goal's branch. It moves no ref."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loopx.errors import WorkspaceError
from loopx.model.caching import cached_property
from loopx.model.limits import DIFF_CHARS, MB
from loopx.model.process import Runner
from loopx.model.text import head, one_line, printable
from loopx.model.workspace import Merged, Sealed
from loopx.process.scratch import private_folder
from loopx.workspaces import files
from loopx.workspaces.git.command import Config, Git, GitRefused, name_list
from loopx.workspaces.location import Location

TURN_TRAILER = "LoopX-Turn"
HELD_TRAILER = "LoopX-Held"
_RECENT_COMMITS = 1000
_LISTED_FILES = 100
_CONFLICT_CHARS = 6_000
_WRONG_USAGE = 129


class Commit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    message: str


class Merge(NamedTuple):
    tree: str
    """Files that conflict have markers."""
    stages: tuple[str, ...] = ()
    """The sides of those files, as lines for `git update-index --index-info`."""

    @property
    def conflicts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stage.partition("\t")[2] for stage in self.stages))


class Repository(ABC):
    def __init__(self, location: Location, runner: Runner) -> None:
        self.location = location
        self.runner = runner
        self._commits: dict[str, Commit] = {}

    @property
    @abstractmethod
    def git_dir(self) -> Path: ...

    @property
    @abstractmethod
    def git(self) -> Git: ...

    @abstractmethod
    def require(self, *commits: str) -> None:
        """Fetch any of these commits that another machine made, or fail."""

    @cached_property
    def _brief(self) -> Git:
        return replace(self.git, supervised=False)

    @cached_property
    def config(self) -> Config:
        return self._brief.read_config()

    def resolve(self, name: str) -> str | None:
        return self.git.attempt("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def read(self, commit: str) -> Commit:
        if commit not in self._commits:
            self.require(commit)
            text = self.git("cat-file", "--end-of-options", "commit", commit)
            header, _, message = text.partition("\n\n")
            tree, *parents = re.findall(r"^(?:tree|parent) (\w+)$", header, re.MULTILINE)
            self._commits[commit] = Commit(tree, tuple(parents), message)
        return self._commits[commit]

    def tree_of(self, commit: str) -> str:
        return self.read(commit).tree

    def contains(self, tip: str, commit: str) -> bool:
        ask = ("merge-base", "--is-ancestor", "--end-of-options", commit, tip)
        return tip == commit or self.git.attempt(*ask) is not None

    def changed_paths(self, old: str, new: str, *options: str) -> list[str]:
        return self.git.names("diff-tree", "-r", "--name-only", "--no-renames", *options, old, new)

    def turn_trailer(self, turn_key: str) -> str:
        return f"{TURN_TRAILER}: {self.location.goal_id}/{turn_key}"

    def has_turn(self, tip: str, turn_key: str) -> str | None:
        self.require(tip)
        shown = f"--format=%H %(trailers:key={TURN_TRAILER},separator=%x20)"
        log = self.git("rev-list", f"-{_RECENT_COMMITS}", shown, "--end-of-options", tip)
        entries = (line.partition(" ") for line in log.splitlines())
        trailer = self.turn_trailer(turn_key)
        return next((commit for commit, _, found in entries if found == trailer), None)

    def commit(self, tree: str, message: str, *parents: str) -> str:
        links = (word for parent in parents for word in ("-p", parent))
        text = message.replace("\0", "").encode(errors="replace")
        commit = self._author("commit-tree", "--no-gpg-sign", *links, tree, stdin=text + b"\n")
        self._commits[commit] = Commit(tree, parents, message)
        return commit

    def describe(self, parent: str, commit: str) -> Sealed:
        """Name a commit's files, and give the start of its patch."""
        parts = ("--raw", "-z", "--stat=100", "--stat-count=50", "--patch", "--find-renames")
        text = self.git("diff-tree", *parts, parent, commit, limit=16 * MB)
        entry = re.compile(r":[^\0]* (?:R\d+\0([^\0]+)|[A-Z]\d*)\0([^\0]+)\0")
        names, end = list[str](), 0
        while match := entry.match(text, end):
            names += filter(None, match.groups())
            end = match.end()
        diff = files.as_text(text[end : end + 2 * DIFF_CHARS], "replace").replace("\0", "\n", 1)
        listed = tuple(map(files.as_text, names[:_LISTED_FILES]))
        return Sealed(commit, parent, head(printable(diff), DIFF_CHARS), listed)

    def apply(self, onto: str, sealed: Sealed) -> Merged:
        self.require(onto, sealed.commit)
        if sealed.parent == onto:
            return Merged(sealed.commit)
        if self.contains(onto, sealed.commit):
            return Merged(onto)
        turn, merge = self.read(sealed.commit), self.replay(sealed.commit, onto)
        if merge.stages:
            return self._conflict(merge, onto, sealed.commit)
        further = [parent for parent in turn.parents[1:] if not self.contains(onto, parent)]
        if merge.tree == self.tree_of(onto) and not further:
            return Merged(onto)
        return Merged(self.commit(merge.tree, turn.message, onto, *further))

    def merge(self, onto: str, commit: str, message: str, *, squash: bool = False) -> Merged:
        self.require(onto, commit)
        if self.contains(onto, commit):
            return Merged(onto)
        if not self.contains(commit, onto):
            merge = self.merge_trees(onto, commit)
        elif squash:
            merge = Merge(self.tree_of(commit))
        else:
            return Merged(commit)
        if merge.stages:
            return self._conflict(merge, onto, commit)
        if squash and merge.tree == self.tree_of(onto):
            return Merged(onto)
        return Merged(self.commit(merge.tree, message, onto, *(() if squash else (commit,))))

    def revert(self, onto: str, commit: str, message: str) -> Merged:
        inverse = self.commit(self.tree_of(self.read(commit).parents[0]), message, commit)
        return self.apply(onto, Sealed(inverse, commit))

    def replay(self, commit: str, onto: str) -> Merge:
        """Make a commit's changes on top of another."""
        tree, (parent, *_), _ = self.read(commit)
        if parent == onto:
            return Merge(tree)
        if not self.contains(onto, parent):  # Have git take that parent for the merge base.
            onto = self.commit(self.tree_of(onto), "A rewritten branch", onto, parent)
        return self.merge_trees(onto, commit)

    def merge_trees(self, ours: str, theirs: str) -> Merge:
        try:
            output = self.git("merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs)
        except GitRefused as refusal:
            if refusal.status == _WRONG_USAGE:
                raise WorkspaceError("Merging needs git 2.38 or later. Upgrade git.") from refusal
            if "\t" not in refusal.output:
                raise
            output = refusal.output
        tree, *stages = filter(None, output.split("\0"))
        return Merge(tree, tuple(stages))

    def with_paths_of(self, tree: str, source: str, names: Collection[str]) -> str:
        """Return the tree, with the named paths as they are in `source`."""
        words = self.git.names("diff-tree", "-r", "--no-renames", tree, source) if names else []
        changes = zip(words[1::2], map(str.split, words[::2]), strict=True)
        entries = [f"{new[1]} {new[3]}\t{name}" for name, new in changes if name in names]
        if not entries:
            return tree
        with private_folder(self.location.top) as folder:
            git = self.git.using(GIT_INDEX_FILE=f"{folder}/index")
            git("read-tree", "--no-sparse-checkout", tree)
            git("update-index", "-z", "--index-info", stdin=name_list(entries))
            return git("write-tree")

    def has_work(self, tip: str, commit: str) -> bool:
        """Whether `tip` has a commit's work: merged, rebased or squashed."""
        if self.contains(tip, commit):
            return True
        # A squash with git's own message keeps the trailer, indented.
        for trailer in re.findall(rf"^{TURN_TRAILER}: \S+$", self.read(commit).message, re.M):
            if self.git("rev-list", "-1", "--fixed-strings", f"--grep={trailer}", tip):
                return True
        related = self.git.attempt("merge-base", tip, commit) is not None
        return related and self.merge_trees(tip, commit) == Merge(self.tree_of(tip))

    def _conflict(self, merge: Merge, ours: str, theirs: str) -> Merged:
        names, git = merge.conflicts[:_LISTED_FILES], self.git.using(GIT_LITERAL_PATHSPECS="1")
        sections = []
        for side, other in ((ours, theirs), (theirs, ours)):
            log = git("rev-list", "-10", "--oneline", side, f"^{other}", "--", *names)
            sections.append(f"On the side of {side[:12]}:\n{log}")
        sections.append(git("diff-tree", "-p", ours, merge.tree, "--", *names, limit=MB))
        detail = printable(files.as_text("\n\n".join(sections), "replace"))
        return Merged("", tuple(map(files.as_text, names)), head(detail, _CONFLICT_CHARS))

    @cached_property
    def _author(self) -> Git:
        """Git with the user's identity, or LoopX's where none is set."""
        config = dict(self.config)
        missing = {
            f"GIT_{role}_{part.upper()}": default
            for role in ("AUTHOR", "COMMITTER")
            for part, default in (("name", "LoopX"), ("email", "loopx@localhost"))
            if not config.get(f"user.{part}")
        }
        return self._brief.using(**{name: os.getenv(name) or missing[name] for name in missing})


def commit_message(text: str, lines: Iterable[str], trailers: Mapping[str, str]) -> str:
    """Join a host's text and LoopX's trailers, so that nothing in the text reads as a trailer."""
    text = re.sub(r"(?im)(LoopX-[\w-]+|^[ \t]*[\w-]+-by)[ \t]*:", r"\1 -", printable(text).strip())
    # Git stops reading at a divider, and would take the paragraph before it for the trailers.
    text = re.sub(r"(?m)^(?=---|\S -+ >8)", " ", text)
    given = (f"{key}: {one_line(value, 500)}" for key, value in trailers.items())
    return f"{text or 'Work of a turn'}\n\n" + "\n".join((*given, *lines))
