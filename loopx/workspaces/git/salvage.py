"""Takes from a host's repository what its files cannot tell: merges, and hidden work."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.git.branch import GitBranch
from loopx.workspaces.git.command import Git, GitRefused
from loopx.workspaces.git.private import PrivateRepository
from loopx.workspaces.git.worktree import Worktree


def merged_commits(branch: GitBranch, private: PrivateRepository, tip: str) -> list[str]:
    """Find the commits that the host brought in from elsewhere: the turn's further parents.

    Its own commits on top of the tip are not among them, as they are squashed.
    """
    head, pending = private.head(), private.merge_heads()
    if head in (tip, "") and not pending:
        return []
    git = _seeing(branch, private)
    log = git.attempt("rev-list", "--parents", *filter(None, (head, *pending)), f"^{tip}") or ""
    history = {commit: parents for commit, *parents in map(str.split, log.splitlines())}
    own = _missing(branch, history)
    sides = {*pending, *(side for commit in own for side in history[commit][1:])}
    fetched = [
        side
        for side in sides.intersection(own)
        if git.attempt("merge-base", "--is-ancestor", tip, side) is None
    ]
    _take(branch, private, fetched)
    # The newest of the user's commits are those that the host's own point at.
    pointed_at = {head, *pending, *(parent for commit in own for parent in history[commit])}
    found = [*sorted(pointed_at.intersection(history).difference(own)), *fetched]
    return branch.git("merge-base", "--independent", *found).split() if found[1:] else found


def keep_side_work(branch: GitBranch, private: PrivateRepository, turn_key: str) -> None:
    """Give a ref to what the host left in a stash, or on a branch that it did not end on."""
    branches = (name for ref, name in private.refs().items() if ref.startswith("refs/heads/"))
    head = private.head()
    known = {head, *branch.last_listed.values()}
    candidates = [
        name for name in dict.fromkeys((*private.stashes(), *branches)) if name not in known
    ]
    for commit in _missing(branch, candidates):
        if _seeing(branch, private).attempt("merge-base", "--is-ancestor", commit, head) is None:
            try:
                _take(branch, private, [commit])
            except GitRefused:  # The host has damaged it.
                continue
            # A stash can hold ignored files, and so secrets: it is never pushed.
            branch.keep_here(f"aside/{turn_key}-{commit[:12]}", commit)


def forced_files(private: PrivateRepository, worktree: Worktree, room: Path) -> list[str]:
    """List the ignored files that the host has asked for with `git add --force`."""
    if not private.has_own_index(room / "host-index"):
        return []
    copy, top = room / "scratch-index", worktree.top
    copy.write_bytes(files.read(private.git_dir, "index"))
    listing = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
    names = (worktree.git.using(GIT_INDEX_FILE=copy).attempt(*listing) or "").split("\0")[:-1]
    return [
        name
        for name in names
        if files.CACHES.isdisjoint(name.split("/"))
        and files.is_direct(top, name)
        and os.path.isfile(top / name)
    ]


def _seeing(branch: GitBranch, private: PrivateRepository) -> Git:
    """LoopX's git, with the host's objects in view."""
    quoted = str(private.borrow_objects(branch)).replace("\\", "\\\\").replace('"', '\\"')
    git = branch.git.configured([("core.commitGraph", "false"), ("core.multiPackIndex", "false")])
    return git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"', GIT_NO_LAZY_FETCH="1")


def _missing(branch: GitBranch, commits: Collection[str]) -> list[str]:
    if not commits:
        return []
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    answers = branch.git.using(GIT_NO_LAZY_FETCH="1")("cat-file", "--batch-check", stdin=asked)
    return [line.split()[0] for line in answers.splitlines() if line.endswith(" missing")]


def _take(branch: GitBranch, private: PrivateRepository, commits: Sequence[str]) -> None:
    """Copy commits as a fetch would, so that each object is hashed again on arrival."""
    if commits:
        known = (f"^{name}" for name in set(branch.last_listed.values()))
        wanted = "".join(f"{name}\n" for name in (*commits, *known)).encode()
        pack = _seeing(branch, private).raw(
            "pack-objects", "-q", "--revs", "--stdout", stdin=wanted
        )
        branch.git("unpack-objects", "-q", stdin=pack)
