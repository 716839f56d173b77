"""The processes of a run: workers in numbered seats, beats, and all that they have started."""

import sys
from contextlib import suppress

import psutil

from tests.support.fleet import CELERY

SLOTS = 4
UNFENCED = (sys.executable, "-m", "tests.system.chaos.unfenced", "-A", "loopx")


class Cluster:
    def __init__(self, rig, proxy, seats, fenced):
        self.rig, self.proxy = rig, proxy
        self._celery = CELERY if fenced else UNFENCED
        self._descendants = set()
        self.workers = {}
        for seat in range(seats):
            self.start_worker(seat)
        self.beat = self.start_beat()
        self.exited_unasked = []

    def start_worker(self, seat):
        """Every other seat reaches Redis through the proxy."""
        name = f"seat{seat}.{len(self.rig.processes)}"
        worker = self.rig.start(
            [*self._celery, "worker", "-c", SLOTS, "-n", f"{name}@chaos"],
            LOOPX_REDIS_URL=self.proxy.url if seat % 2 else self.rig.server.url,
            STAGE_WORKER=name,
        )
        worker.name = name
        self.workers[seat] = worker
        return worker

    def start_beat(self):
        return self.rig.start([*CELERY, "beat"])

    def note_descendants(self, process):
        """Before it ends, as they cannot be traced to it afterwards."""
        with suppress(psutil.NoSuchProcess):
            self._descendants.update(psutil.Process(process.pid).children(recursive=True))

    def expect_alive(self, process):
        if not process.alive:
            self.exited_unasked.append(f"{' '.join(process.argv)}\n{process.log[-2000:]}")

    def stop(self):
        processes = [*self.workers.values(), self.beat]
        for process in processes:
            self.expect_alive(process)
            self.note_descendants(process)
            process.terminate()
        for process in processes:
            process.wait()

    def survivors(self):
        """Of the workers' descendants, and of the actors, which name the stage as an argument."""
        stage, found = str(self.rig.stage.folder), set()
        for entry in self.rig.stage.entries():
            with suppress(psutil.Error):
                if stage in (process := psutil.Process(entry.pid)).cmdline():
                    found.add(process)
        return [process for process in found | self._descendants if _runs(process)]


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
