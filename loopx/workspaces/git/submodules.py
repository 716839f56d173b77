"""Checked-out submodules, of which a commit records nothing but the commit that each is at."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopx.model.text import digest
from loopx.workspaces import files
from loopx.workspaces.git.command import Git, GitRefused
from loopx.workspaces.git.private import PrivateRepository
from loopx.workspaces.git.worktree import Worktree


def undo_edits(worktree: Worktree, outer: PrivateRepository, displaced: Path) -> tuple[str, ...]:
    """Move edits to submodules' tracked files away, as no commit can have them. Names each."""
    edited = []
    for name, _, private, inner in _checked_out(worktree, outer):
        if not (head := private.head()) or inner.git.attempt("read-tree", "--reset", head) is None:
            continue
        inner.refresh()
        if changed := set(inner.edited()).difference(inner.gitlinks()):
            for file in changed:
                files.displace(worktree.top, f"{name}/{file}", displaced)
            inner.check_out(head)
            edited.append(f"{name} (a submodule: its edits are in {displaced / name})")
    return tuple(edited)


def follow_index(worktree: Worktree, outer: PrivateRepository) -> bool:
    """Put each submodule at the commit that the index names. False: `setup` has to fetch one."""
    complete = True
    for name, commit, private, inner in _checked_out(worktree, outer):
        if (head := private.head()) == commit:
            continue
        try:
            inner.git("read-tree", "--reset", head)
            inner.check_out(commit)
        except GitRefused:
            files.remove(worktree.top / name)
            (worktree.top / name).mkdir()
            complete = False
        else:
            private.write("HEAD", f"{commit}\n")
            files.remove(private.git_dir / "index")
            shutil.copy2(inner.index, private.git_dir / "index")
    return complete


def _checked_out(
    worktree: Worktree, outer: PrivateRepository
) -> Iterator[tuple[str, str, PrivateRepository, Worktree]]:
    """Yield each submodule, seen through an empty git directory that borrows its objects."""
    top = worktree.top.resolve()
    for name, commit in worktree.gitlinks().items():
        link = os.fsdecode(files.read(top, f"{name}/.git")).removeprefix("gitdir: ").rstrip("\n")
        git_dir = (top / name / (link or ".git")).resolve()
        objects = git_dir / "objects"
        is_hosts = git_dir.is_relative_to(top) or git_dir.is_relative_to(outer.git_dir.resolve())
        if not (is_hosts and files.is_folder(objects) and (top / name).resolve() == top / name):
            continue
        own = worktree.index.parent / "submodules" / digest(os.fsencode(name))
        git = Git(worktree.git.runner, worktree.index.parent, settings=worktree.git.settings)
        if not (own / "objects").is_dir():
            hashed = "sha256" if len(commit) == 64 else "sha1"
            git("init", "--bare", "--template=", f"--object-format={hashed}", str(own))
        (own / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
        inner = Worktree(git.using(GIT_DIR=own), top / name, own / "index")
        yield name, commit, PrivateRepository(git_dir, top / name), inner
