"""One worker under load: many hosts at once, many monitors, and a long run."""

import time
from datetime import datetime

import psutil

from benchmarks.figures import Figure, Target, percentile
from benchmarks.rig import LONG_ENOUGH, Rig, cpu_seconds, goal
from loopx.model.units import SECOND
from tests.support.waiting import wait_for

MB = 1024 * 1024
SOAK_ROUNDS = 10


def hosts_at_once(size):
    with Rig(LOOPX_LEASE_TTL=size.lease) as rig:
        (worker,) = rig.start(slots=size.hosts)
        rig.submit_copies(goal("sleeps", 1, host={"command": ["sleep", "3600"]}), size.hosts)
        root = psutil.Process(worker.pid)

        def hosts():
            return [each for each in root.children(recursive=True) if each.name() == "sleep"]

        wait_for(lambda: time.sleep(0.5) or len(hosts()) == size.hosts, LONG_ENOUGH)
        held, before = 2 * rig.fleet.settings.lease_ttl / SECOND, cpu_seconds(rig.server.pid)
        time.sleep(held)
        renewing = (cpu_seconds(rig.server.pid) - before) / held * 100
        ours = {root, *root.children(recursive=True)} - set(hosts())
        memory = sum(process.memory_full_info().pss for process in ours) / MB
        lost = max(size.hosts - len(hosts()), rig.turns())
    yield Figure(f"Worker, supervisor and keepers with {size.hosts} hosts, PSS", "MB", [memory])
    yield Figure("Redis CPU time while they run", "% of a core", [renewing])
    yield Target("PSS per running turn, in MB", memory / size.hosts, at_most=1.3)
    yield Target("Leases lost over two lease lengths", lost, at_most=0)


def monitors(size):
    """They start evenly over one interval, and lateness is how far a gap between polls overran."""
    interval, count = size.monitor_seconds, size.monitors
    with Rig() as rig:
        rig.start()
        watcher = goal("watcher", 0, monitors=[{"file": f"{rig.folder}/absent", "every": interval}])
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(began + interval * number / count - time.monotonic(), 0))
            rig.submit_copies(watcher, 1, start=number)
        # Each record shows only its last poll, so it is read once between polls.
        first = _follow(rig, count, began + interval, interval)
        second = _follow(rig, count, began + 2 * interval, interval)
    lateness = [
        # One that was not polled in between is at least a quarter of an interval late.
        (later - earlier - interval) if later > earlier else interval / 4
        for earlier, later in zip(first, second, strict=True)
    ]
    yield Figure(f"Lateness of {count:,} monitors, p50", "s", [percentile(lateness, 0.5)])
    yield Figure(f"Lateness of {count:,} monitors, worst", "s", [max(lateness)])
    yield Target("Lateness, p99, in seconds", percentile(lateness, 0.99), at_most=2)


def _follow(rig, count, round_began, interval):
    """When each monitor was last polled, read a quarter of an interval after it was due."""
    seen = []
    for number in range(count):
        time.sleep(max(round_began + interval * (number / count + 0.25) - time.monotonic(), 0))
        (monitor,) = rig.client.goal(f"watcher-{number}")["monitors"]
        polled_at = monitor["polled_at"]
        seen.append(datetime.fromisoformat(polled_at).timestamp() if polled_at else 0)
    return seen


def long_run(size):
    with Rig() as rig:
        (worker,) = rig.start()
        memory, goals = [], size.soak_turns // SOAK_ROUNDS // 10
        for number in range(SOAK_ROUNDS):
            rig.submit_copies(goal("soak", 10), goals, start=number * goals)
            rig.until_idle()
            memory.append(psutil.Process(worker.pid).memory_info().rss / MB)
        turns = rig.turns()
    yield Figure(f"Worker RSS after {turns // SOAK_ROUNDS:,} turns", "MB", memory[:1])
    yield Figure(f"Worker RSS after {turns:,} turns", "MB", memory[-1:])
    yield Target("RSS at the end, over after warm-up", memory[-1] / memory[0], at_most=1.05)
