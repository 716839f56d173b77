"""A fleet whose hosts keep their own records, on a Redis that the test may harm."""

import shlex
import shutil

from celery import Celery

from tests.hosts.support import is_alive
from tests.support.fleet import CELERY, Fleet
from tests.support.waiting import wait_for
from tests.system.faults.stage import Stage

LEASE = 3
PATIENCE = 90


class Rig(Fleet):
    def __init__(self, folder, server, **env):
        self.temp = folder / "tmp"
        self.temp.mkdir(parents=True)
        defaults = {"LOOPX_LEASE_TTL": f"{LEASE}s", "TMPDIR": self.temp}
        super().__init__(folder, server, **{**defaults, **env})
        self.stage = Stage(folder / "stage")

    def start_workers(self, count, slots=2, **env):
        workers = [self.start([*CELERY, "worker", "-c", slots], **env) for _ in range(count)]
        return [worker.wait_for_log(" ready.") for worker in workers]

    def other_service(self):
        """A plain Celery application, as a service without LoopX would have."""
        app = Celery(broker=self.server.url, backend=self.server.url, set_as_current=False)
        app.conf.task_default_queue = self.settings.queue("control")
        return app

    def submit(self, goal_id, cue=None, role="host", **fields):
        if cue:
            self.stage.cue(goal_id, cue, role)
        return self.client.submit(self.stage.goal(goal_id, **fields))

    def complete(self, *goal_ids):
        for goal_id in goal_ids:
            assert self.client.wait(goal_id, PATIENCE)["status"] == "complete"

    def receipts(self, goal_id):
        return [event for event in self.client.history(goal_id) if event["kind"] == "turn"]

    def results(self, goal_id):
        return [receipt["result_kind"] for receipt in self.receipts(goal_id)]

    def assert_charged_once_per_start(self, goal_id, starts):
        started = [entry.turn for entry in self.stage.starts(goal_id)]
        charged = [receipt["turn_key"] for receipt in self.receipts(goal_id) if receipt["charged"]]
        assert (goal_id, charged) == (goal_id, started)
        assert (goal_id, self.client.goal(goal_id)["spent"]["turns"]) == (goal_id, starts)
        assert not self.stage.entries("overlap")

    def wait_until_dead(self, entries):
        pids = {entry.pid for entry in entries}
        assert pids
        wait_for(lambda: not any(map(is_alive, pids)), what="every process of the actors to die")

    def path_with_slow_git(self):
        """A PATH whose git acts as "publish" just before it moves a branch that exists."""
        shim = self.folder / "bin" / "git"
        shim.parent.mkdir()
        shim.write_text(f"""#!/bin/sh
case "$*" in
  *"update-ref -m loopx refs/heads/loopx/"*[0-9a-f] | *--force-with-lease=*:[0-9a-f]*" -- "*)
    goal=$(echo "$*" | sed 's|.*refs/heads/loopx/||; s| .*||')
    LOOPX_GOAL_ID=$goal {shlex.join(self.stage.actor("publish"))} ;;
esac
exec {shlex.quote(shutil.which("git"))} "$@"
""")
        shim.chmod(0o755)
        return f"{shim.parent}:{self.env['PATH']}"
