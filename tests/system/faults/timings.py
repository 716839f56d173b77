"""Measures recovery, which the tests leave untimed: `python -m tests.system.faults.timings`."""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from tests.system.faults.rig import LEASE, Rig

ROUNDS = 5
GRACE = 1


def parked_with_a_successor(rig, goal_id):
    rig.submit(goal_id, "park")
    rig.stage.wait_until_parked(goal_id)
    return rig.start_worker(), rig.stage.entries(goal=goal_id)


def restarted_at(rig, goal_id):
    return wait_for(lambda: rig.stage.starts(goal_id)[1:])[0].at


def one_round(rig, worker, number):
    """Yields each figure's name and seconds, and returns the worker that is left."""
    for fault in ("kill", "freeze", "terminate"):
        successor, tree = parked_with_a_successor(rig, goal_id := f"{fault}-{number}")
        began = time.time()
        getattr(worker, fault)()
        rig.wait_until_dead(tree)
        yield f"{fault}: the host's tree is gone", time.time() - began
        yield f"{fault}: the next host starts", restarted_at(rig, goal_id) - began
        worker.kill()
        rig.complete(goal_id)
        worker = successor

    rig.submit(goal_id := f"outage-{number}", "park")
    rig.stage.wait_until_parked(goal_id)
    rig.server.kill()
    time.sleep(LEASE + 1)
    rig.server.start()
    began = time.time()
    yield "Redis is back: the next host starts", restarted_at(rig, goal_id) - began
    rig.complete(goal_id)
    return worker


def measure(rig):
    rig.start_beat()
    worker = rig.start_worker()
    for number in range(ROUNDS):
        worker = yield from one_round(rig, worker, number)


def main():
    figures = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),  # A fleet prints every log as it closes.
        RedisServer() as server,
        Rig(Path(folder), server, LOOPX_SHUTDOWN_GRACE=GRACE) as rig,
    ):
        for name, seconds in measure(rig):
            figures.setdefault(name, []).append(seconds)
    print(f"Lease {LEASE} s, grace {GRACE} s. Median and worst of {ROUNDS}, in seconds:")
    for name, samples in figures.items():
        print(f"{name:40}{statistics.median(samples):6.2f}{max(samples):6.2f}")


if __name__ == "__main__":
    main()
