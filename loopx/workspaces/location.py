"""Where a goal's work happens. This runs before every claim, so it starts no process."""

import os
import re
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from loopx.errors import WorkspaceError
from loopx.model.spec import GoalSpec, is_git_url


class Kind(StrEnum):
    FRESH = "fresh"
    FOLDER = "folder"
    WORKTREE = "worktree"
    REMOTE = "remote"


class Location(Struct, frozen=True):
    kind: Kind
    goal_id: str
    own: Path
    """A folder that is private to this goal on this worker. It may not exist yet."""
    path: Path
    """Where hosts and checks run."""
    source: str = ""
    """The user's real folder, or the URL."""
    branch: str = ""
    guard: str = ""
    """The real folder that two goals must not work in at once."""
    checkout: str = ""
    """The top of the user's repository, for a goal that has a worktree of it."""
    slot: int = 0

    @property
    def room(self) -> Path:
        """The folder that is private to this slot."""
        return _room(self.own, self.slot)

    @property
    def top(self) -> Path:
        """The top of the goal's worktree, or its fresh folder."""
        return self.room / "work"


def locate(goal_id: str, spec: GoalSpec, own: Path, slot: int = 0) -> Location:
    own = own.absolute()
    top, branch = _room(own, slot) / "work", f"loopx/{goal_id}"
    if spec.workspace is None:
        if spec.isolation == "worktree":
            raise WorkspaceError(
                'isolation = "worktree" needs a git repository. '
                "Set workspace to one, or remove isolation."
            )
        return Location(Kind.FRESH, goal_id, own, top, slot=slot)
    if is_git_url(spec.workspace):
        return Location(Kind.REMOTE, goal_id, own, top, spec.workspace, branch, slot=slot)

    source = os.path.realpath(spec.workspace)
    if not os.path.isdir(source):
        raise WorkspaceError(
            f"The workspace {spec.workspace} is not a folder on this worker. "
            "Create it, or correct workspace in the goal."
        )
    checkout = None if spec.isolation == "none" else _enclosing_checkout(Path(source))
    if checkout is not None:
        path = top / Path(source).relative_to(checkout)
        return Location(Kind.WORKTREE, goal_id, own, path, source, branch, "", str(checkout), slot)
    if spec.isolation == "worktree":
        raise WorkspaceError(
            f'isolation = "worktree" needs a git repository, and {source} is not in one. '
            'Run `git init` and commit there, or set isolation = "none".'
        )
    return Location(Kind.FOLDER, goal_id, own, Path(source), source, guard=source)


def checked_out_branch(folder: str | Path) -> str:
    """Name the branch that is checked out around a folder. Empty if there is none."""
    checkout = _enclosing_checkout(Path(os.path.realpath(folder)))
    with suppress(OSError):
        head = os.fsdecode((git_dir_of(checkout) / "HEAD").read_bytes()) if checkout else ""
        # A repository with a reftable keeps the name elsewhere, and says `.invalid` here.
        if match := re.fullmatch(r"ref: refs/heads/([^.].*)\n?", head):
            return match[1]
    return ""


def git_dir_of(checkout: Path) -> Path:
    """Find a checkout's `.git` folder, or the folder that its `.git` file names."""
    marker = checkout / ".git"
    if not marker.is_file():
        return marker
    return checkout / os.fsdecode(marker.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")


def _room(own: Path, slot: int) -> Path:
    return own / "slots" / str(slot) if slot else own


def _enclosing_checkout(folder: Path) -> Path | None:
    for candidate in (folder, *folder.parents):
        marker = os.path.join(candidate, ".git")
        if os.path.isfile(marker) or os.path.exists(os.path.join(marker, "HEAD")):
            return candidate
    return None
