import os
import time
from contextlib import suppress

import psutil

from loopx.hosts.base import HostCall
from loopx.model.budget import Allowance
from loopx.model.process import StopReason
from loopx.process.runner import LeasedRunner

ENV = {"PATH": os.environ["PATH"]}
LONG = 120_000

# One process for each known way out of a process tree. Each notes its pid, and ignores requests.
ESCAPES = """
trap '' INT TERM
stay='echo $$ >> pids; exec sleep 300'
sh -c "$stay" &
setsid sh -c "$stay" &
(setsid sh -c "($0 -c '$stay' &)" &)
env -i /bin/sh -c "$stay" &
echo $$ >> pids
until [ "$(wc -l < pids)" -ge 5 ]; do sleep 0.02; done
echo $PPID > keeper.tmp; mv keeper.tmp keeper
"""


def wait_until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def keeper_in(folder):
    """Waits until ESCAPES has started all of its processes."""
    wait_until((folder / "keeper").exists)
    return psutil.Process(int((folder / "keeper").read_text()))


def survivors(folder):
    pids = [int(pid) for pid in (folder / "pids").read_text().split()]
    assert pids
    return [pid for pid in pids if is_alive(pid)]


class Turn:
    """Calls a host as a worker does, and keeps what the host logged and reported."""

    def __init__(self, workspace, allowance=None, prompt="Do the work"):
        self.workspace, self.allowance, self.prompt = workspace, allowance or Allowance(), prompt
        self.runner = LeasedRunner(LONG)
        self.log = bytearray()
        self.usages = []

    def report_usage(self, usage):
        self.usages.append(usage)
        if self.allowance.is_exceeded_by(usage):
            self.runner.stop(StopReason.OVER_ALLOWANCE)

    def call(self, spec):
        request = {"goal_id": "g", "todo_id": None, "turn_key": "k", "action": "run_now"}
        return HostCall(
            spec=spec,
            request={**request, "prompt": self.prompt},
            workspace=self.workspace,
            env=ENV,
            allowance=self.allowance,
            conversation=None,
            runner=self.runner,
            log=self.log.extend,
            report_usage=self.report_usage,
        )
