"""Runs one turn of a host of any kind, as the fleet would."""

import json
import sys
from pathlib import Path

import psutil

from loopx.hosts.base import HostCall
from loopx.hosts.registry import host_for
from loopx.model.budget import Allowance
from loopx.model.process import StopReason
from loopx.model.spec import HostSpec
from loopx.model.units import MINUTE
from loopx.process.environment import allowed_environment
from loopx.process.runner import LeasedRunner
from tests.hosts.agents import scripted_host

PROMPT = "Objective: mend the parser"
UNLIMITED = Allowance()
SPECS = {
    "command": {"command": (sys.executable, scripted_host.__file__)},
    "python": {"callable": f"{scripted_host.__name__}:in_the_worker"},
    "acp": {"command": (sys.executable, "-IS", str(Path(__file__).with_name("scripted_acp.py")))},
}


class Turns:
    def __init__(self, kind, agents, folder):
        self.kind, self.agents, self.model = kind, agents, agents.model
        self.workspace = folder / "work space"
        self.workspace.mkdir()

    def check(self, **spec):
        return host_for(self.kind).check(self._spec(spec), allowed_environment(()))

    def run(
        self,
        *steps,
        allowance=UNLIMITED,
        conversation=None,
        on_usage=None,
        action="run_now",
        prompt=PROMPT,
        **spec,
    ):
        """Afterwards `runner`, `log` and `usages` tell what the turn did."""
        self.runner, self.log, self.usages = LeasedRunner(2 * MINUTE), bytearray(), []
        self.model.script(*steps)
        script = [(type(step).__name__, vars(step)) for step in steps]
        if self.kind == "acp" and "command" not in spec:
            spec["args"] = (json.dumps(script), *spec.get("args", ()))

        def report_usage(usage):
            self.usages.append(usage)
            if allowance.is_exceeded_by(usage):
                self.runner.stop(StopReason.OVER_ALLOWANCE)
            if on_usage:
                on_usage(usage)

        call = HostCall(
            spec=self._spec(spec),
            request={"action": action, "prompt": prompt, "script": script},
            workspace=self.workspace,
            env=allowed_environment(()),
            allowance=allowance,
            conversation=conversation,
            runner=self.runner,
            log=self.log.extend,
            report_usage=report_usage,
        )
        return host_for(self.kind).run(call)

    def survivors(self):
        """The processes that still have the workspace as their folder."""
        processes = psutil.process_iter(["cwd", "cmdline"])
        return [p.info["cmdline"] for p in processes if p.info["cwd"] == str(self.workspace)]

    def _spec(self, fields):
        return HostSpec(self.kind, **{"timeout": MINUTE, **SPECS.get(self.kind, {}), **fields})
