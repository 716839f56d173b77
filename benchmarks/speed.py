"""Turns per second, and the time from a wake to the host's start."""

import random
import time

from benchmarks.figures import Figure, Target, alternate, percentile
from benchmarks.peers import bare_celery, dbos_peer
from benchmarks.peers.postgres import postgres
from benchmarks.rig import WORKERS, Rig, cpu_seconds, goal, steady_rate

TURNS_PER_GOAL = 10
# Polling interval in seconds, and workflows at once on a worker (0: no limit).
# A run tries as many settings as it has repeats, so the likeliest to win come first.
DBOS_FOR_THROUGHPUT = ((0.1, 32), (0.01, 32), (0.1, 128), (0.01, 4), (1, 0))
DBOS_FOR_LATENCY = (0.003, 0.001, 0.01)


def throughput(size):
    redis_time = Figure("Redis CPU time per turn", "ms")
    turns, workflows = size.goals * TURNS_PER_GOAL, size.goals * 2
    with postgres() as address:

        def dbos(setting):
            return dbos_peer.workflows_per_second(address, workflows, *setting)

        best = _best(DBOS_FOR_THROUGHPUT[: size.repeats], dbos)
        ours, theirs, floor = alternate(
            size.repeats,
            "/s",
            {
                "LoopX governed turns": lambda: _turns_per_second(size.goals, redis_time),
                f"DBOS workflows (polling, concurrency = {best})": lambda: dbos(best),
                "Bare Celery tasks": lambda: bare_celery.tasks_per_second(turns),
            },
        )
    yield from (ours, theirs, floor, redis_time)
    yield Target("Turns per second, over DBOS", ours.median / theirs.median, at_least=3)
    yield Target("Turns per second, over bare Celery", ours.median / floor.median, at_least=0.8)


def _best(settings, score):
    return max(settings, key=score) if len(settings) > 1 else settings[0]


def _turns_per_second(goals, redis_time):
    with Rig() as rig:
        workers = rig.start(WORKERS)
        for worker in workers:
            worker.freeze()
        rig.submit_copies(goal("busy", TURNS_PER_GOAL), goals)
        before = cpu_seconds(rig.server.pid)
        for worker in workers:
            worker.thaw()
        rate = steady_rate(rig.turns, goals * TURNS_PER_GOAL)
        redis_time.samples.append((cpu_seconds(rig.server.pid) - before) / rig.turns() * 1000)
        return rate


def latency(size):
    wakes = {"submit": _submit, "approve": _approve, "monitor change": _feed}
    names = (*wakes, "DBOS enqueue", "Bare Celery send")
    figures = {(n, p): Figure(f"{n} to start, p{p}", "ms") for p in (50, 99) for n in names}

    def record(name, delays):
        for share in (50, 99):
            figures[name, share].samples.append(percentile(delays, share / 100) * 1000)

    with postgres() as address:

        def dbos(polling, count=size.wakes):
            return dbos_peer.enqueue_to_start(address, count, polling, _pause)

        best = _best(
            DBOS_FOR_LATENCY[: size.repeats],
            lambda polling: -percentile(dbos(polling, size.wakes // 2), 0.5),
        )
        for _ in range(size.repeats):
            with Rig() as rig:
                rig.start(WORKERS)
                for name, wake in wakes.items():
                    # The first few load code and open connections, on each worker.
                    delays = [_delay(rig, wake, n) for n in range(size.wakes + 2 * WORKERS)]
                    record(name, delays[2 * WORKERS :])
            record("DBOS enqueue", dbos(best))
            record("Bare Celery send", bare_celery.send_to_start(size.wakes, _pause))
    yield Figure("DBOS's best polling interval", "ms", [best * 1000])
    yield from figures.values()
    bounds = (("DBOS enqueue", 50, 0.3), ("DBOS enqueue", 99, 1), ("Bare Celery send", 50, 2))
    for peer, share, most in bounds:
        for name in wakes:
            ratio = figures[name, share].median / figures[peer, share].median
            yield Target(f"{name} over {peer}, p{share}", ratio, at_most=most)


def _delay(rig, wake, number):
    act = wake(rig, f"{wake.__name__.strip('_')}-{number}")
    _pause()
    began = time.time()
    act()
    return rig.next_stamp() - began


def _pause():
    """Long enough to go idle, and never in step with anyone's polling."""
    time.sleep(random.uniform(0.03, 0.05))


def _submit(rig, goal_id):
    return lambda: rig.client.submit(rig.stamped(goal_id, 1))


def _approve(rig, goal_id):
    rig.client.submit(_behind(rig, goal_id, gates=[{"id": "hold", "text": "Go on?"}]))
    return lambda: rig.client.approve(goal_id, "hold")


def _feed(rig, goal_id):
    rig.client.submit(_behind(rig, goal_id, monitors=[{"id": "hold"}]))
    return lambda: rig.client.monitor_poll(goal_id, material_change=True, execute=True)


def _behind(rig, goal_id, **hold):
    return {**rig.stamped(goal_id, 0, **hold), "todos": [{"text": "Work", "after": ["hold"]}]}
