"""Runs the workload under faults, heals the fleet, lets it finish, and gathers the evidence."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loopx.errors import Unavailable
from tests.support.gitea import GiteaServer
from tests.support.waiting import wait_for
from tests.system.chaos import workload
from tests.system.chaos.cluster import Cluster
from tests.system.chaos.evidence import Delivery, Evidence, Injection
from tests.system.chaos.faults import KINDS, deck
from tests.system.chaos.forge import Forge
from tests.system.chaos.judge import LASTING_KEYS
from tests.system.chaos.model import BillingModel
from tests.system.chaos.people import People
from tests.system.chaos.stores import LoneRedis, ReplicatedRedis
from tests.system.faults.proxy import ForgeProxy
from tests.system.faults.rig import Rig

MEAN_GAP = 0.8
STUCK_AFTER = 90
"""Seconds in which a healed fleet with work left starts nothing."""


@dataclass(frozen=True)
class Options:
    seed: int
    seconds: float
    faults: int | None
    goals: int
    kinds: tuple[str, ...]
    issues: int
    workers: int
    only: tuple[str, ...]
    failover: bool
    without: str | None


def run(options, folder, say):
    with (
        (ReplicatedRedis if options.failover else LoneRedis)(folder) as redis,
        GiteaServer() as gitea,
        ForgeProxy(gitea) as proxy,
        BillingModel() as model,
    ):
        forge = Forge(gitea, proxy, folder)
        keys = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "for-the-scripted-model"}
        with Rig(folder, redis, LOOPX_SHUTDOWN_GRACE="1s", **forge.env, **keys) as rig:
            cluster = Cluster(rig, redis, forge, model, options.workers, options.without)
            return Driver(options, cluster, say).run()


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
    def __init__(self, options, cluster, say):
        self._options, self._cluster, self._rig, self._say = options, cluster, cluster.rig, say
        # A longer run gets longer goals, so that its faults meet workers that are just as busy.
        most_todos = max(3, (options.faults or options.seconds) // 12 - 2)
        rng, forge = random.Random(options.seed), cluster.forge
        self._workload = workload.Workload(
            self._rig, forge, rng, options.goals, most_todos, options.kinds
        )
        self._injections, self._underway = [], []
        self._began = time.monotonic()

    def run(self):
        client, cluster, options = self._rig.client, self._cluster, self._options
        for name, limits in self._workload.pools.items():
            client.set_pool(name, **limits)
        for worker in cluster.workers.values():
            worker.wait_for_log(" ready.")
        self._began = time.monotonic()
        people = People(client, self._workload, cluster.forge, options, self._progress)
        with ThreadPoolExecutor(3) as executor:
            jobs = list(map(executor.submit, (people.operate, people.commit, people.maintain)))
            try:
                self._inject_faults()
                self._say("The faults have healed. The fleet is finishing its goals.")
                self._wait_until_quiet(jobs)
            finally:
                people.have_left = True
        for job in jobs:
            job.result()
        return self._gather()

    def _progress(self):
        if self._options.faults:
            return len(self._injections) / self._options.faults
        return (time.monotonic() - self._began) / self._options.seconds

    def _inject_faults(self):
        """The seed fixes the faults' order and lengths. Their timing is also up to the machine."""
        rng = random.Random(f"{self._options.seed}/faults")
        names = [n for n in self._options.only if KINDS[n].failover != (not self._options.failover)]
        for name in deck(rng, names):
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

    def _wait_until_quiet(self, jobs):
        """It gives up on a fleet that is stuck, and leaves the judge to say what is left."""
        journal, size, grew_at = self._rig.stage.folder / "journal", 0, time.monotonic()
        while time.monotonic() - grew_at < STUCK_AFTER:
            if any(job.done() and job.exception() for job in jobs):
                return
            with suppress(Unavailable):
                standings = self._rig.client.overview()["standings"]
                resting = standings["complete"] + standings["throttled"]
                is_quiet = resting == sum(standings.values()) and time.monotonic() - grew_at > 3
                if is_quiet and resting >= len(self._called_for()):
                    return
            if size != (size := journal.stat().st_size):
                grew_at = time.monotonic()
            time.sleep(0.5)

    def _called_for(self):
        """The goals that were submitted, one for each issue, and the scheduled runs that began."""
        began = {entry.goal for entry in self._rig.stage.entries()}
        runs = [each for each in began if each.startswith(f"{workload.SCHEDULE}-")]
        templates = self._workload.templates
        return self._workload.goals + [
            templates[goal_id.partition("-")[0]] | {"id": goal_id}
            for goal_id in (*runs, *self._cluster.forge.goal_ids)
        ]

    def _gather(self):
        rig, cluster, client = self._rig, self._cluster, self._rig.client
        goals = {goal["id"]: goal for goal in client.status()["goals"]}
        projects = (*self._workload.projects, cluster.forge.project)
        proxies = filter(None, (cluster.redis.proxy, cluster.forge.proxy))
        evidence = Evidence(
            submitted=self._called_for(),
            pool_limits=self._workload.pools,
            injections=self._injections,
            journal=rig.stage.entries(),
            goals=goals,
            receipts={goal_id: rig.receipts(goal_id) for goal_id in goals},
            reasons={goal_id: client.should_run(goal_id)["reason"] for goal_id in goals},
            deliveries={goal_id: self._delivery(goal) for goal_id, goal in goals.items()},
            pools={pool["name"]: pool for pool in client.pools()},
            histories=[project.history() for project in projects],
            bills=cluster.model.dollars,
            pulls=cluster.forge.pulls(),
            comments=cluster.forge.comments(),
            lost_replies=sum(len(proxy.lost) for proxy in proxies),
        )
        (rig.folder / "ledger.jsonl").write_text("".join(f"{line}\n" for line in client.export()))
        self._clear_away(goals)
        evidence.exited_unasked = cluster.exited_unasked
        evidence.processes = [" ".join(each.cmdline()) for each in cluster.survivors()]
        evidence.keys = self._keys()
        evidence.temporary = [path.name for path in rig.temp.iterdir()]
        for process in cluster.survivors():
            process.kill()
        return evidence

    def _clear_away(self, goal_ids):
        """Remove every goal and trigger, and stop the fleet. Whatever stays has leaked."""
        client, cluster = self._rig.client, self._cluster
        for trigger in client.triggers():
            client.remove_trigger(trigger["id"])
        for goal_id in goal_ids:
            client.remove(goal_id)
        with suppress(AssertionError):  # A removal can set an alarm, which the next tick clears.
            wait_for(lambda: all(map(LASTING_KEYS.fullmatch, self._keys())), 15)
        cluster.stop()
        with suppress(AssertionError):
            wait_for(lambda: not cluster.survivors(), 10)

    def _keys(self):
        """Those that do not expire."""
        client = self._cluster.redis.client
        return [key.decode() for key in client.scan_iter() if client.ttl(key) == -1]

    def _delivery(self, goal):
        projects, goal_id = self._workload.project_of, goal["id"]
        if project := projects.get(goal_id) or projects.get(goal_id.partition("-")[0]):
            todos = sum(bool(workload.LISTED.fullmatch(todo["id"])) for todo in goal["todos"])
            return project.delivery(goal_id, todos, self._rig.folder / f"clone-of-{goal_id}")
        return Delivery.of(Path(goal["workspace"] or goal["own_folder"] or self._rig.temp), True)
