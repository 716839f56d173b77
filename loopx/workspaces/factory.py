"""Picks the implementation for a location."""

from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
from loopx.model.workspace import Workspace
from loopx.workspaces.folder import FolderWorkspace
from loopx.workspaces.location import Location
from loopx.workspaces.versioned import GitWorkspace


def workspace_for(location: Location, spec: GoalSpec, turn_key: str, runner: Runner) -> Workspace:
    """One turn's view of the workspace. Nothing is read or written until it is used."""
    implementation = GitWorkspace if location.branch else FolderWorkspace
    return implementation(location, spec, turn_key, runner)
