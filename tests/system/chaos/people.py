"""What people do during a run."""

import random
import time
from contextlib import suppress

from loopx.errors import NotFound, Refused, Unavailable
from tests.system.chaos.workload import SCHEDULE

WAITING = "review and merge"


class People:
    """`progress` returns how far the faults have come, from 0 to 1."""

    def __init__(self, client, workload, forge, options, progress):
        self._client, self._workload, self._forge = client, workload, forge
        self._seed, self._issues, self._progress = options.seed, options.issues, progress
        self.have_left = False

    def operate(self):
        """Submit the goals over the run, and approve every gate.

        Once told that a goal is stored, they never send it again, so one that Redis forgets
        stays lost.
        """
        client, workload = self._client, self._workload
        waiting = [*workload.goals[::-1], *workload.templates.values()]
        total, is_scheduling = len(waiting), True
        while not self.have_left:
            with suppress(Unavailable, Refused):
                while waiting and total - len(waiting) < total * (0.1 + self._progress()):
                    client.submit(waiting[-1])
                    waiting.pop()
                for gate in client.gates():
                    client.approve(gate["goal_id"], gate["id"])
                if is_scheduling and self._progress() >= 1:
                    client.pause_trigger(SCHEDULE)
                    is_scheduling = False
            time.sleep(0.3)

    def commit(self):
        """Commit to the branches and bases of the goals that are running."""
        rng, projects = random.Random(f"{self._seed}/commits"), self._workload.project_of
        while not self.have_left and self._progress() < 1:
            with suppress(Unavailable):
                running = self._client.goals(standing="running", limit=50)["goals"]
                if goal_ids := [row["id"] for row in running if row["id"] in projects]:
                    project = projects[goal_id := rng.choice(goal_ids)]
                    branches = [f"loopx/{goal_id}", *([] if project.is_on_base else ["main"])]
                    project.meddle(rng, goal_id, rng.choice(branches))
            time.sleep(rng.uniform(1, 5))

    def maintain(self):
        """Label issues over the run, and see each pull request through."""
        rng, forge, client = random.Random(f"{self._seed}/forge"), self._forge, self._client
        while not self.have_left:
            while len(forge.goal_ids) < self._issues * min(0.1 + self._progress(), 1):
                forge.label_an_issue()
            with suppress(Unavailable, NotFound):
                for row in client.summaries(forge.goal_ids, brief=True):
                    if WAITING in row["reason"]:
                        goal = client.goal(row["id"])
                        # It may have heard a request since, and be about to replace its head.
                        if WAITING in client.should_run(row["id"])["reason"]:
                            forge.attend(rng, goal)
            time.sleep(1)
