"""Which repository on the forge a workspace is, and which worker can tell."""

import os
import subprocess
from collections.abc import Sequence

from loopx.integrations import forge
from loopx.integrations.forge.api import ForgeError
from loopx.integrations.forge.base import Forge
from loopx.model.spec import GoalSpec, is_git_url
from loopx.service.forge.shared import Job, SharedMemory
from loopx.service.worker import placement
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings
from loopx.state import alarms
from loopx.state.store import Store


def connect(store: Store, repository: str, job: Job | None = None) -> Forge:
    return forge.connect(store.settings, repository, SharedMemory(store, repository, job))


def repository_of(settings: Settings, spec: GoalSpec) -> str:
    """The workspace's URL, or its folder's `origin`, as `owner/name`. Raises ForgeError."""
    remote = spec.workspace or ""
    if not is_git_url(remote):
        folder, command = remote, ["git", "-C", remote, "config", "--get", "remote.origin.url"]
        remote = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if not (folder and remote):
            problem = f"the workspace {folder} is not a repository with an origin, on this machine"
            raise ForgeError(problem, f"Give it one: git -C {folder} remote add origin URL")
    return forge.repository_of(remote, forge.site_of(settings))


def pass_on(runtime: Runtime, alarm: str, spec: GoalSpec, tried: Sequence[str]) -> bool:
    """Hand the alarm to another machine, if this one lacks the workspace's folder."""
    if not spec.workspace or is_git_url(spec.workspace) or os.path.isdir(spec.workspace):
        return False
    if site := placement.other_site(runtime, (), tried, 2):
        alarms.forward(runtime.store, alarm, site, [*tried, runtime.me.site])
    return site is not None
