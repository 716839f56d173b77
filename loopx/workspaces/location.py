"""Where a goal's work happens. This runs before every claim, so it starts no process."""

import os
import re
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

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
    """The top of the user's repository, for a goal that has a workspace apart from it."""
    slot: int = 0
    room: Path = Path()
    """The folder that is private to this slot."""
    top: Path = Path()
    """The top of the slot's repository, or its fresh folder."""


def locate(goal_id: str, spec: GoalSpec, own: Path, slot: int = 0) -> Location:
    own = own.absolute()
    room = own / "slots" / str(slot) if slot else own
    top, branch = room / "work", f"loopx/{goal_id}"
    fresh = Location(Kind.FRESH, goal_id, own, top, slot=slot, room=room, top=top)
    if spec.workspace is None:
        if spec.isolation == "worktree":
            raise WorkspaceError(
                'isolation = "worktree" needs a git repository. '
                "Set workspace to one, or remove isolation."
            )
        return fresh
    if is_git_url(spec.workspace):
        return replace(fresh, kind=Kind.REMOTE, source=spec.workspace, branch=branch)

    source = os.path.realpath(spec.workspace)
    if not os.path.isdir(source):
        raise WorkspaceError(
            f"The workspace {spec.workspace} is not a folder on this worker. "
            "Create it, or correct workspace in the goal."
        )
    checkout = None if spec.isolation == "none" else _enclosing_checkout(Path(source))
    if checkout is not None:
        path, place = top / Path(source).relative_to(checkout), str(checkout)
        return replace(
            fresh, kind=Kind.WORKTREE, path=path, source=source, branch=branch, checkout=place
        )
    if spec.isolation == "worktree":
        raise WorkspaceError(
            f'isolation = "worktree" needs a git repository, and {source} is not in one. '
            'Run `git init` and commit there, or set isolation = "none".'
        )
    if spec.isolation is None and (spec.base or os.path.exists(own / "progress")):
        raise WorkspaceError(
            f"This goal works on a branch, and {source} is not in a git repository. "
            'Put its .git back, or set isolation = "none" to work in the folder itself.'
        )
    return replace(fresh, kind=Kind.FOLDER, path=Path(source), source=source, guard=source)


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


def _enclosing_checkout(folder: Path) -> Path | None:
    for candidate in (folder, *folder.parents):
        marker = os.path.join(candidate, ".git")
        if os.path.isfile(marker) or os.path.exists(os.path.join(marker, "HEAD")):
            return candidate
    return None
