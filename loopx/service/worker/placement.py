"""Whether this worker can take a goal's next step, and if not, which other one might."""

import os
import random
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from loopx.errors import WorkspaceError
from loopx.model.fleet import Worker
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.process import Runner
from loopx.model.spec import GoalSpec
from loopx.model.text import digest
from loopx.model.turn import Entry, Turn
from loopx.model.units import LONGEST
from loopx.model.workspace import Branch, Workspace
from loopx.process.runner import LeasedRunner
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings
from loopx.state.outside import live_workers
from loopx.state.sites import share_files
from loopx.workspaces.factory import branch_for, workspace_for
from loopx.workspaces.location import Location, locate


def own_folder(settings: Settings, goal: Goal) -> Path:
    """The goal's folder under the home. One that is added again, or moved, gets a new one."""
    spec = goal.spec
    if spec.workspace is None and goal.state.own_folder:
        return Path(goal.state.own_folder)
    life = digest(f"{goal.state.created_at} {spec.workspace} {spec.isolation}", 8)
    return settings.home / "workspaces" / settings.namespace / f"{goal.id}-{life}"


def find_workspace(settings: Settings, goal: Goal) -> Location | Obstacle:
    own = own_folder(settings, goal)
    if goal.spec.workspace is None and goal.state.own_folder and not os.path.isdir(own):
        fix = f"Start a worker on the machine that has it, or start afresh with: mkdir -p {own}"
        return Obstacle(f"no live worker can see the goal's folder {own}", fix)
    try:
        return locate(goal.id, goal.spec, own)
    except WorkspaceError as error:
        return Obstacle(str(error), "No live worker can open this workspace")


def workspace_of(
    settings: Settings, location: Location, goal: Goal, turn: Turn, runner: Runner
) -> Workspace:
    if turn.slot:
        location = locate(goal.id, goal.spec, location.own, turn.slot)
    return workspace_for(location, _spec_with_base(goal), turn.key, runner, settings)


def branch_of(settings: Settings, goal: Goal) -> Branch | None:
    """The goal's branch, for use outside a turn. None without git, or if out of sight."""
    location = find_workspace(settings, goal)
    return (
        branch_at(settings, location, goal)
        if isinstance(location, Location) and location.branch
        else None
    )


def branch_at(settings: Settings, location: Location, goal: Goal) -> Branch:
    branch = branch_for(location, _spec_with_base(goal), LeasedRunner(LONGEST), settings)
    assert branch is not None
    return branch


def other_site(
    runtime: Runtime, needs: tuple[str, ...], tried: Sequence[str], format: int = 1
) -> str | None:
    """The least busy site that offers `needs`, among those that have not been tried."""
    ruled_out = {runtime.me.site, *tried}
    workers = [worker for worker in live_workers(runtime.store) if worker.format >= format]
    able = [worker for worker in workers if worker.offers(needs) and worker.site not in ruled_out]
    return min(able, key=_load).site if able else None


def site_with_the_work(runtime: Runtime, entry: Entry) -> str | None:
    """Once a retry has failed, find the site that did the work, which may have the only copy."""
    site = entry.turn.site
    if entry.failures < 2 or share_files(site, runtime.me.site):
        return None
    return next((w.site for w in live_workers(runtime.store) if share_files(w.site, site)), None)


def _spec_with_base(goal: Goal) -> GoalSpec:
    pinned = goal.state.base_branch
    return replace(goal.spec, base=pinned) if pinned and not goal.spec.base else goal.spec


def _load(worker: Worker) -> tuple[float, float]:
    return worker.busy / worker.slots, random.random()
