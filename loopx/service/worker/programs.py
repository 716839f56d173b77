"""Starts a goal's hosts, checks and probes, inside its sandbox and meter."""

import dataclasses
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from loopx.errors import BadInput
from loopx.hosts.base import HostCall, needs_of
from loopx.hosts.registry import host_for
from loopx.integrations.meter.services import missing_key
from loopx.model.budget import Usage
from loopx.model.goal import Goal
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import Finished, Runner, StopReason
from loopx.model.spec import Command, HostSpec
from loopx.model.text import one_line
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
from loopx.service.worker.placement import own_folder
from loopx.service.worker.running import RunningTurn
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings
from loopx.workspaces.factory import workspace_for
from loopx.workspaces.location import Kind, Location

if TYPE_CHECKING:
    from loopx.integrations.meter.server import Meter

_OUT_OF_BUDGET = StopReason.OVER_ALLOWANCE
_GRACE_SECONDS = 2


def check_programs(settings: Settings, goal: Goal, host: HostSpec | None) -> Obstacle | None:
    """Find what keeps this worker from starting the host, or with no host, the goal's checks."""
    try:
        if (obstacle := _check_guards(settings, goal, host)) or host is None:
            return obstacle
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
        self.needed = Usage()
        """If the meter stopped the host: the least allowance with which it could have gone on."""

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
                settings, goal, _own(settings, goal), workspace.mounts(), is_setup=is_setup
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
        if obstacle := _check_guards(self._settings, self._goal, call.spec):
            return HostReport(trouble=obstacle, conversation=call.conversation)
        run = self._run_metered if call.spec.meter else self._run_host
        report = run(call, workspace)
        self.denials += report.denials
        return report

    def _run_metered(self, call: HostCall, workspace: Workspace) -> HostReport:
        # These load an HTTP client and the table of prices.
        from loopx.integrations.meter.account import Account
        from loopx.integrations.meter.prices import PriceList
        from loopx.integrations.meter.server import Meter

        running, deny = self._running, self._denier(call.log)
        prices = PriceList(call.spec.prices)
        account = Account(call.allowance, prices, self._save_usage)
        refusals: list[Obstacle] = []

        def on_refusal(obstacle: Obstacle) -> None:
            refusals.append(obstacle)
            deny(f"{obstacle.problem}. {obstacle.fix}")

        def stop_soon() -> None:
            """A host gets a moment to read the refusal, and to end by itself."""
            timer = threading.Timer(_GRACE_SECONDS, running.runner.stop, [_OUT_OF_BUDGET])
            timer.daemon = True
            timer.start()

        running.is_metered = True
        meter = Meter(account, stop_soon, on_refusal)
        try:
            env = meter.environment(call.env)
            call = dataclasses.replace(call, env=env, metered=True, report_usage=lambda _: None)
            report = self._run_host(call, workspace, meter)
        finally:
            usage = running.usage = meter.close()
        for model in sorted(prices.guessed):
            deny(
                f"The meter has no price for {one_line(model, 80)}, and charged that of "
                "its dearest earlier version. For the exact one, give host.prices"
            )
        if account.needed or (account.has_cut_a_reply and report.result is None):
            running.runner.stop(_OUT_OF_BUDGET)
            # A conversation that has outgrown the allowance is begun afresh, which may fit.
            is_outgrown = call.conversation and account.needed and not account.has_continued
            self.needed = Usage() if is_outgrown else account.needed or Usage()
            conversation = None if is_outgrown else report.conversation
            report = HostReport(stopped=True, version=report.version, conversation=conversation)
        elif refusals and not report.result and not report.stopped:
            report = replace(report, failure="", trouble=refusals[-1])
        result = report.result and replace(report.result, usage=usage)
        return replace(report, result=result, usage=usage)

    def _save_usage(self, usage: Usage) -> None:
        assert self._runtime is not None
        self._running.usage = usage
        self._runtime.save_usage(self._running)
        self._running.runner.ensure_leased()

    def _run_host(
        self, call: HostCall, workspace: Workspace, meter: "Meter | None" = None
    ) -> HostReport:
        settings, goal, host = self._settings, self._goal, host_for(call.spec.kind)
        with ExitStack() as cleanup:
            if is_sandboxed(settings, goal):
                needs, mounts = needs_of(host, call.spec, call.env), workspace.mounts()
                # Apart, so that a metered host never finds the login of one that is not.
                state = _own(settings, goal) / ("metered-host" if meter else "host")
                lending = lent_logins(state, needs.logins, only_folders=call.metered)
                synchronise = cleanup.enter_context(lending)
                sandbox = sandbox_for(
                    settings,
                    goal,
                    state.parent,
                    Mounts((*mounts.write, state), mounts.read),
                    own_network=(meter.address,) if meter else needs.network,
                    programs=needs.programs,
                )
                deny = self._denier(call.log)
                runner = SandboxedRunner(self._running.runner, sandbox, deny, synchronise)
                call = dataclasses.replace(call, runner=runner, sandboxed=True, state_folder=state)
            if meter:
                call = dataclasses.replace(
                    call, runner=RewritingRunner(call.runner, meter.environment)
                )
            return host.run(call)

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
    """Return the runner for a command probe in `folder`. In a checkout it only reads."""
    if not is_sandboxed(settings, goal):
        return RewritingRunner(runner, partial(_for_checks, settings, goal))
    own = _own(settings, goal)
    mounts = workspace_for(place, goal.spec, "", runner, settings).mounts()
    if place.checkout and folder != place.path:
        # What it reads there, such as an ignored key, must not come within a host's reach.
        mounts = Mounts((), (Path(place.checkout), *mounts.write, *mounts.read))
        own /= "probes"
    elif folder != place.path:
        mounts = Mounts((folder,))
    confined = SandboxedRunner(runner, sandbox_for(settings, goal, own, mounts), on_denial)
    return RewritingRunner(confined, without_model_keys)


def leaves_workspace(settings: Settings, goal: Goal, place: Location, file: Path) -> bool:
    """Say whether a link, which a sandboxed host may have made, leads a file probe elsewhere."""
    top = place.path if place.kind is Kind.FOLDER else place.top
    return (
        is_sandboxed(settings, goal)
        and is_below(os.path.normpath(file), [top])
        and not is_below(file.resolve(), [top.resolve()])
    )


def _check_guards(settings: Settings, goal: Goal, host: HostSpec | None) -> Obstacle | None:
    if (obstacle := check_sandbox(settings, goal, host)) or not (host and host.meter):
        return obstacle
    return missing_key(needs_of(host_for(host.kind), host, allowed_environment(host.env)).keys)


def _for_checks(settings: Settings, goal: Goal, env: Mapping[str, str]) -> Mapping[str, str]:
    hosts = (goal.spec.host, *([goal.spec.review.host] if goal.spec.review else []))
    is_guarded = is_sandboxed(settings, goal) or any(host.meter for host in hosts)
    return without_model_keys(env) if is_guarded else env


def _own(settings: Settings, goal: Goal) -> Path:
    return own_folder(settings, goal) / "sandbox"
