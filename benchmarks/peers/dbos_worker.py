"""One DBOS worker process: python -m benchmarks.peers.dbos_worker URL POLLING CONCURRENCY NAME"""

import sys
import threading

from dbos import DBOS

from benchmarks.rig import send_stamp


@DBOS.step()
def step(stamp_to=None):
    if stamp_to:
        send_stamp(stamp_to)


@DBOS.workflow(name="three_steps")
def three_steps(stamp_to=None):
    step(stamp_to)
    step()
    step()


def main(url, polling, concurrency, name):
    config = {"system_database_url": url, "executor_id": name, "log_level": "WARNING"}
    DBOS(config={"name": "bench", "application_version": "1", **config})
    DBOS.launch()
    DBOS.register_queue(
        "work", polling_interval_sec=float(polling), worker_concurrency=int(concurrency) or None
    )
    print("ready", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
