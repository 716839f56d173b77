"""One decision: in a running process, and as a whole command."""

import json
import subprocess
import sys
import time
import timeit

from benchmarks.figures import Target, alternate
from benchmarks.rig import Rig, goal
from loopx.control_plane.quota.should_run import build_quota_should_run
from tests.support.fleet import PROGRAMS

# The original LoopX 0.5.1 on the same kind of machine. It is not run here.
STATED_BASELINE_MS = {"one": 5.5, "many": 69}


def in_process(size):
    with Rig() as rig:
        rig.submit_copies(goal("goal", 5), 1)
        one = json.loads(json.dumps(rig.client.status()))
        rig.submit_copies(goal("goal", 5), size.goals - 1, start=1)
        many = json.loads(json.dumps(rig.client.status()))

    def decide(status):
        goal_id = status["goals"][-1]["id"]
        return timeit.timeit(lambda: build_quota_should_run(status, goal_id), number=1000)

    figures = alternate(
        size.repeats * 3,
        "ms",
        {
            "Decision, from a payload of 1 goal": lambda: decide(one),
            f"Decision, from a payload of {size.goals:,} goals": lambda: decide(many),
        },
    )
    yield from figures
    for figure, stated in zip(figures, STATED_BASELINE_MS.values(), strict=True):
        yield Target(
            f"Times faster than the stated {stated} ms", stated / figure.median, at_least=50
        )


def as_a_command(size):
    with Rig() as rig:
        rig.client.submit(goal("goal", 5))

        def run(*argv):
            began = time.perf_counter()
            subprocess.run(argv, env=rig.fleet.env, check=True, stdout=subprocess.DEVNULL)
            return (time.perf_counter() - began) * 1000

        command = (PROGRAMS / "loopx", "quota", "should-run", "--goal-id", "goal")
        ours, floor = alternate(
            size.repeats * 4,
            "ms",
            {
                "loopx quota should-run": lambda: run(*command),
                'python -c "import redis"': lambda: run(sys.executable, "-c", "import redis"),
            },
        )
    yield from (ours, floor)
    yield Target("The command, over importing redis", ours.median / floor.median, at_most=2)
