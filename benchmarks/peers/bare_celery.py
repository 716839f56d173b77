"""A stock Celery worker with one task that does nothing: the floor for any fleet on Celery."""

import os
import sys
import time
from contextlib import contextmanager

from celery import Celery

from benchmarks.rig import SLOTS, WORKERS, Rig, send_stamp, steady_rate

app = Celery("bare", broker=os.environ.get("BARE_BROKER"), set_as_current=False)
app.conf.update(worker_send_task_events=True, task_ignore_result=True)


@app.task(name="noop")
def noop():
    pass


@app.task(name="stamp")
def stamp(address):
    send_stamp(address)


def tasks_per_second(count):
    with _fleet() as (rig, sender, workers):
        for worker in workers:
            worker.freeze()
        for _ in range(count):
            sender.send_task("noop")
        for worker in workers:
            worker.thaw()
        return steady_rate(lambda: count - rig.server.client.llen("celery"), count)


def send_to_start(count, pause):
    """The seconds from each send to its task's first line, on idle workers."""
    with _fleet() as (rig, sender, _):
        delays = []
        for _ in range(count + 2 * WORKERS):
            pause()
            began = time.time()
            sender.send_task("stamp", [rig.stamps.getsockname()])
            delays.append(rig.next_stamp() - began)
        return delays[2 * WORKERS :]


@contextmanager
def _fleet():
    with Rig() as rig, Celery(broker=rig.server.url, set_as_current=False) as sender:
        argv = [sys.executable, "-m", "celery", "-A", __name__, "worker", "-P", "threads"]
        flags = ["-c", SLOTS, "--without-mingle", "--without-gossip"]
        workers = [
            rig.fleet.start([*argv, *flags, "-n", f"bare{number}"], BARE_BROKER=rig.server.url)
            for number in range(WORKERS)
        ]
        for _ in workers:
            sender.send_task("noop")
        while len(sender.control.ping(timeout=0.2)) < WORKERS:
            assert all(worker.alive for worker in workers), workers[0].log
        yield rig, sender, workers
