"""A worker's answer to a hint: look at the goal, then run it, pass it on, or put it to sleep.

A hint proves nothing, so a visit is safe at any time. Each ends in a compare-and-set commit, so a
change that comes in the middle of one is never slept through.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.goals import marks
from loopx.control_plane.goals.cycles import find_cycles
from loopx.control_plane.goals.reconcile import is_for_a_person, reconcile, schedule
from loopx.control_plane.quota.decision import Decision, QuotaPlan
from loopx.control_plane.quota.provider import consult, provider_named
from loopx.control_plane.quota.should_run import asks_provider, decide
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.todos import gates
from loopx.control_plane.turn_driver.claim import StaleEnvelope
from loopx.errors import ContractError
from loopx.model.change import Change
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.turn import Chore
from loopx.model.units import MINUTE, SECOND
from loopx.process import scratch
from loopx.service.lifecycle import recover
from loopx.service.transitions import attempts, require_goal
from loopx.service.worker import placement
from loopx.service.worker.programs import check_programs
from loopx.service.worker.runtime import Runtime
from loopx.service.worker.turn import TurnRun
from loopx.state import alarms, codec
from loopx.state.outside import is_awaited, read_unfinished_links, read_world
from loopx.state.snapshot import Snapshot
from loopx.state.store import Conflict
from loopx.workspaces.location import Location

Shown = dict[str, Any]


def dispatch(runtime: Runtime, goal_id: str, tried: Sequence[str] = ()) -> Shown:
    """`tried` has the sites that could not serve the goal. Returns what Flower shows."""
    for _ in attempts(goal_id):
        if runtime.leaving.is_set():
            break  # The next tick sends the hint again.
        try:
            if shown := _look(runtime, runtime.ledger.read(goal_id), tried):
                return shown
        except (Conflict, StaleEnvelope):
            continue
        except codec.UNREADABLE:
            alarms.take(runtime.store, alarms.turn_alarm(goal_id), MINUTE)
            raise
    return _skipped(goal_id, "worker_leaving")


def _look(runtime: Runtime, snapshot: Snapshot, tried: Sequence[str]) -> Shown | None:
    """None: look again."""
    goal_id, goal, lease = snapshot.goal_id, snapshot.goal, snapshot.lease
    if goal is None:
        runtime.ledger.drop_alarm(goal_id, alarms.turn_alarm(goal_id), None)
        return _skipped(goal_id, "unknown_goal")
    if goal.state.turn is None or lease is None:
        return Dispatch(runtime, snapshot, tried).run()
    if lease.until > snapshot.now or runtime.has(goal.state.turn.key):
        return _skipped(goal_id, "workspace_guard_wait")
    if runtime.is_just_back:
        return _skipped(goal_id, "workspace_guard_wait")  # A later tick sends the hint again.
    recover(runtime.ledger, snapshot)
    scratch.sweep()
    return None


class Dispatch:
    """One look at a goal that no turn holds."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot, tried: Sequence[str]) -> None:
        self._runtime, self._snapshot, self._tried = runtime, snapshot, tried
        self._goal = goal = require_goal(snapshot)
        self._alarm = alarms.turn_alarm(goal.id)
        self._location = placement.find_workspace(runtime.settings, goal)
        if isinstance(self._location, Location):
            goal.state.folder = self._location.guard
        needs_workers = any(work.needs for work in goal.work) or goal.state.health is not None
        world = read_world(runtime.store, [goal], workers=needs_workers)
        self._unchanged = world.unchanged
        around = replace(world.around(goal), workers=(*world.workers, runtime.me))
        self._around = replace(around, cycle=self._cycle()) if around.dependencies else around

    def _cycle(self) -> tuple[str, ...]:
        """Only a goal that another waits for can close a cycle, so a long chain is not walked."""
        goal, store = self._goal, self._runtime.store
        if not goal.state.unanswered and not is_awaited(store, goal.id):
            return ()
        return find_cycles(read_unfinished_links(store, [goal])).get(goal.id, ())

    def run(self) -> Shown:
        decision = decide(self._plan())
        change = Change(self._goal, self._snapshot.now)
        if is_for_a_person(decision):
            gates.ask_for_acceptance(change)
        elif decision.should_run or decision.chore:
            if shown := self._act(decision, change):
                return shown
        elif self._snapshot.rang_at is not None:
            self._goal.state.health = self._goal.state.veto = None  # Something else holds it now.
        reconcile(change)
        parked = schedule(change, self._around)
        self._runtime.ledger.commit(self._snapshot, change, None, extra=self._unchanged)
        return _skipped(self._goal.id, parked.action)

    def _plan(self) -> QuotaPlan:
        """An alarm that has rung is the time to find out whether a mark still holds."""
        goal, snapshot = self._goal, self._snapshot
        if snapshot.rang_at is not None and (goal.state.health or goal.state.veto):
            goal = replace(goal, state=replace(goal.state, health=None, veto=None))
        return QuotaPlan(goal.id, goal, snapshot.now, self._around, snapshot.source_hash)

    def _act(self, decision: Decision, change: Change) -> Shown | None:
        """None: it could not be done, and `change` has a mark that says why."""
        pending = self._goal.state.writeback if decision.chore and not self._tried else None
        if pending and (site := placement.writeback_site(self._runtime, pending)):
            return self._pass_to(site)
        needs = decision.lane.needs if decision.lane else ()
        if (obstacle := self._obstacle(decision, needs)) is not None:
            if site := placement.other_site(self._runtime, needs, self._tried):
                return self._pass_to(site)
            marks.mark_unhealthy(change, obstacle, self._goal.state.health)
            return None
        provider = self._goal.spec.quota.provider
        if provider is not None and asks_provider(decision):
            self._goal.state.health = None
            return self._ask_then_run(provider, decision, change)
        return self._run(decision, self._snapshot, change)

    def _pass_to(self, site: str) -> Shown:
        tried = [*self._tried, self._runtime.me.site]
        alarms.forward(self._runtime.store, self._alarm, site, tried)
        return _skipped(self._goal.id, "passed_to_another_worker")

    def _obstacle(self, decision: Decision, needs: tuple[str, ...]) -> Obstacle | None:
        me, pending = self._runtime.me, self._goal.state.writeback
        if not me.offers(needs):
            fix = "Start a worker that has both"
            return Obstacle(f"no worker that offers {', '.join(needs)} can take this goal", fix)
        if isinstance(self._location, Obstacle):
            return self._location
        if decision.chore is Chore.WRITEBACK and pending and not pending.is_safe:
            problem = f"validated work is only in the files of the worker {pending.turn.worker}"
            return None if pending.turn.site == me.site else Obstacle(problem, "Start it again")
        host = self._goal.spec.host if decision.should_run else None
        return check_programs(self._runtime.settings, self._goal, host)

    def _ask_then_run(self, name: str, decision: Decision, change: Change) -> Shown | None:
        """The provider may be slow, so the claim is on a fresh read, and needs a fresh envelope."""
        runtime = self._runtime
        timeout = runtime.settings.provider_timeout
        if not alarms.take(runtime.store, self._alarm, timeout + SECOND):
            return _skipped(self._goal.id, "not_due")
        payload = _build_quota_should_run_payload(decision)
        veto = consult(provider_named(name, timeout), payload, change.now)
        try:
            fresh = runtime.ledger.read(self._goal.id)
            if fresh.goal is None or (veto and fresh.source_hash != decision.plan.source_hash):
                raise StaleEnvelope  # After a yes, the claim itself refuses a stale envelope.
            fresh.goal.state.folder, fresh.goal.state.health = self._goal.state.folder, None
            self._snapshot, self._goal = fresh, fresh.goal
            change.goal, change.now = fresh.goal, fresh.now
            if veto is None:
                return self._run(decision, fresh, change)
        except (Conflict, StaleEnvelope):
            alarms.ring(runtime.store, self._alarm)
            return _skipped(self._goal.id, "stale_envelope")
        marks.mark_vetoed(change, veto, self._goal.state.veto)
        return None

    def _run(self, decision: Decision, snapshot: Snapshot, change: Change) -> Shown | None:
        assert isinstance(self._location, Location)
        try:
            _give_own_folder(self._goal, self._location)
            return TurnRun(self._runtime, snapshot, self._location).run(decision, self._unchanged)
        except ContractError as error:
            obstacle = Obstacle(str(error), "This is a fault in LoopX. Please report it")
        except NoFolder as error:
            obstacle = Obstacle(str(error), "Check LOOPX_HOME and the free space on that worker")
        marks.mark_unhealthy(change, obstacle, self._goal.state.health)
        return None


class NoFolder(Exception):
    """The worker could not make a folder for a goal that names no workspace."""


def _give_own_folder(goal: Goal, location: Location) -> None:
    """The folder exists before the ledger names it, and from then on its goal stays with it."""
    if goal.spec.workspace is None and not goal.state.own_folder:
        try:
            location.own.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NoFolder(f"the goal's folder could not be made: {error}") from None
        goal.state.own_folder = str(location.own)


def _skipped(goal_id: str, action: str) -> Shown:
    return {"goal": goal_id, "skipped": action}
