"""A fleet of workers that run the probe tasks, and a sender that knows only Celery."""

import json

from celery import Celery

from tests.support.fleet import PROGRAMS, Fleet
from tests.support.waiting import wait_for

CELERY = (PROGRAMS / "celery", "-A", "tests.workers.probes")


class Rig(Fleet):
    def __init__(self, folder, server=None, **env):
        super().__init__(folder, server, PROBE_FOLDER=folder, **env)
        self.sender = server and Celery(broker=server.url, set_as_current=False)

    def worker(self, *flags, **env):
        return self.start([*CELERY, "worker", *flags], **env).wait_for_log(" ready.")

    def beat(self):
        return self.start([*CELERY, "beat"]).wait_for_log("is starting.")

    def send(self, task, queue, *args, **options):
        return self.sender.send_task(task, args, queue=self.settings.queue(queue), **options)

    def ask(self, label):
        """A command's result, through the broker and the result backend."""
        return self.result(self.send("probe.command", "control", label))["result"]

    def result(self, sent):
        key = f"celery-task-meta-{sent.id}"
        return json.loads(wait_for(lambda: self.server.client.get(key), what="a result"))

    def lines(self, name):
        path = self.folder / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def starts(self, label):
        """The lane and the process id of each start."""
        return [(lane, int(pid)) for name, lane, pid in self.lines("started") if name == label]

    def started(self, label):
        return wait_for(lambda: self.starts(label), what=f"{label} to start")[0]

    def ended(self, label):
        wait_for(lambda: [label] in self.lines("ended"), what=f"{label} to end")

    def release(self, name="release"):
        (self.folder / name).touch()

    def waiting(self, queue):
        return self.server.client.llen(self.settings.queue(queue))

    def close(self):
        super().close()
        if self.sender:
            self.sender.close()
