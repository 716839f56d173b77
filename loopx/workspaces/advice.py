"""What `loopx run` tells a person about their repository, before and after a goal."""

import shlex
import subprocess
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.spec import GoalSpec
from loopx.model.text import printable
from loopx.workspaces.files import CACHES
from loopx.workspaces.git.command import git_environment, without_credentials
from loopx.workspaces.location import Kind, locate


def uncommitted_changes(folder: str | Path) -> list[str]:
    """The paths under the folder that a workspace would lack, from the top of the repository."""
    status = _git(folder, "status", "--porcelain", "-z", "--no-renames", "-unormal", "--", ".")
    names = (entry[3:] for entry in (status or "").split("\0") if entry)
    return [printable(name) for name in names if Path(name).name not in CACHES]


def review_commands(goal_id: str, spec: GoalSpec) -> list[str]:
    """Shell lines that show the goal's branch and merge it. Empty if it has nothing to merge."""
    try:
        location = locate(goal_id, spec, Path())
    except WorkspaceError:
        return []
    git, branch, commands = ["git"], location.branch, []
    if location.kind is Kind.REMOTE:
        commands.append(["fetch", "--", without_credentials(location.source), branch])
        branch = "FETCH_HEAD"
    elif not branch or not _git(location.source, "rev-list", "-1", f"HEAD..refs/heads/{branch}"):
        return []
    elif not Path.cwd().is_relative_to(location.checkout):
        git += ["-C", location.checkout]
    commands += [["log", f"HEAD..{branch}"], ["diff", f"HEAD...{branch}"], ["merge", branch]]
    return [shlex.join(git + command) for command in commands]


def _git(folder: str | Path, *arguments: str) -> str | None:
    try:
        return subprocess.run(
            # Without optional locks, `status` leaves the user's index as it is.
            ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=git_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=True,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return None
