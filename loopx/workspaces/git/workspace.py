"""One turn in a git workspace: open it, review the host's edits, and seal, hold or drop them."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from loopx.errors import WorkspaceError
from loopx.model.caching import cached_property
from loopx.model.host import Obstacle
from loopx.model.spec import Command, GoalSpec
from loopx.model.text import digest
from loopx.model.workspace import Edits, Mounts, Opening, Published, Sealed
from loopx.workspaces import files
from loopx.workspaces.git import copies, dependencies, editable, linked, salvage, submodules
from loopx.workspaces.git.branch import GitBranch
from loopx.workspaces.git.command import name_list, without_repository_variables
from loopx.workspaces.git.merges import UNRESOLVED, Merges
from loopx.workspaces.git.private import PrivateRepository, borrowed_folders, shared_config
from loopx.workspaces.git.progress import Phase, Progress
from loopx.workspaces.git.repository import TURN_TRAILER, Merge, commit_message
from loopx.workspaces.git.worktree import Worktree, filters_run_elsewhere
from loopx.workspaces.location import Location
from loopx.workspaces.protection import Protection

_REFRESH_EVERY = 10


class GitWorkspace:
    def __init__(
        self,
        location: Location,
        spec: GoalSpec,
        turn_key: str,
        branch: GitBranch,
        *,
        sandboxed: bool,
    ) -> None:
        self.branch = branch
        self.path = location.path
        self._location, self._spec, self._turn_key = location, spec, turn_key
        self._runner, self._sandboxed = branch.runner, sandboxed
        self._private = PrivateRepository(location.room / "git", location.top)
        self._protection = Protection(location, spec, turn_key, self._runner)
        self._is_open = False
        self._has_droppings = False
        """Whether a check has run since the files were last reset."""
        self._not_setups: set[str] = set()
        """The ignored files that hosts have left, when `setup` is about to run again."""
        self._uncommitted: tuple[str, ...] | None = None
        """Noted while the files make way for a fresh checkout."""

    def mounts(self) -> Mounts:
        git_dir = self.branch.git_dir
        read = (*borrowed_folders(git_dir / "objects"), git_dir / "lfs/objects")
        return Mounts(
            (self._location.top, self._private.git_dir), (*read, editable.aliases(self._location))
        )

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
        progress, branch = self._progress, self.branch
        if not at:
            branch.refresh()
        branch.look()
        tip = at or self._find_tip(last, unstarted=unstarted)
        if tip == progress.sealed and progress.reviewed:
            tip_tree = progress.reviewed
        else:
            tip_tree = (tip == progress.tip and progress.tip_tree) or branch.tree_of(tip)
        rescued = self.rescue()

        progress.turn_key, progress.tip, progress.tip_tree = self._turn_key, tip, tip_tree
        progress.reviewed = progress.sealed = ""
        start, missing = self._merges.start(held, merging, rework=rework)
        progress.found = start.tree
        if progress.phase in (Phase.WORKING, Phase.REVIEWED):
            self._enter(Phase.IDLE)
        progress.phase, self._start, self._is_open = Phase.IDLE, start, True
        self._restore()
        progress.openings += 1
        if progress.openings % _REFRESH_EVERY == 0:
            self._worktree.refresh()
        if needs_setup := self._needs_setup():
            self._enter(Phase.IDLE)
        else:
            self._begin_work()
        marked = (*map(files.as_text, start.conflicts), *self._merges.unresolved(progress.found))
        conflicts = tuple(dict.fromkeys(marked))
        return Opening(needs_setup, rescued, missing, tip=tip, conflicts=conflicts)

    @files.plain_errors()
    def finish_setup(self) -> None:
        progress, worktree = self._progress, self._worktree
        worktree.unlock()
        made = {name for name in progress.made if os.path.lexists(self._in_top(name))}
        made.update(map(os.fsencode, set(worktree.untracked()) - self._not_setups))
        links = (os.fsencode(f"{name}/.git") for name in worktree.gitlinks())
        made.update(name for name in links if os.path.lexists(self._in_top(name)))
        progress.made = {name for name in made if not files.is_cache(os.fsdecode(name))}
        progress.setup = self._setup_digest
        self._note_git_setup()
        self._reset(progress.reviewed or progress.found)
        self._rebuild_private()
        if progress.reviewed:
            self._protection.restore()
            self._protection.mark()
            self._enter(Phase.REVIEWED)
        else:
            self._begin_work()

    @files.plain_errors()
    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        env = without_repository_variables(base)
        # If a host deletes `.git`, its git must not find some repository further up.
        env["GIT_CEILING_DIRECTORIES"] = str(self._location.top.parent)
        return editable.redirect(self._location, self._spec, env, self._runner)

    @files.plain_errors()
    def inspect(self, env: Mapping[str, str], commands: Sequence[Command] = ()) -> Obstacle | None:
        return editable.inspect(self._location, env, commands)

    def dependency_hint(self) -> str:
        return dependencies.setup_line(self._location)

    @files.plain_errors()
    def review(self) -> Edits:
        progress, worktree = self._opened(), self._worktree
        if not worktree.exists():
            self._restore()
        self._make_path()
        if self._protection:
            worktree.unlock(deeply=True)
        given = progress.merges
        merged = salvage.merged_commits(self.branch, self._private, progress.tip)
        protected = self._restore_protected([c for c in merged if c not in given])
        protected += submodules.undo_edits(worktree, self._private, self._protection.displaced)
        progress.reviewed, progress.sealed = self._snapshot(), ""
        left_out = tuple(map(files.as_text, worktree.environments))
        progress.merges = self._merges.further_parents(merged)
        progress.may_have_markers |= self._private.has_merged()
        self._enter(Phase.REVIEWED)

        salvage.keep_side_work(self.branch, self._private, progress.turn_key)
        self._rebuild_private()
        self._copy_files(only_missing=True)
        self._protection.mark()
        changed = progress.reviewed != progress.found or progress.merges != given
        return Edits(
            changed,
            protected,
            self._merges.unresolved(progress.reviewed),
            left_out,
            self._needs_setup(),
        )

    @files.plain_errors()
    def begin_check(self) -> None:
        self._undo_checks()

    @files.plain_errors()
    def end_check(self) -> tuple[str, ...]:
        self._make_path()
        touched, self._has_droppings = self._protection.undo_check(), True
        # Looking at every file is slow, so once the edits are stored it waits for the next reader.
        if not self._opened().reviewed:
            self._undo_checks()
        return touched

    @files.plain_errors()
    def has_edits_of(self, turn_key: str) -> bool:
        return self._progress.turn_key == turn_key and bool(self._progress.reviewed)

    @files.plain_errors()
    def seal(self, message: str, trailers: Mapping[str, str] = {}) -> Sealed | None:
        progress, tree, branch = self._progress, self._reviewed_tree(), self.branch
        if tree == progress.tip_tree and not progress.merges:
            self._enter(Phase.IDLE)
            return None
        lines = [branch.turn_trailer(progress.turn_key), *progress.held_lines]
        commit = progress.sealed or self._commit(tree, commit_message(message, lines, trailers))
        with ThreadPoolExecutor(1) as meanwhile:
            described = meanwhile.submit(branch.describe, progress.tip, commit)
            branch.keep(f"sealed/{commit[:12]}", commit)
            progress.sealed = commit
            self._enter(Phase.SEALED)
        return described.result()

    @files.plain_errors()
    def hold(self) -> str:
        progress, tree, commit = self._progress, self._reviewed_tree(), ""
        if tree != progress.tip_tree or progress.merges:
            lines = [UNRESOLVED] * bool(self._merges.unresolved(tree)) + progress.held_lines
            subject = f"Unvalidated edits, held after turn {progress.turn_key}"
            commit = self._commit(tree, commit_message(subject, lines, {}))
            self.branch.keep(f"held/{commit[:12]}", commit)
        self._enter(Phase.IDLE)
        return commit

    @files.plain_errors()
    def set_aside(self) -> str:
        progress = self._progress
        ref = self._keep_aside(self._reviewed_tree())
        progress.reviewed, progress.sealed = progress.found, ""
        self._enter(Phase.IDLE)
        self._restore()
        return ref

    @files.plain_errors()
    def close(self) -> None:
        if self._progress.phase is Phase.WORKING:
            self._enter(Phase.IDLE)

    @contextmanager
    def checkout(self, commit: str) -> Iterator["GitWorkspace"]:
        # An open workspace gives up its path meanwhile, since environments hold absolute paths.
        location, in_place = self._location, self._is_open
        room = location.room / (
            dependencies.STAND_IN if in_place else f"fresh-{os.urandom(4).hex()}"
        )
        top = location.top if in_place else room / "work"
        inner = replace(
            location, room=room, top=top, path=top / self.path.relative_to(location.top)
        )
        fresh = GitWorkspace(
            inner, self._spec, self._turn_key, self.branch, sandboxed=self._sandboxed
        )
        try:
            with files.plain_errors():
                if in_place:
                    self._uncommitted = self.uncommitted()
                    dependencies.park(location)
                fresh.open("", at=commit)
                if in_place and not self._spec.setup:
                    dependencies.lend(location)
                elif not self._spec.setup:
                    dependencies.duplicate(location.top, top)
            yield fresh
        finally:
            with files.plain_errors():
                self._runner.ensure_leased()
                dependencies.take_back(location) if in_place else files.remove(room)
                self._uncommitted = None

    @files.plain_errors()
    def uncommitted(self) -> tuple[str, ...]:
        if self._uncommitted is not None or not self._worktree.exists():
            return self._uncommitted or ()
        self._undo_checks()
        top, copied = self._location.top, set(map(os.fsdecode, self._progress.copied))
        names = [
            name
            for name in self._worktree.untracked()
            if not (name in copied or files.is_cache(name) or dependencies.is_one(top, name))
        ]
        # What a host wrote is the likelier cause, and a file says more than its folder.
        made = self._progress.never_committed
        names.sort(key=lambda name: name in made)
        found = (file for name in names for file in files.sample(top, name, 5))
        return tuple(files.as_text(name) for name, _ in zip(found, range(20), strict=False))

    @files.plain_errors()
    def rescue(self) -> str:
        """Set aside the edits of the last turn here, if it never ended. Returns their ref."""
        progress = self._progress
        self._runner.ensure_leased()
        dependencies.take_back(self._location)
        linked.unlink(self.branch, self._location.room, self._private)
        if progress.phase is Phase.WORKING and self._worktree.exists():
            ref = self._keep_aside(self._snapshot())
        elif progress.phase is Phase.REVIEWED:
            ref = self._keep_aside(progress.reviewed)
        else:
            return ""
        salvage.keep_side_work(self.branch, self._private, progress.turn_key)
        return ref

    @cached_property
    def _progress(self) -> Progress:
        location, source = self._location, digest(self._location.source)
        checkout = digest(location.checkout)
        progress = files.load(location.room / "progress", Progress) or Progress(source)
        if progress.source != source or progress.checkout not in ("", checkout):
            raise WorkspaceError(
                f"This goal has worked in another repository. Put that back, or delete "
                f"{location.own} to start in this one, or give the goal a new id."
            )
        progress.checkout = checkout
        if progress.tip and not progress.tip_tree and progress.phase is not Phase.IDLE:
            progress.tip_tree = self.branch.tree_of(progress.tip)
        return progress

    @cached_property
    def _worktree(self) -> Worktree:
        branch, room = self.branch, self._location.room
        self._runner.ensure_leased()
        room.mkdir(parents=True, exist_ok=True)
        git = branch.git.using(GIT_DIR=branch.git_dir)
        if self._sandboxed:
            git = git.configured(filters_run_elsewhere(branch.config, self._location))
        return Worktree(git, self._location.top, room / "index", branch.signed_in)

    @cached_property
    def _merges(self) -> Merges:
        return Merges(self.branch, self._progress, self._protection)

    @cached_property
    def _start(self) -> Merge:
        return Merge(self._progress.found)

    @property
    def _setup_digest(self) -> str:
        return digest(repr(self._spec.setup))

    def _in_top(self, name: bytes) -> bytes:
        return b"%s/%s" % (bytes(self._location.top), name)

    def _enter(self, phase: Phase) -> None:
        self._runner.ensure_leased()
        self._progress.phase = phase
        files.save(self._location.room / "progress", self._progress)

    def _opened(self) -> Progress:
        if not self._progress.found:
            raise WorkspaceError(f"This worker has no edits of the turn in {self._location.top}.")
        return self._progress

    def _reviewed_tree(self) -> str:
        if not self._opened().reviewed:
            self.review()
        return self._progress.reviewed

    def _commit(self, tree: str, message: str) -> str:
        return self.branch.commit(tree, message, self._progress.tip, *self._progress.merges)

    def _snapshot(self) -> str:
        forced = salvage.forced_files(self._private, self._worktree, self._location.room)
        allowed = [name for name in forced if not self._protection.covers(name, is_new=True)]
        return self._worktree.snapshot(self._progress.never_committed, allowed)

    def _keep_aside(self, tree: str) -> str:
        progress = self._progress
        if tree == progress.found:
            return ""
        commit = self._commit(tree, f"Unvalidated edits of turn {progress.turn_key}")
        return self.branch.keep(f"aside/{progress.turn_key}", commit)

    def _find_tip(self, last: Published | None, *, unstarted: bool) -> str:
        """Find the branch, or make it. Until the goal has started, it follows its base."""
        progress, branch = self._progress, self.branch
        ref = f"refs/heads/{branch.name}"
        if (tip := branch.last_listed.get(ref)) is None:
            tip = progress.start = branch.starting_point(last)
            if not branch.publish(tip, ""):
                progress.start = ""
            tip = branch.refs().get(ref, tip)
        elif unstarted:  # So that committing a forgotten script mends a goal that needs it.
            with suppress(WorkspaceError):
                base = branch.starting_point()
                follows = base != tip and (tip == progress.start or branch.contains(base, tip))
                if follows and branch.publish(base, tip):
                    progress.start, progress.setup = base, ""
                    tip = branch.refs().get(ref, base)
        return tip

    def _restore_protected(self, merged: Sequence[str]) -> tuple[str, ...]:
        """Undo the host's edits to protected files. What it merged from the base is no edit."""
        if not (self._protection and merged):
            return self._protection.restore()
        truth = self._merges.protected_truth(merged)
        brought = self._merges.protected_changes(self._merges.protected_truth(), truth)
        restored = self._protection.restore(spare=brought)
        tree = self._snapshot()
        altered = brought.intersection(self.branch.changed_paths(tree, truth))
        for name in altered:
            files.displace(self._location.top, name, self._protection.displaced)
        self._reset(self.branch.with_paths_of(tree, truth, altered))
        self._watch(truth)
        return (*restored, *map(files.as_text, sorted(altered)))

    def _needs_setup(self) -> bool:
        progress = self._progress
        if not self._spec.setup:
            return False
        is_whole = all(os.path.lexists(self._in_top(name)) for name in progress.made)
        if progress.setup == self._setup_digest and is_whole:
            return False
        if progress.made:
            names, top = self._worktree.untracked(), self._location.top
            self._not_setups = {name for name in names if not dependencies.is_one(top, name)}
        return True

    def _note_git_setup(self) -> None:
        """Record the settings and refs that `setup` added, for each later repository to have."""
        progress, copy = self._progress, self._location.room / "scratch-config"
        copy.write_bytes(os.fsencode(self._private.read("config")))
        shared = shared_config(self.branch, progress.tip)
        with suppress(WorkspaceError):
            progress.made_config = [
                (os.fsencode(key), os.fsencode(value))
                for key, value in self.branch.git.read_config("--file", str(copy))
                if (key, value) not in shared
            ]
        progress.made_refs = {
            os.fsencode(ref): name
            for ref, name in self._private.refs().items()
            if ref not in self.branch.last_listed and ref.startswith(("refs/tags", "refs/remotes"))
        }

    def _restore(self) -> None:
        """Make the files, and the host's repository, what the turn found."""
        progress, worktree = self._progress, self._worktree
        if worktree.exists():
            self._make_path()
            self._protection.restore(release=True)
            self._reset(progress.found)
        else:
            progress.setup, progress.made = "", set()
            self._enter(progress.phase)
            self._protection.forget()
            worktree.create(progress.found)
            self._reset(progress.found)
        self._make_path()
        self._copy_files()
        index = self._location.room / "host-index"
        files.remove(index.with_suffix(".lock"))
        shutil.copy2(worktree.index, index)
        git = worktree.git.using(GIT_INDEX_FILE=index)
        if not progress.merges and progress.found != progress.tip_tree:
            git("read-tree", "--reset", progress.tip)  # Held edits show as uncommitted ones.
        self._rebuild_private()

    def _rebuild_private(self) -> None:
        """Show the host the turn's start, and the checks its edits, as changes to the tip."""
        progress, private, branch = self._progress, self._private, self.branch
        if not private.is_intact():
            progress.setup, progress.made_refs = "", {}
        refs = {os.fsdecode(ref): name for ref, name in progress.made_refs.items()}
        config = [(os.fsdecode(key), os.fsdecode(value)) for key, value in progress.made_config]
        index = self._location.room / "host-index"
        if progress.merges or not index.exists():
            index = self._merge_index()
        private.rebuild(branch, progress.tip, refs | branch.last_listed, config, index)
        if progress.merges:
            private.write("MERGE_HEAD", "".join(f"{commit}\n" for commit in progress.merges))
            private.write("MERGE_MSG", f"Merge {progress.merges[-1][:12]} into {branch.name}\n")

    def _merge_index(self) -> Path:
        """Make the index of a merge in progress, so that git's own ways to resolve one work."""
        index = self._location.room / "scratch-index"
        files.remove(index.with_suffix(".lock"))
        shutil.copy2(self._worktree.index, index)
        if not self._progress.reviewed and (start := self._start).stages:
            gone = (f"0 {'0' * len(start.tree)}\t{name}" for name in start.conflicts)
            git = self._worktree.git.using(GIT_INDEX_FILE=index)
            git("update-index", "-z", "--index-info", stdin=name_list((*gone, *start.stages)))
        return index

    def _undo_checks(self) -> None:
        if self._has_droppings:
            self._reset(self._progress.reviewed or self._progress.found)
            self._protection.mark()

    def _reset(self, tree: str) -> None:
        progress, worktree = self._progress, self._worktree
        self._has_droppings = False
        worktree.unlock()
        submodules.undo_edits(worktree, self._private, self._protection.displaced)
        if worktree.reset(tree, progress.never_committed) and not submodules.follow_index(
            worktree, self._private
        ):
            progress.setup = ""

    def _make_path(self) -> None:
        self._worktree.unlock()
        files.make_folders(self._location.top, str(self.path.relative_to(self._location.top)))

    def _copy_files(self, *, only_missing: bool = False) -> None:
        if self._spec.copy:
            names = copies.find(self._location, self._spec.copy, self._worktree.tracked())
            if only_missing:
                names = [name for name in names if not os.path.lexists(self._location.top / name)]
            self._progress.copied |= set(map(os.fsencode, names))
            self._enter(self._progress.phase)
            copies.refresh(self._location, names, self._runner)

    def _begin_work(self) -> None:
        if self._protection:
            self._watch(self._merges.protected_truth())
        self._enter(Phase.WORKING)

    def _watch(self, truth: str) -> None:
        """Take the files as they are for the protected ones. Those that `truth` lacks are new."""
        progress = self._progress
        tracked = self._worktree.tracked() | set(map(os.fsdecode, progress.copied))
        tree = self._worktree.tree()
        new = self.branch.changed_paths(truth, tree, "--diff-filter=A") if truth != tree else []
        self._protection.watch(self._ignore_rules, tracked, set(new))

    def _ignore_rules(self) -> dict[bytes, bytes]:
        """Read the ignore rules of the last commit that a person made, by folder."""
        git, tip = self.branch.git, self._progress.tip
        not_a_turn = ("--invert-grep", f"--grep=^{TURN_TRAILER}: ")
        commit = git("rev-list", "-1", "--first-parent", *not_a_turn, tip) or tip
        rules = {b"": files.read(self.branch.git_dir, "info/exclude") + b"\n"}
        for name in git.names("ls-tree", "-r", "--full-tree", "--name-only", commit):
            if os.path.basename(name) == ".gitignore":
                folder = os.fsencode(name.removesuffix(".gitignore"))
                rules[folder] = rules.get(folder, b"") + git.raw(
                    "cat-file", "blob", f"{commit}:{name}"
                )
        return rules
