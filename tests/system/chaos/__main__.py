"""The command line of a chaos run. It exits 1 if the judge finds anything."""

import argparse
import contextlib
import io
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.system.chaos import workload
from tests.system.chaos.cluster import SLOTS
from tests.system.chaos.driver import Options, run
from tests.system.chaos.faults import KINDS
from tests.system.chaos.judge import judge
from tests.system.chaos.weakened import GUARDS

SHOWN = 10


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=positive, default=60, help="how long faults go on")
    length.add_argument("--faults", type=positive, help="how many faults to inject")
    parser.add_argument("--goals", type=positive, default=96)
    parser.add_argument("--kinds", nargs="+", default=workload.KINDS, help='such as "git sync"')
    parser.add_argument("--issues", type=int, default=6, help="how many to label")
    parser.add_argument("--workers", type=int, choices=range(2, 17), default=4, metavar="2..16")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=tuple(KINDS))
    parser.add_argument("--failover", action="store_true", help="run Redis behind Sentinel")
    parser.add_argument("--without", choices=GUARDS, help="take out a guard, to see the run fail")
    parser.add_argument("--no-fencing", dest="without", action="store_const", const="fence")
    return Options(**vars(parser.parse_args()))


def figures(evidence):
    def tally(names):
        return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())

    slots_hit = SLOTS * sum(len(fault.interrupted) for fault in evidence.injections)
    results = (receipt["result_kind"] for _, receipt in evidence.charges)
    yield f"Faults: {len(evidence.injections)} ({tally(f.kind for f in evidence.injections)})"
    yield f"Writes whose reply was lost: {evidence.lost_replies}"
    yield f"Goals: {tally(goal['standing'] for goal in evidence.goals.values())}"
    yield f"Started: {tally(entry.role for entry in evidence.starts)}"
    yield f"Turns charged: {len(evidence.charges)} ({tally(results)})"
    yield f"Charged with no start: {len(evidence.charges_with_no_start)} ({slots_hit} slots hit)"
    yield f"Published tips checked: {sum(len(history.tips) for history in evidence.histories)}"
    yield f"Model's bill: ${sum(evidence.bills.values()):.2f}, for {len(evidence.bills)} goals"
    yield f"Pull requests: {len(evidence.pulls)}, with {len(evidence.comments)} comments"


def main():
    options, began, out = parse_options(), time.monotonic(), sys.stdout
    folder = Path(tempfile.mkdtemp(prefix="loopx-chaos-")).resolve()
    print(f"Seed {options.seed}. Logs and the hosts' journal are in {folder}", flush=True)
    with contextlib.redirect_stdout(io.StringIO()):  # A fleet prints every log as it closes.
        evidence = run(options, folder, lambda line: print(line, file=out, flush=True))
    print(*figures(evidence), f"Seconds: {time.monotonic() - began:.0f}", sep="\n")
    findings = judge(evidence)
    for rule, found in findings.items():
        print(f"FAILED {rule}: {len(found)}", *found[:SHOWN], sep="\n  ")
    if findings:
        return 1
    shutil.rmtree(folder)
    print("PASSED")
    return 0


if __name__ == "__main__":
    sys.exit(main())
