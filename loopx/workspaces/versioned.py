"""A workspace in git: a detached worktree, and a branch that only validated turns reach."""

import os
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from loopx.errors import WorkspaceError
from loopx.model.host import Obstacle
from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
from loopx.model.text import digest, printable
from loopx.model.workspace import Edits, Opening, Published, Sealed
from loopx.workspaces import copies, deleted_branch, editable, files, history, publishing
from loopx.workspaces.git import GitRefused, without_repository_variables
from loopx.workspaces.location import Kind, Location
from loopx.workspaces.protection import Protection
from loopx.workspaces.repository import (
    HELD_TRAILER,
    LocalRepository,
    RemoteRepository,
)
from loopx.workspaces.worktree import Worktree


class Phase(StrEnum):
    IDLE = "idle"
    """No turn's edits are at stake, so a difference on disk is a dropping."""
    WORKING = "working"
    REVIEWED = "reviewed"
    SEALED = "sealed"


class Progress(Struct):
    """How far the last turn got in this worktree. It outlives the worker."""

    source: str = ""
    phase: Phase = Phase.IDLE
    turn_key: str = ""
    start: str = ""
    """Where the branch was made."""
    tip: str = ""
    held: str = ""
    found: str = ""
    """The tree that the turn started from: the tip's, plus held edits."""
    reviewed: str = ""
    sealed: str = ""
    setup: str = ""
    made: set[bytes] = set()
    """What `setup` left untracked."""
    copied: set[bytes] = set()

    @property
    def never_committed(self) -> set[str]:
        return set(map(os.fsdecode, self.made | self.copied))

    @property
    def held_line(self) -> str:
        """Ends the message of a commit that replaces the held edits."""
        return f"\n{HELD_TRAILER}: {self.held[:12]}" if self.held else ""


class GitWorkspace:
    def __init__(self, location: Location, spec: GoalSpec, turn_key: str, runner: Runner) -> None:
        self._location = location
        self._spec = spec
        self._turn_key = turn_key
        self._runner = runner
        kind = RemoteRepository if location.kind is Kind.REMOTE else LocalRepository
        self._repository = kind(location, runner)
        self._worktree = Worktree(self._repository)
        self._protection = Protection(location, spec.protect, turn_key, runner)

    @property
    def path(self) -> Path:
        return self._location.path

    @files.plain_errors()
    def open(self, held: str, *, unstarted: bool = False, last: Published | None = None) -> Opening:
        self._take_back_host_commits()
        if (tip := self._repository.tip()) is None:
            tip = self._start_branch(last)
        elif unstarted:
            tip = self._catch_up(tip)
        self._repository.fetch_kept()
        rescued = self._rescue(tip)
        found = self._with_held(tip, held) if held else None
        missing = self._give_up_held(held) if held and not found else ""

        progress = self._progress
        progress.turn_key, progress.tip, progress.held = self._turn_key, tip, held if found else ""
        progress.found = found or self._repository.tree_of(tip)
        progress.reviewed = progress.sealed = ""
        self._enter(Phase.IDLE)
        self._restore()
        needs_setup = bool(self._spec.setup) and progress.setup != self._setup_digest
        if not needs_setup:
            self._begin_work()
        return Opening(needs_setup, rescued, missing)

    @files.plain_errors()
    def finish_setup(self) -> None:
        self._progress.made |= set(map(os.fsencode, self._worktree.untracked()))
        self._progress.setup = self._setup_digest
        self._worktree.reset(self._progress.found, self._progress.never_committed)
        self._begin_work()

    @files.plain_errors()
    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        env = without_repository_variables(base)
        # If a host deletes `.git`, its git must not find some repository further up.
        env["GIT_CEILING_DIRECTORIES"] = str(self._location.own)
        return editable.redirect(self._location, env, self._runner)

    @files.plain_errors()
    def inspect(self, env: Mapping[str, str]) -> Obstacle | None:
        return editable.inspect(self._location, env)

    @files.plain_errors()
    def review(self) -> Edits:
        progress = self._opened()
        self._take_back_host_commits()
        if not self._worktree.exists():
            self._restore()
        if self._spec.protect:
            self._worktree.unlock_folders()
        protected = self._protection.restore() + self._worktree.stash_submodule_edits()
        progress.reviewed = self._worktree.snapshot(progress.never_committed)
        self._worktree.detach(progress.tip)
        self._enter(Phase.REVIEWED)
        return Edits(progress.reviewed != progress.found, protected)

    @files.plain_errors()
    def drop_later_edits(self) -> None:
        self._worktree.reset(self._reviewed_tree(), self._progress.never_committed)

    @files.plain_errors()
    def has_fallen_behind(self) -> bool:
        return self._repository.tip() != self._progress.tip

    @files.plain_errors()
    def seal(self, message: str) -> Sealed | None:
        progress, tree = self._progress, self._reviewed_tree()
        if tree == self._repository.tree_of(progress.tip):
            self._enter(Phase.IDLE)
            return None
        trailer = self._repository.turn_trailer(progress.turn_key)
        text = f"{printable(message).strip() or 'Validated turn'}\n\n{trailer}{progress.held_line}"
        commit = progress.sealed or self._repository.commit(tree, text, progress.tip)
        diff = history.describe(self._repository, progress.tip, commit)
        self._repository.keep(f"sealed/{commit[:12]}", commit)
        progress.sealed = commit
        self._enter(Phase.SEALED)
        return Sealed(commit, progress.tip, diff)

    @files.plain_errors()
    def publish(self, sealed: Sealed) -> bool:
        return publishing.publish(self._repository, sealed)

    @files.plain_errors()
    def hold(self) -> str:
        progress, tree = self._progress, self._reviewed_tree()
        commit = ""
        if tree != self._repository.tree_of(progress.tip):
            message = (
                f"Unvalidated edits, held after turn {progress.turn_key}\n{progress.held_line}"
            )
            commit = self._repository.commit(tree, message, progress.tip)
            self._repository.keep(f"held/{commit[:12]}", commit)
        self._enter(Phase.IDLE)
        return commit

    @files.plain_errors()
    def set_aside(self) -> str:
        ref = self._keep_aside(self._reviewed_tree())
        self._progress.reviewed, self._progress.sealed = self._progress.found, ""
        self._enter(Phase.IDLE)
        self._restore()
        return ref

    @files.plain_errors()
    def close(self) -> None:
        if self._progress.phase is Phase.WORKING:
            self._enter(Phase.IDLE)

    @cached_property
    def _progress(self) -> Progress:
        source = digest(self._location.source)
        progress = files.load(self._location.own / "progress", Progress) or Progress(source)
        if progress.source != source:
            raise WorkspaceError(
                f"This goal has worked in another workspace. Delete {self._location.own} to "
                "start in the new one, or give the goal a new id."
            )
        return progress

    @property
    def _setup_digest(self) -> str:
        return digest(repr(self._spec.setup))

    def _enter(self, phase: Phase) -> None:
        self._runner.ensure_held()
        self._progress.phase = phase
        files.save(self._location.own / "progress", self._progress)

    def _opened(self) -> Progress:
        if not self._progress.found:
            raise WorkspaceError(f"This worker has no edits of the turn in {self._location.top}.")
        return self._progress

    def _reviewed_tree(self) -> str:
        if not self._opened().reviewed:
            self.review()
        return self._progress.reviewed

    def _start_branch(self, last: Published | None) -> str:
        base = self._repository.find_base(self._spec.base)
        if last is not None:
            deleted_branch.require_merged(self._repository, last, base)
        try:
            self._repository.move_branch(base, None)
        except GitRefused:
            if tip := self._repository.tip():
                return tip
            raise
        self._progress.start = base
        return base

    def _catch_up(self, tip: str) -> str:
        """So that committing a forgotten script mends a goal that could not start without it."""
        progress = self._progress
        with suppress(WorkspaceError):
            base = self._repository.find_base(self._spec.base)
            if base != tip and (tip == progress.start or self._repository.contains(base, tip)):
                self._repository.move_branch(base, tip)
                progress.start, progress.setup = base, ""
                return base
        return tip

    def _take_back_host_commits(self) -> None:
        """A host can switch to the goal's branch and commit there. That is not validated work."""
        progress, repository = self._progress, self._repository
        if progress.phase is Phase.WORKING:
            tip = repository.resolve(repository.branch_ref)
            if tip and tip != progress.tip and tip in self._worktree.commits_made_here():
                repository.git("update-ref", repository.branch_ref, progress.tip, tip)

    def _rescue(self, tip: str) -> str:
        """Keep what the last turn left, if it never ended."""
        progress = self._progress
        if progress.phase is Phase.WORKING and self._worktree.exists():
            return self._keep_aside(self._worktree.snapshot(progress.never_committed))
        if progress.phase is Phase.REVIEWED:
            return self._keep_aside(progress.reviewed)
        if progress.phase is Phase.SEALED and not self._repository.contains(tip, progress.sealed):
            return "".join(self._repository.kept(f"sealed/{progress.sealed[:12]}"))
        return ""

    def _keep_aside(self, tree: str) -> str:
        progress = self._progress
        if tree == progress.found:
            return ""
        message = f"Unvalidated edits of turn {progress.turn_key}"
        commit = self._repository.commit(tree, message, progress.tip)
        return self._repository.keep(f"aside/{progress.turn_key}", commit)

    def _with_held(self, tip: str, held: str) -> str | None:
        repository = self._repository
        parent = repository.resolve(f"{held}^")
        if parent is None:
            return None
        repository.drop(repository.superseded_by(held))
        tree = repository.tree_of(held) if parent == tip else repository.replay(held, tip)
        # They may be from before `protect` was set, and must not become what it protects.
        if tree and self._spec.protect:
            return repository.revert(tree, tip, self._protection.covers)
        return tree

    def _give_up_held(self, held: str) -> str:
        """Says why, and where they are."""
        if self._repository.resolve(held) is None:
            ref = f"{self._repository.kept_refs}/held/{held[:12]}"
            return f"they never reached this repository; the worker that made them has {ref}"
        ref = self._repository.keep(f"aside/held-{held[:12]}", held)
        self._repository.drop(self._repository.kept(f"held/{held[:12]}"))
        return f"they conflict with newer commits on the branch, and are kept at {ref}"

    def _restore(self) -> None:
        """Make the files what the turn found."""
        progress = self._progress
        if self._worktree.exists():
            self._make_path()
            self._protection.restore(release=True)
        else:
            progress.setup, progress.made = "", set()
            self._enter(progress.phase)
            self._protection.forget()
            self._worktree.create(progress.found)
        self._worktree.reset(progress.found, progress.never_committed)
        self._make_path()
        if self._spec.copy:
            names = copies.find(self._location, self._spec.copy, self._worktree.tracked())
            progress.copied |= set(map(os.fsencode, names))
            self._enter(progress.phase)
            copies.refresh(self._location, names, self._runner)
        self._worktree.detach(progress.tip)

    def _make_path(self) -> None:
        self._runner.ensure_held()
        files.make_folders(self._location.top, str(self.path.relative_to(self._location.top)))

    def _begin_work(self) -> None:
        progress = self._progress
        if self._spec.protect:
            self._protection.watch(
                lambda: history.ignore_rules(self._repository, progress.tip),
                self._worktree.tracked() | set(map(os.fsdecode, progress.copied)),
            )
        self._enter(Phase.WORKING)
