"""A fleet as it is shipped, on a Redis of its own that syncs every write to disk."""

import contextlib
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from loopx.inputs.goal import parse_goal
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

WORKERS, SLOTS = 2, 4
LONG_ENOUGH = 1800


class Size(Struct, frozen=True):
    """How much work each benchmark does. The defaults fit them all in a quarter of an hour."""

    repeats: int = 3
    goals: int = 500
    wakes: int = 120
    sleepers: int = 1_000_000
    earlier_turns: int = 10_000
    todos: int = 1000
    hosts: int = 500
    monitors: int = 2500
    monitor_seconds: int = 15
    soak_turns: int = 20_000
    idle_seconds: float = 10
    wait_seconds: float = 60
    host_seconds: float = 5
    lease: str | None = None


SIZES = {
    "tiny": Size(1, 10, 3, 200, 20, 30, 4, 10, 1, 100, 1, 2, 0.05, lease="2s"),
    "full": Size(),
    "long": Size(5, 1000, 200, monitors=10_000, monitor_seconds=60, soak_turns=100_000),
}


def noop(request):
    """The host of a governed turn."""


def stamp(request):
    """The same, but it says when it started. The objective is where to."""
    send_stamp(request["objective"])


def send_stamp(address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(str(time.time()).encode(), address)


def goal(goal_id, todos, **fields):
    return {
        "id": goal_id,
        "objective": "Measure what a turn costs",
        "host": {"callable": "benchmarks.rig:noop"},
        "quota": {"turns": 1_000_000},
        "todos": [{"text": f"Do step {number} of the work"} for number in range(todos)],
        **fields,
    }


class Rig(contextlib.ExitStack):
    def __init__(self, **env):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.server = self.enter_context(RedisServer())
        self.fleet = Fleet(self.folder, self.server, **env)
        self.callback(lambda: [process.kill_tree() for process in self.fleet.processes])
        self.client = self.fleet.client
        self.stamps = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.stamps.bind(str(self.folder / "stamps"))
        self.stamps.settimeout(60)

    def start(self, workers=1, slots=SLOTS):
        self.fleet.start_beat()
        return [self.fleet.start_worker(slots) for _ in range(workers)]

    def stamped(self, goal_id, todos, **fields):
        host = {"callable": "benchmarks.rig:stamp"}
        return goal(goal_id, todos, objective=self.stamps.getsockname(), host=host, **fields)

    def next_stamp(self):
        return float(self.stamps.recv(64))

    def submit_copies(self, template, count, start=0):
        submission = parse_goal(template)
        for number in range(start, start + count):
            self.client.submit(replace(submission, id=f"{submission.id}-{number}"))

    def turns(self):
        return sum(self.client.overview()["totals"]["turns"].values())

    def until_idle(self):
        def idle():
            overview = self.client.overview()
            standings = overview["standings"]
            return not (
                standings["ready"] or standings["running"] or overview["undelivered_notices"]
            )

        wait_for(idle, LONG_ENOUGH)


def steady_rate(done, total):
    """Per second, between a tenth and four fifths of the total: without start-up and the tail."""
    marks = []
    for share in (0.1, 0.8):
        give_up_at = time.monotonic() + LONG_ENOUGH
        while (count := done()) < total * share:
            assert time.monotonic() < give_up_at, "The work has stopped"
            time.sleep(0.1 if total > 1000 else 0.005)
        marks.append((time.perf_counter(), count))
    (began, first), (ended, last) = marks
    return max(last - first, 1) / (ended - began)


def cpu_seconds(*pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def side_by_side(*jobs):
    """Run jobs that spend nearly all their time asleep, and return their results in order."""
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: job(), jobs))
