"""The parts of a run that faults can hit: workers in numbered seats, beats, and the servers."""

import sys
from contextlib import suppress

import psutil

from tests.support import first_release
from tests.support.fleet import CELERY

SLOTS = 4
WEAKENED = (sys.executable, "-m", "tests.system.chaos.weakened")


class Cluster:
    """`redis` is a LoneRedis or a ReplicatedRedis. `without` names a guard to take out."""

    def __init__(self, rig, redis, forge, model, seats, without):
        self.rig, self.redis, self.forge, self.model = rig, redis, forge, model
        self._celery = (*WEAKENED, without, "-A", "loopx") if without else CELERY
        self._first_release = first_release.unpack(rig.folder / "first-release")
        self._descendants = set()
        self.workers, self.older_seat = {}, None
        for seat in range(seats):
            self.start_worker(seat)
        self.beat = self.start_beat()
        self.exited_unasked = []

    def start_worker(self, seat):
        name = f"seat{seat}.{len(self.rig.processes)}"
        is_older = seat == self.older_seat
        worker = self.rig.start(
            [*(CELERY if is_older else self._celery), "worker", "-c", SLOTS, "-n", f"{name}@chaos"],
            LOOPX_REDIS_URL=self.redis.url_for(seat),
            STAGE_WORKER=name,
            **(self._first_release if is_older else {}),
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
        stage = str(self.rig.stage.folder)
        actors = {p for p in psutil.process_iter(["cmdline"]) if stage in (p.info["cmdline"] or ())}
        return [process for process in actors | self._descendants if _runs(process)]


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
