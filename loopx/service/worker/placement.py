"""Whether this worker can take a goal's next step, and if not, which other one might."""

import os
import random
from collections.abc import Sequence
from pathlib import Path

from loopx.errors import WorkspaceError
from loopx.model.fleet import Worker
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.text import digest
from loopx.model.turn import Writeback
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings
from loopx.state.outside import live_workers
from loopx.workspaces.location import Location, locate


def own_folder(settings: Settings, goal: Goal) -> Path:
    """A goal that is added again, or moved to another workspace, gets a new one."""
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


def other_site(runtime: Runtime, needs: tuple[str, ...], tried: Sequence[str]) -> str | None:
    """The least busy site that offers `needs`, among those that have not been tried."""
    ruled_out = {runtime.me.site, *tried}
    workers = live_workers(runtime.store)
    able = [worker for worker in workers if worker.offers(needs) and worker.site not in ruled_out]
    return min(able, key=_load).site if able else None


def writeback_site(runtime: Runtime, pending: Writeback) -> str | None:
    """Once a retry has failed, the site that did the work, which may have the only copy of it."""
    site = pending.turn.site
    if pending.failures < 2 or site == runtime.me.site:
        return None
    return site if any(worker.site == site for worker in live_workers(runtime.store)) else None


def _load(worker: Worker) -> tuple[float, float]:
    return worker.busy / worker.slots, random.random()
