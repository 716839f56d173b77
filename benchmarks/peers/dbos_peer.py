"""DBOS, running a queued workflow of three steps that do nothing."""

import contextlib
import sys
import time
import uuid

import psycopg
from dbos import DBOSClient

from benchmarks.rig import WORKERS, Rig, steady_rate

WORKFLOW = {"queue_name": "work", "workflow_name": "three_steps", "app_version": "1"}


@contextlib.contextmanager
def _running(address, polling, concurrency):
    name = f"bench_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(f"{address}postgres", autocommit=True) as db:
        db.execute(f"create database {name}")
    argv = [sys.executable, "-m", "benchmarks.peers.dbos_worker", address + name]
    with Rig() as rig:
        workers = [
            rig.fleet.start([*argv, polling, concurrency, number]).wait_for_log("ready")
            for number in range(WORKERS)
        ]
        client = DBOSClient(system_database_url=address + name)
        rig.callback(client.destroy)
        yield rig, workers, client, address + name


def workflows_per_second(address, count, polling, concurrency):
    with (
        _running(address, polling, concurrency) as (_, workers, client, url),
        psycopg.connect(url, autocommit=True) as db,
    ):
        for worker in workers:
            worker.freeze()
        for _ in range(count):
            client.enqueue(WORKFLOW)
        for worker in workers:
            worker.thaw()
        query = "select count(*) from dbos.workflow_status where status = 'SUCCESS'"
        return steady_rate(lambda: db.execute(query).fetchone()[0], count)


def enqueue_to_start(address, count, polling, pause):
    """In seconds, from before the call to the start of the first step."""
    with _running(address, polling, 0) as (rig, _, client, _):
        delays = []
        for _ in range(count + 1):
            began = time.time()
            client.enqueue(WORKFLOW, rig.stamps.getsockname())
            delays.append(rig.next_stamp() - began)
            pause()
        return delays[1:]
