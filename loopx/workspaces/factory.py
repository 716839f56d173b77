"""Picks the implementation for a location."""

from loopx.errors import WorkspaceError
from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
from loopx.model.workspace import Branch, Workspace
from loopx.settings import Settings, load_settings
from loopx.workspaces import files
from loopx.workspaces.folder import FolderWorkspace
from loopx.workspaces.git.branch import GitBranch, LocalBranch, RemoteBranch
from loopx.workspaces.git.workspace import GitWorkspace
from loopx.workspaces.location import Kind, Location, locate


def workspace_for(
    location: Location,
    spec: GoalSpec,
    turn_key: str,
    runner: Runner,
    settings: Settings | None = None,
) -> Workspace:
    """Make one turn's view of the workspace. Nothing is read or written until it is used."""
    if not location.branch:
        return FolderWorkspace(location, spec, turn_key, runner)
    return _git_workspace(location, spec, turn_key, runner, settings or load_settings())


def branch_for(
    location: Location, spec: GoalSpec, runner: Runner, settings: Settings | None = None
) -> Branch | None:
    """Make a view of the goal's branch. None without git."""
    return _branch(location, spec, runner, settings or load_settings()) if location.branch else None


@files.plain_errors()
def clear_folder(
    location: Location,
    spec: GoalSpec,
    runner: Runner,
    settings: Settings | None = None,
    *,
    force: bool = False,
) -> str:
    """Remove an ended goal's folder under the home, or say why it has to stay.

    A lost turn's edits are first set aside. Only `force` loses work that has no other copy.
    """
    own, reason = location.own, ""
    if location.branch and own.is_dir():
        reason = _save_work(location, spec, runner, settings or load_settings())
    elif location.kind is Kind.FRESH and any(location.top.glob("*")):
        reason = f"its work is only in {location.top}"
    elif any(own.glob("displaced/*")):
        reason = f"edits that were taken out of its folder are only in {own / 'displaced'}"
    if reason and not force:
        return reason
    files.remove(own)
    return ""


def _save_work(location: Location, spec: GoalSpec, runner: Runner, settings: Settings) -> str:
    slots = [int(room.name) for room in location.own.glob("slots/*") if room.name.isdigit()]
    try:
        for slot in (0, *slots):
            place = locate(location.goal_id, spec, location.own, slot)
            _git_workspace(place, spec, "", runner, settings).rescue()
        unpushed = _branch(location, spec, runner, settings).unpushed_refs()
    except WorkspaceError as error:
        return f"its last edits could not be saved: {error}"
    return f"{unpushed[0]} is only in {location.own / 'repository.git'}" if unpushed else ""


def _git_workspace(
    location: Location, spec: GoalSpec, turn_key: str, runner: Runner, settings: Settings
) -> GitWorkspace:
    branch = _branch(location, spec, runner, settings)
    sandboxed = spec.sandbox is not None or settings.sandbox == "required"
    return GitWorkspace(location, spec, turn_key, branch, sandboxed=sandboxed)


def _branch(location: Location, spec: GoalSpec, runner: Runner, settings: Settings) -> GitBranch:
    kind = RemoteBranch if location.kind is Kind.REMOTE else LocalBranch
    return kind(location, spec.base, runner, settings)
