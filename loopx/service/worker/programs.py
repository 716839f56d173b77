"""Starts a goal's hosts, checks and probes, inside its sandbox and meter."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from loopx.errors import BadInput
from loopx.hosts.base import HostCall, Needs, needs_of
from loopx.hosts.registry import host_for
from loopx.model.goal import Goal
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import Finished, Runner, StopReason
from loopx.model.spec import Command, HostSpec
from loopx.model.workspace import Mounts, Workspace
from loopx.process.environment import allowed_environment, without_model_keys
from loopx.process.runner import LeasedRunner, RewritingRunner
from loopx.process.sandbox.logins import lent_logins
from loopx.process.sandbox.policy import (
    check_sandbox,
    is_sandboxed,
    sandbox_for,
    withheld_folders,
)
from loopx.process.sandbox.runner import SandboxedRunner
from loopx.process.sandbox.tools import is_below
from loopx.process.scratch import folder_inside
from loopx.service.worker.placement import own_folder
from loopx.service.worker.running import RunningTurn
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings
from loopx.workspaces.location import Kind, Location


def check_programs(settings: Settings, goal: Goal, host: HostSpec | None) -> Obstacle | None:
    """Find what keeps this worker from starting the host, or with no host, the goal's checks."""
    if (obstacle := check_sandbox(settings, goal, host)) or host is None:
        return obstacle
    try:
        return host_for(host.kind).check(host, allowed_environment(host.env))
    except BadInput as error:
        return Obstacle(str(error), "Install it on the workers, or correct `host`")


class Programs:
    """Runs one turn's programs. Without a `runtime` it needs `settings`, and runs only checks."""

    def __init__(
        self,
        runtime: Runtime | None,
        goal: Goal,
        running: RunningTurn,
        *,
        settings: Settings | None = None,
    ) -> None:
        settings = runtime.settings if runtime else settings
        assert settings is not None
        self._runtime, self._settings, self._goal, self._running = runtime, settings, goal, running
        self.denials: list[str] = list(withheld_folders(settings, goal))
        """What the sandbox refused in this turn, each with the line that would allow it."""

    def run_check(
        self,
        command: Command,
        workspace: Workspace,
        env: Mapping[str, str],
        on_output: Callable[[bytes], None],
        *,
        is_setup: bool,
    ) -> Finished:
        settings, goal = self._settings, self._goal
        runner: Runner = self._running.runner
        if is_sandboxed(settings, goal):
            sandbox = sandbox_for(
                settings, goal, _own(settings, goal), _mounts(workspace), is_setup=is_setup
            )
            runner = SandboxedRunner(self._running.runner, sandbox, self._denier(on_output))
        return runner.run(
            command,
            cwd=workspace.path,
            env=_for_checks(settings, goal, env),
            timeout=goal.spec.check_timeout,
            on_stdout=on_output,
            on_stderr=on_output,
            # A host that ended by itself is validated, even if it turns out to have overspent.
            stoppable=runner.stop_reason is not StopReason.OVER_ALLOWANCE,
        )

    def run_host(self, call: HostCall, workspace: Workspace) -> HostReport:
        if obstacle := check_sandbox(self._settings, self._goal, call.spec):
            return HostReport(trouble=obstacle)
        host = host_for(call.spec.kind)
        with ExitStack() as cleanup:
            if is_sandboxed(self._settings, self._goal):
                needs = needs_of(host, call.spec, call.env)
                call = self._sandboxed(call, workspace, needs, cleanup)
            return host.run(call)

    def _sandboxed(
        self, call: HostCall, workspace: Workspace, needs: Needs, cleanup: ExitStack
    ) -> HostCall:
        # Apart, so that a metered host never finds the login of one that is not.
        name = "metered-host" if call.metered else "host"
        state = _own(self._settings, self._goal) / name
        state.mkdir(0o700, parents=True, exist_ok=True)
        for login in needs.logins:
            with suppress(OSError), folder_inside(state, (state / login).parent, make=True):
                pass
        synchronise = cleanup.enter_context(
            lent_logins(state, {} if call.metered else needs.logins)
        )
        mounts = _mounts(workspace)
        sandbox = sandbox_for(
            self._settings,
            self._goal,
            state.parent,
            Mounts((*mounts.write, state), mounts.read),
            own_network=needs.network,
            programs=needs.programs,
        )
        runner = SandboxedRunner(self._running.runner, sandbox, self._denier(call.log), synchronise)
        return dataclasses.replace(call, runner=runner, sandboxed=True, state_folder=state)

    def _denier(self, log: Callable[[bytes], None]) -> Callable[[str], None]:
        def deny(refusal: str) -> None:
            log(f"[{refusal}]\n".encode())
            if refusal not in self.denials:
                self.denials.append(refusal)

        return deny


def probe_runner(
    settings: Settings,
    goal: Goal,
    place: Location,
    folder: Path,
    runner: LeasedRunner,
    on_denial: Callable[[str], None],
) -> Runner:
    """Return the runner for a command probe in `folder`. A sandbox lets it read the checkout."""
    if not is_sandboxed(settings, goal):
        return RewritingRunner(runner, without_model_keys) if goal.spec.host.meter else runner
    mounts = Mounts((folder,))
    if place.kind in (Kind.WORKTREE, Kind.REMOTE):
        checkout = (Path(place.checkout),) if place.checkout else ()
        mounts = Mounts((place.top, place.own / "probes"), checkout)
    confined = SandboxedRunner(
        runner, sandbox_for(settings, goal, _own(settings, goal), mounts), on_denial
    )
    return RewritingRunner(confined, without_model_keys)


def leaves_workspace(settings: Settings, goal: Goal, place: Location, file: Path) -> bool:
    """Say whether a link, which a sandboxed host may have made, leads a file probe elsewhere."""
    top = place.path if place.kind is Kind.FOLDER else place.top
    return (
        is_sandboxed(settings, goal)
        and is_below(os.path.normpath(file), [top])
        and not is_below(file.resolve(), [top.resolve()])
    )


def _for_checks(settings: Settings, goal: Goal, env: Mapping[str, str]) -> Mapping[str, str]:
    is_guarded = is_sandboxed(settings, goal) or goal.spec.host.meter
    return without_model_keys(env) if is_guarded else env


def _own(settings: Settings, goal: Goal) -> Path:
    return own_folder(settings, goal) / "sandbox"


def _mounts(workspace: Workspace) -> Mounts:
    return workspace.mounts() if hasattr(workspace, "mounts") else Mounts((workspace.path,))
