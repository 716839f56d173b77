"""Starts a turn's hosts and checks, inside the goal's sandbox and meter."""

from collections.abc import Callable, Mapping

from loopx.errors import BadInput
from loopx.hosts.base import HostCall
from loopx.hosts.registry import host_for
from loopx.model.goal import Goal
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import Finished, StopReason
from loopx.model.spec import Command, HostSpec
from loopx.model.workspace import Workspace
from loopx.process.environment import allowed_environment
from loopx.service.worker.running import RunningTurn
from loopx.service.worker.runtime import Runtime
from loopx.settings import Settings


def check_programs(settings: Settings, goal: Goal, host: HostSpec | None) -> Obstacle | None:
    """Find what keeps this worker from starting the host, or with no host, the goal's checks."""
    try:
        return host_for(host.kind).check(host, allowed_environment(host.env)) if host else None
    except BadInput as error:
        return Obstacle(str(error), "Install it on the workers, or correct `host`")


class Programs:
    def __init__(self, runtime: Runtime, goal: Goal, running: RunningTurn) -> None:
        self._runtime, self._goal, self._running = runtime, goal, running
        self.denials: list[str] = []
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
        runner = self._running.runner
        return runner.run(
            command,
            cwd=workspace.path,
            env=env,
            timeout=self._goal.spec.check_timeout,
            on_stdout=on_output,
            on_stderr=on_output,
            # A host that ended by itself is validated, even if it turns out to have overspent.
            stoppable=runner.stop_reason is not StopReason.OVER_ALLOWANCE,
        )

    def run_host(self, call: HostCall, workspace: Workspace) -> HostReport:
        return host_for(call.spec.kind).run(call)
