"""Converts a linked worktree, as earlier releases made, into a private repository."""

import os
import shutil
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.git.branch import GitBranch
from loopx.workspaces.git.private import PrivateRepository


def unlink(branch: GitBranch, room: Path, private: PrivateRepository) -> None:
    """Take the worktree off the user's repository. Its files and submodules stay as they are."""
    if (name := files.load(room / "admin", bytes)) is None:
        return
    branch.runner.ensure_leased()
    private.borrow_objects(branch)
    private.write("loopx", "Carried over.\n")
    record = branch.git_dir / "worktrees" / os.fsdecode(name)
    if files.read(record, "gitdir") == bytes(private.top.resolve() / ".git") + b"\n":
        if files.is_folder(record / "modules"):
            files.remove(private.git_dir / "modules")
            shutil.move(record / "modules", private.git_dir / "modules")
        _relink_submodules(branch, private, record.name)
        files.remove(record)
    files.remove(room / "admin")


def _relink_submodules(branch: GitBranch, private: PrivateRepository, worktree: str) -> None:
    def relink(folder: str) -> bool:
        link = os.fsdecode(files.read(private.top, f"{folder}/.git")).rstrip("\n")
        name = link.partition(f"/worktrees/{worktree}/modules/")[2]
        if name and private.read(f"modules/{name}/config"):
            git_dir, top = private.git_dir / "modules" / name, private.top / folder
            branch.git("config", "--file", f"{git_dir}/config", "core.worktree", str(top))
            (top / ".git").write_bytes(b"gitdir: %s\n" % bytes(git_dir))
        return True

    if (private.git_dir / "modules").exists():
        for _ in files.walk(private.top, relink):
            branch.runner.ensure_leased()
