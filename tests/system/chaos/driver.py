"""Runs the workload under faults, heals the fleet, lets it finish, and gathers the evidence."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import CalledProcessError

from loopx.errors import Refused, Unavailable
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from tests.system.chaos.cluster import Cluster
from tests.system.chaos.faults import KINDS, deck
from tests.system.chaos.judge import LASTING_KEYS, Evidence, Injection
from tests.system.chaos.workload import POOL, Workload
from tests.system.faults.proxy import LossyProxy
from tests.system.faults.rig import Rig
from tests.system.faults.stage import git

MEAN_GAP = 0.8
STUCK_AFTER = 60
"""Seconds in which a healed fleet with work left starts nothing."""


@dataclass(frozen=True)
class Options:
    seed: int
    seconds: float = 60
    faults: int | None = None
    goals: int = 200
    workers: int = 4
    only: tuple[str, ...] = tuple(KINDS)
    fenced: bool = True


def run(options, folder, say):
    with (
        RedisServer() as server,
        LossyProxy(server) as proxy,
        Rig(folder, server, LOOPX_SHUTDOWN_GRACE="1s") as rig,
    ):
        return Driver(options, rig, proxy, say).run()


class Underway:
    def __init__(self, injection, target, steps):
        self.injection, self.target, self._steps = injection, target, steps
        self._may_go_on = lambda: True

    def advance(self):
        """False once the fault has healed."""
        try:
            if not self._may_go_on():
                return True
        except Unavailable:
            return True
        wait = next(self._steps, None)
        if wait is None:
            self.injection.healed_at = time.time()
            return False
        until = time.monotonic() + (0 if callable(wait) else wait)
        self._may_go_on = wait if callable(wait) else lambda: time.monotonic() >= until
        return True


class Driver:
    def __init__(self, options, rig, proxy, say):
        self._options, self._rig, self._say = options, rig, say
        # A longer run gets longer goals, so that its faults meet workers that are just as busy.
        most_todos = max(3, (options.faults or options.seconds) // 12 - 2)
        self._workload = Workload(rig, random.Random(options.seed), options.goals, most_todos)
        self._cluster = Cluster(rig, proxy, options.workers, options.fenced)
        self._injections, self._underway = [], []
        self._began = time.monotonic()
        self._ended = False

    def run(self):
        rig, cluster = self._rig, self._cluster
        rig.client.set_pool(POOL, turns=self._workload.pool_turns)
        for worker in cluster.workers.values():
            worker.wait_for_log(" ready.")
        self._began = time.monotonic()
        with ThreadPoolExecutor(1) as executor:
            operator = executor.submit(self._operate)
            try:
                self._inject_faults()
                self._say("The faults have healed. The fleet is finishing its goals.")
                self._wait_until_quiet(operator)
            finally:
                self._ended = True
        operator.result()
        return self._gather()

    def _progress(self):
        if self._options.faults:
            return len(self._injections) / self._options.faults
        return (time.monotonic() - self._began) / self._options.seconds

    def _inject_faults(self):
        """The seed fixes the faults' order and lengths. Their timing is also up to the machine."""
        rng = random.Random(f"{self._options.seed}/faults")
        for name in deck(rng, self._options.only):
            kind, own_rng = KINDS[name], random.Random(rng.random())
            gap_ends = time.monotonic() + rng.uniform(0.25, 1.75) * MEAN_GAP
            self._advance_until(lambda: time.monotonic() > gap_ends and self._free(kind))  # noqa: B023
            if self._progress() >= 1:
                break
            self._start(name, own_rng.choice(self._free(kind)), own_rng)
        self._advance_until(lambda: not self._underway)

    def _free(self, kind):
        """The targets that this kind may hit now. One worker is always left in peace."""
        taken = {fault.target for fault in self._underway}
        if kind.target != "worker":
            return [] if kind.target in taken else [kind.target]
        seats = [seat for seat in self._cluster.workers if seat not in taken]
        return seats if len(seats) > 1 else []

    def _start(self, name, target, rng):
        kind, workers = KINDS[name], self._cluster.workers
        if kind.target == "worker":
            self._cluster.expect_alive(workers[target])
        hit = [workers[target]] if kind.target == "worker" else workers.values()
        interrupted = {f"{worker.name}@chaos" for worker in hit if kind.interrupts_turns}
        self._injections.append(injection := Injection(name, interrupted, time.time()))
        self._say(f"{time.monotonic() - self._began:6.1f} s  {len(self._injections):4}  {name}")
        fault = Underway(injection, target, kind.inject(self._cluster, rng, target))
        if fault.advance():
            self._underway.append(fault)

    def _advance_until(self, condition):
        def advanced():
            self._underway = [fault for fault in self._underway if fault.advance()]
            return condition()

        wait_for(advanced, 120, "a fault to heal")

    def _operate(self):
        """A person: submits the goals over the run, and approves every gate. Once told that a
        goal is stored, they never send it again, so a goal that Redis forgets stays lost."""
        client, waiting = self._rig.client, self._workload.goals[::-1]
        total = len(waiting)
        while not self._ended:
            with suppress(Unavailable, Refused):
                while waiting and total - len(waiting) < total * (0.1 + self._progress()):
                    client.submit(waiting[-1])
                    waiting.pop()
                for gate in client.gates():
                    client.approve(gate["goal_id"], gate["id"])
            time.sleep(0.3)

    def _wait_until_quiet(self, operator):
        """It gives up on a fleet that is stuck, and leaves the judge to say what is left."""
        journal, size, grew_at = self._rig.stage.folder / "journal", 0, time.monotonic()
        while time.monotonic() - grew_at < STUCK_AFTER and not operator.done():
            with suppress(Unavailable):
                rows = self._rig.client.goals(limit=self._options.goals)["goals"]
                resting = [row for row in rows if row["standing"] in ("complete", "throttled")]
                if len(resting) == self._options.goals and time.monotonic() - grew_at > 2:
                    return
            if size != (size := journal.stat().st_size):
                grew_at = time.monotonic()
            time.sleep(0.5)

    def _gather(self):
        rig, cluster, client = self._rig, self._cluster, self._rig.client
        goals = {goal["id"]: goal for goal in client.status()["goals"]}
        evidence = Evidence(
            submitted=self._workload.goals,
            pool_turns=self._workload.pool_turns,
            injections=self._injections,
            journal=rig.stage.entries(),
            goals=goals,
            receipts={goal_id: rig.receipts(goal_id) for goal_id in goals},
            reasons={goal_id: client.should_run(goal_id)["reason"] for goal_id in goals},
            files={goal_id: self._files_of(goal) for goal_id, goal in goals.items()},
            pool=client.pools()[0],
            lost_replies=len(cluster.proxy.lost),
        )
        for goal_id in goals:
            client.remove(goal_id)
        with suppress(AssertionError):  # A removal can set an alarm, which the next tick clears.
            wait_for(lambda: all(map(LASTING_KEYS.fullmatch, self._keys())), 15)
        cluster.stop()
        with suppress(AssertionError):
            wait_for(lambda: not cluster.survivors(), 10)
        evidence.exited_unasked = cluster.exited_unasked
        evidence.processes = [" ".join(each.cmdline()) for each in cluster.survivors()]
        evidence.keys = self._keys()
        evidence.temporary = [path.name for path in rig.temp.iterdir()]
        for process in cluster.survivors():
            process.kill()
        return evidence

    def _keys(self):
        return [key.decode() for key in self._rig.server.client.scan_iter()]

    def _files_of(self, goal):
        """The work that the goal has to show: on its branch, or in its folder."""
        if goal["workspace"] == str(self._workload.repository):
            with suppress(CalledProcessError):
                branch = f"loopx/{goal['id']}"
                return git(goal["workspace"], "ls-tree", "--name-only", branch).split()
            return []
        own = goal["own_folder"]
        folder = Path(goal["workspace"] or own or self._rig.temp)
        return [path.name for path in folder.rglob("*.done") if path.stat().st_size]
