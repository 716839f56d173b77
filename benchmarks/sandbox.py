"""What the sandbox adds to a command."""

import tempfile
import time
from pathlib import Path

from benchmarks.figures import Target, alternate
from benchmarks.rig import SIZES
from loopx.model.units import MINUTE
from loopx.process.environment import allowed_environment
from loopx.process.runner import LeasedRunner
from loopx.process.sandbox.network import Network
from loopx.process.sandbox.runner import Sandbox, SandboxedRunner


def added_time(size):
    with tempfile.TemporaryDirectory() as folder:
        workspace, plain = Path(folder, "work"), LeasedRunner(30 * MINUTE)
        workspace.mkdir()
        network = Network({"network": ("example.com",)})
        sandbox = Sandbox(Path(folder, "own"), write=(workspace,), network=network)
        confined, env = SandboxedRunner(plain, sandbox, print), allowed_environment(())

        def run(runner):
            began = time.perf_counter()
            finished = runner.run("true", cwd=workspace, env=env, timeout=MINUTE)
            assert finished.ok, finished.output
            return (time.perf_counter() - began) * 1000

        run(confined)  # A worker looks for its tools once.
        without, within = alternate(
            size.repeats * 20,
            "ms",
            {"A command": lambda: run(plain), "A sandboxed command": lambda: run(confined)},
        )
    yield from (without, within)
    yield Target("Milliseconds that the sandbox adds", within.median - without.median, at_most=50)


if __name__ == "__main__":
    print(*added_time(SIZES["full"]), sep="\n")
