"""python -m benchmarks [--size tiny|full|long] [--plot FILE] [NAME...]"""

import argparse
import os
import pkgutil
import platform
import time
import traceback
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.rig import SIZES

# Each is imported when it runs, so that most need neither DBOS nor matplotlib.
BENCHMARKS = {
    "throughput": "speed:throughput",
    "latency": "speed:latency",
    "git": "git_turn:compare",
    "sandbox": "sandbox:added_time",
    "meter": "meter:first_byte",
    "parallel": "parallel:speed_up",
    "start-up": "footprint:start_up",
    "status": "footprint:status_memory",
    "decision": "decision:in_process",
    "command": "decision:as_a_command",
    "sleeping": "flatness:sleeping_goals",
    "age": "flatness:old_and_large_goals",
    "hosts": "load:hosts_at_once",
    "monitors": "load:monitors",
    "soak": "load:long_run",
    "loop": "plain_loop:compare",
    "moving-base": "moving_base:compare",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--plot", type=Path, help="draw throughput and latency into this image")
    options = parser.parse_args()
    names = options.names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}. Choose from {', '.join(BENCHMARKS)}")
    if options.plot and not {"throughput", "latency"} <= set(names):
        parser.error("--plot needs the benchmarks throughput and latency")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if options.size == "tiny":
        print("At this size the figures mean nothing. It only shows that the benchmarks run.")
    figures, failed = [], []
    for name in names:
        try:
            figures += _run(name, SIZES[options.size])
        except Exception:  # One failure must not cost the figures of the rest.
            traceback.print_exc()
            failed.append(name)
    if options.plot:
        pkgutil.resolve_name("benchmarks.plot:draw")(figures, options.plot)
    if failed:
        raise SystemExit(f"Failed to run: {', '.join(failed)}")


def _run(name, size):
    """Print a benchmark's results as they come, and return its figures."""
    print(f"\n{name}", flush=True)
    began, figures = time.monotonic(), []
    for result in pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")(size):
        print(result, flush=True)
        if isinstance(result, Figure):
            figures.append(result)
    print(f"  It took {time.monotonic() - began:.0f} s.", flush=True)
    return figures


if __name__ == "__main__":
    main()
