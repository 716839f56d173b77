"""python -m benchmarks [--size tiny] [--plot FILE] [NAME...]"""

import argparse
import os
import platform
from pathlib import Path

from benchmarks import (
    decision,
    flatness,
    footprint,
    git_turn,
    load,
    meter,
    moving_base,
    parallel,
    plain_loop,
    plot,
    sandbox,
    speed,
)
from benchmarks.figures import Figure
from benchmarks.rig import SIZES

BENCHMARKS = {
    "throughput": speed.throughput,
    "latency": speed.latency,
    "git": git_turn.compare,
    "git-sandboxed": lambda size: git_turn.compare(size, sandbox=True),
    "sandbox": sandbox.added_time,
    "meter": meter.first_byte,
    "parallel": parallel.speed_up,
    "start-up": footprint.start_up,
    "status": footprint.status_memory,
    "decision": decision.in_process,
    "command": decision.as_a_command,
    "sleeping": flatness.sleeping_goals,
    "age": flatness.old_and_large_goals,
    "hosts": load.hosts_at_once,
    "monitors": load.monitors,
    "soak": load.long_run,
    "loop": plain_loop.compare,
    "moving-base": moving_base.compare,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--plot", type=Path, help="draw throughput and latency into this image")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}. Choose from {', '.join(BENCHMARKS)}")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if options.size == "tiny":
        print("At this size the figures mean nothing. It only shows that the benchmarks run.")
    figures = []
    for name in options.names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        for result in BENCHMARKS[name](SIZES[options.size]):
            print(result, flush=True)
            if isinstance(result, Figure):
                figures.append(result)
    if options.plot:
        plot.draw(figures, options.plot)


if __name__ == "__main__":
    main()
