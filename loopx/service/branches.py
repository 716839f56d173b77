"""A goal's branch as people see it: where it stands against its base, and its patch."""

import codecs
import re
import time
from typing import TYPE_CHECKING

from loopx.control_plane.goals.document import Document
from loopx.errors import Refused, WorkspaceError
from loopx.model.goal import Goal
from loopx.model.spec import is_git_url
from loopx.service.transitions import require_goal
from loopx.settings import Settings
from loopx.state.ledger import Ledger

if TYPE_CHECKING:
    from loopx.model.workspace import Branch

ASKED_IN_A_LISTING = 50
LISTING_SECONDS = 10
REMEMBERED_SECONDS = 5

_remembered: dict[tuple[object, ...], tuple[float, Document | None]] = {}


def position(settings: Settings, goal: Goal) -> Document | None:
    """Ask git where the branch stands. None if the goal has no branch."""
    if not _may_have_branch(goal):
        return None
    try:
        if (branch := _branch_of(settings, goal)) is None:
            return _only_named(goal)
        found = branch.position()
    except WorkspaceError:
        return _only_named(goal)
    if found is None:  # For a URL, that may only mean that this machine has no copy.
        return _only_named(goal) if is_git_url(goal.spec.workspace or "") else None
    return {
        "name": found.name,
        "base": found.base,
        "commit": found.tip,
        "ahead": found.ahead,
        "behind": found.behind,
        "conflicts": list(found.conflicts),
    }


class Listing:
    """Positions for one list of goals. Git is asked about the first few, and the rest are named.

    An answer serves for a few seconds or until the goal changes, since lists are polled.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._asked, self._seconds = settings, 0, 0.0

    def position(self, goal: Goal) -> Document | None:
        if not _may_have_branch(goal):
            return None
        key = (self._settings.namespace, goal.id, goal.state.created_at, goal.tally.events)
        until, known = _remembered.get(key, (0, None))
        if (started := time.monotonic()) < until:
            return known and dict(known)
        if self._asked >= ASKED_IN_A_LISTING or self._seconds > LISTING_SECONDS:
            return _only_named(goal)
        found = position(self._settings, goal)
        self._asked += 1
        self._seconds += time.monotonic() - started
        if len(_remembered) > 20 * ASKED_IN_A_LISTING:
            _remembered.clear()
        _remembered[key] = (time.monotonic() + REMEMBERED_SECONDS, found)
        return found and dict(found)


def diff(ledger: Ledger, goal_id: str, turn: Document | None, path: str | None) -> Document:
    """The patch of the branch, or of the turn with this event: for a refused one, its edits."""
    goal = require_goal(ledger.read(goal_id))
    branch = _branch_of(ledger.store.settings, goal)
    if branch is None:
        if _only_named(goal):
            problem = f"its repository, {goal.spec.workspace}, is not on this machine"
        else:
            problem = "its workspace is not a git repository, or it works in place"
        raise Refused.at("goal_id", f"{goal_id} has no branch to show: {problem}")
    if turn is None:
        commit = branch.tip()
        patch = branch.patch() if commit else ""
    else:
        commit = turn.get("commit") or turn.get("set_aside") or None
        patch = branch.patch(commit) if commit else ""
    files = [file for file in by_file(patch) if path in (None, file["path"])]
    patch = "".join(file["patch"] for file in files)
    return {"goal_id": goal_id, "commit": commit, "patch": patch, "files": files}


def by_file(patch: str) -> list[Document]:
    """Split a patch from git. A line of a file never looks like a header, as it has a prefix."""
    parts = re.split(r"^(?=diff --git )", patch, flags=re.M)[1:]
    return [{"path": _path_in(part), "patch": part} for part in parts]


def _path_in(patch: str) -> str:
    header = patch.partition("\n@@")[0]
    if moved := re.search(r"^(?:rename|copy) to (.*)", header, re.M):
        return _unquoted(moved[1])
    # Both halves of "a/PATH b/PATH" are as long, whatever spaces the path has.
    both = header.partition("\n")[0].removeprefix("diff --git ")
    return _unquoted(both[len(both) // 2 + 1 :]).removeprefix("b/")


def _unquoted(path: str) -> str:
    """Git quotes an unusual path as C does."""
    if not path.startswith('"'):
        return path
    escaped = path[1:-1].encode(errors="replace")
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="replace")


def _may_have_branch(goal: Goal) -> bool:
    spec = goal.spec
    return spec.workspace is not None and spec.isolation != "none" and goal.state.epoch > 0


def _only_named(goal: Goal) -> Document | None:
    """What the ledger alone knows of a branch."""
    spec, base = goal.spec, goal.spec.base or goal.state.base_branch or None
    in_git = base or goal.state.last_published or is_git_url(spec.workspace or "")
    if not (in_git and _may_have_branch(goal)):
        return None
    unknown = dict.fromkeys(("commit", "ahead", "behind"))
    return {"name": f"loopx/{goal.id}", "base": base, **unknown, "conflicts": []}


def _branch_of(settings: Settings, goal: Goal) -> "Branch | None":
    from loopx.service.worker import placement  # Slow to import, and many goals have no branch.

    return placement.branch_of(settings, goal)
