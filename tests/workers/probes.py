"""The real application, with tasks that only record that they ran. Workers import this."""

import logging
import os
import threading
import time
from pathlib import Path

from loopx.celery import app

app.conf.imports = ()


def record(label, until=None):
    """Notes its start in a file, which no outage affects, and runs until `until` exists."""
    folder = Path(os.environ["PROBE_FOLDER"])
    lane = threading.current_thread().name.partition("_")[0]
    with (folder / "started").open("a") as started:
        started.write(f"{label} {lane} {os.getpid()}\n")
    logging.getLogger("loopx.probe").debug("traced %s", label)
    while until and not (folder / until).exists():
        time.sleep(0.05)
    with (folder / "ended").open("a") as ended:
        ended.write(f"{label}\n")
    return label


@app.task(name="probe.command")
def command(label, until=None):
    return record(label, until)


@app.task(name="probe.turn", lane="turns")
def turn(label, until=None):
    return record(label, until)


@app.task(name="probe.monitor", lane="monitors")
def monitor(label, until=None):
    return record(label, until)


@app.task(name="loopx.tick.heartbeat")
def heartbeat():
    record("heartbeat")


@app.task(name="loopx.tick.due_monitors")
def due_monitors():
    record("due_monitors")
