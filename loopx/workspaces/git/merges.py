"""What a turn's files are combined from: the tip, held edits and merged commits."""

import re
from collections.abc import Sequence
from contextlib import suppress

from loopx.errors import WorkspaceError
from loopx.workspaces import files
from loopx.workspaces.git.branch import GitBranch
from loopx.workspaces.git.progress import Progress
from loopx.workspaces.git.repository import Merge
from loopx.workspaces.protection import Protection

UNRESOLVED = "LoopX-Unresolved: yes"
"""Marks held edits that have conflict markers."""
_MARKER = "^(<{7}|>{7}) "


class Merges:
    def __init__(self, branch: GitBranch, progress: Progress, protection: Protection) -> None:
        self._branch, self._progress, self._protection = branch, progress, protection

    def start(self, held: str, merging: str, *, rework: bool) -> tuple[Merge, str]:
        """Work out the files that a turn starts from. Also says why held edits are missing."""
        progress, branch = self._progress, self._branch
        progress.held, progress.merges, progress.may_have_markers = "", [], False
        found = self._with_held(held, rework=rework) if held else ""
        start, missing = (
            (found, "") if isinstance(found, Merge) else (Merge(progress.tip_tree), found)
        )
        if merging:
            start = self._with_merge(start, merging)
        if self._protection and start.tree != progress.tip_tree:
            # Held edits may be older than the patterns, and must not become what they protect.
            truth = self.protected_truth()
            names = self.protected_changes(truth, start.tree)
            stages = tuple(stage for stage in start.stages if stage.partition("\t")[2] not in names)
            start = Merge(branch.with_paths_of(start.tree, truth, names), stages)
        progress.may_have_markers |= bool(start.stages)
        return start, missing

    def further_parents(self, merged: list[str]) -> list[str]:
        """Add the merges that the turn was opened with, unless the host has thrown them away."""
        progress, branch, parents = self._progress, self._branch, list(merged)
        for commit in progress.merges:
            if any(branch.contains(other, commit) for other in merged):
                continue
            # `git reset` and `git stash` forget a merge, whether or not its files stay.
            merge = branch.merge_trees(progress.tip, commit)
            clean = set(branch.changed_paths(progress.tip, merge.tree)).difference(merge.conflicts)
            edited = set(branch.changed_paths(progress.tip, progress.reviewed))
            if edited and clean <= edited:
                parents.append(commit)
        return parents

    def unresolved(self, tree: str) -> tuple[str, ...]:
        """Name the files that have more conflict markers than they had on any side."""
        progress, branch = self._progress, self._branch
        if not progress.may_have_markers:
            return ()

        def markers(side: str, name: str) -> int | None:
            text = branch.git.attempt("cat-file", "blob", f"{side}:{name}")
            return None if text is None else len(re.findall(_MARKER, text, re.MULTILINE))

        names = []
        for name in branch.changed_paths(progress.tip, tree, f"-G{_MARKER}"):
            counts = (markers(side, name) for side in (progress.tip, *progress.merges))
            before = [count for count in counts if count is not None]
            if before and (markers(tree, name) or 0) > max(before):
                names.append(files.as_text(name))
        return tuple(names)

    def protected_truth(self, also: Sequence[str] = ()) -> str:
        """Make the tree that protected files must match: the tip, plus what the base brings."""
        branch, tip, tree = self._branch, self._progress.tip, self._progress.tip_tree
        taken: list[str] = []
        for commit in filter(self._is_on_base, (*self._progress.merges, *also)):
            ours = branch.commit(tree, "Merged", tip, *taken) if taken else tip
            merge = branch.merge_trees(ours, commit)
            tree = branch.with_paths_of(merge.tree, commit, merge.conflicts)
            taken.append(commit)
        return tree

    def protected_changes(self, old: str, new: str) -> set[str]:
        added = set(self._branch.changed_paths(old, new, "--diff-filter=A"))
        names = self._branch.changed_paths(old, new)
        return {name for name in names if self._protection.covers(name, is_new=name in added)}

    def _with_held(self, held: str, *, rework: bool) -> Merge | str:
        """Put held edits on the tip, or say why that cannot be done."""
        progress, branch = self._progress, self._branch
        if not branch.has(held):
            ref = f"{branch.kept_refs}/held/{held[:12]}"
            return f"they never reached this repository; the worker that made them has {ref}"
        branch.drop_refs(branch.replaced_by(held))
        replayed, kept = branch.replay(held, progress.tip), branch.read(held)
        if replayed.stages and not rework:
            ref = branch.keep(f"aside/held-{held[:12]}", held)
            branch.drop_refs(branch.refs_of(held))
            return f"they conflict with newer commits on the branch, and are kept at {ref}"
        progress.held, progress.may_have_markers = held, UNRESOLVED in kept.message
        progress.merges = [c for c in kept.parents[1:] if not branch.contains(progress.tip, c)]
        return replayed

    def _with_merge(self, start: Merge, commit: str) -> Merge:
        progress, branch = self._progress, self._branch
        branch.require(commit)
        parents = (progress.tip, *progress.merges)
        if any(branch.contains(parent, commit) for parent in parents):
            return start
        ours = branch.commit(start.tree, "Held edits", *parents) if progress.held else progress.tip
        merge = branch.merge_trees(ours, commit)
        progress.merges = [*(c for c in progress.merges if not branch.contains(commit, c)), commit]
        return Merge(merge.tree, (*start.stages, *merge.stages))

    def _is_on_base(self, commit: str) -> bool:
        """Whether the commit is on the base, or on a branch that was fetched for a pull request."""
        branch, fetched = self._branch, f"{self._branch.kept_refs}/origin/"
        tips = [name for ref, name in branch.last_listed.items() if ref.startswith(fetched)]
        with suppress(WorkspaceError):
            tips.append(branch.known_base())
        return any(branch.contains(tip, commit) for tip in tips)
