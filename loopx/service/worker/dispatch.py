"""A worker's answer to a hint: look at the goal, then run it, pass it on, or put it to sleep.

A hint proves nothing, so a look is safe at any time. Each ends in a compare-and-set commit, so a
change that comes in the middle of one is never slept through.
"""

import logging
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from loopx.control_plane.goals import marks
from loopx.control_plane.goals.cycles import find_cycles
from loopx.control_plane.goals.reconcile import is_for_a_person, reconcile, schedule
from loopx.control_plane.quota.decision import Decision, QuotaPlan
from loopx.control_plane.quota.provider import consult
from loopx.control_plane.quota.should_run import asks_provider, decide
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.control_plane.todos import gates
from loopx.control_plane.turn_driver.claim import StaleEnvelope
from loopx.control_plane.turn_driver.driver import LoopXTurnRoute as Route
from loopx.errors import NewerFormat
from loopx.integrations.providers import provider_named
from loopx.model.change import Change
from loopx.model.host import Obstacle
from loopx.model.turn import Chore, Entry
from loopx.model.units import MINUTE, SECOND
from loopx.process import scratch
from loopx.service.lifecycle import field_that_needs_git, recover
from loopx.service.transitions import attempts, require_goal
from loopx.service.worker import placement
from loopx.service.worker.programs import check_programs
from loopx.service.worker.runtime import Runtime
from loopx.service.worker.turn import take_turn
from loopx.state import alarms, codec
from loopx.state.outside import is_awaited, read_unfinished_links, read_world
from loopx.state.sites import share_files
from loopx.state.snapshot import Snapshot
from loopx.state.store import Conflict
from loopx.workspaces.location import Location

Shown = dict[str, Any]

logger = logging.getLogger(__name__)


def dispatch(runtime: Runtime, goal_id: str, tried: Sequence[str] = (), lease: str = "") -> Shown:
    """Answer one hint. Returns what Flower shows.

    `tried` has the sites that could not serve the goal. `lease` is the key of a turn that runs
    beside others, if the hint is about the end of its lease.
    """
    alarm = "/".join(filter(None, (alarms.turn_alarm(goal_id), lease)))
    for _ in attempts(goal_id):
        if runtime.leaving.is_set():
            break  # The next tick sends the hint again.
        try:
            snapshot = runtime.ledger.read(goal_id)
            codec.refuse_newer(f"the goal {goal_id}", snapshot.schema)
            if shown := _look(runtime, snapshot, alarm, tried, lease):
                return shown
        except (Conflict, StaleEnvelope):
            continue
        except NewerFormat as error:
            return _pass_to_newer_worker(runtime, goal_id, alarm, tried, error)
        except codec.Damaged:
            alarms.take(runtime.store, alarm, MINUTE)
            raise
    return _skipped(goal_id, "worker_leaving")


def _look(
    runtime: Runtime, snapshot: Snapshot, alarm: str, tried: Sequence[str], lease_key: str
) -> Shown | None:
    """None: look again."""
    goal_id, goal = snapshot.goal_id, snapshot.goal
    turn = None if goal is None else goal.find_turn(lease_key) if lease_key else goal.state.turn
    if goal is None or (lease_key and turn is None):
        runtime.ledger.drop_alarm(goal_id, alarm, snapshot.revision)
        return _skipped(goal_id, "not_due" if goal else "unknown_goal")
    if not runtime.may_claim:
        return _skipped(goal_id, "redis_failing_over")  # A later tick sends the hint again.
    if turn is None:
        return Dispatch(runtime, snapshot, tried).run()
    if runtime.has(turn.key) or runtime.is_just_back or not recover(runtime.ledger, snapshot, turn):
        return _skipped(goal_id, "workspace_guard_wait")
    scratch.sweep()
    return _skipped(goal_id, "recovered") if lease_key else None


def _pass_to_newer_worker(
    runtime: Runtime, goal_id: str, alarm: str, tried: Sequence[str], error: NewerFormat
) -> Shown:
    if site := placement.other_site(runtime, (), tried, codec.SCHEMA + 1):
        alarms.forward(runtime.store, alarm, site, [*tried, runtime.me.site])
        return _skipped(goal_id, "passed_to_another_worker")
    logger.warning("%s.", error)
    alarms.take(runtime.store, alarm, MINUTE)
    return _skipped(goal_id, "newer_format")


class Dispatch:
    """One look at a goal that may have room for a turn."""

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

    def run(self) -> Shown:
        decision = decide(self._plan(self._snapshot))
        change = Change(self._goal, self._snapshot.now)
        shown = None
        match decision.route:
            case Route.READY_FOR_HOST | Route.REPAIR_REQUIRED | Route.REPLAN_REQUIRED:
                shown = self._take(decision, change)
            case Route.WAIT if is_for_a_person(decision):
                gates.ask_for_acceptance(change)
            case Route.WAIT if decision.chore:
                shown = self._take(decision, change)
            case _ if self._snapshot.rang_at is not None:  # WAIT, USER_ACTION_REQUIRED or BLOCKED
                self._goal.state.health = self._goal.state.veto = None  # Another blocker decides.
        return shown or self._park(change)

    def _park(self, change: Change) -> Shown:
        """Put the goal to sleep until what blocks it may have changed."""
        reconcile(change)
        parked = schedule(change, self._around)
        self._runtime.ledger.commit(self._snapshot, change, None, extra=self._unchanged)
        return _skipped(self._goal.id, parked.action)

    def _cycle(self) -> tuple[str, ...]:
        """Find a cycle in `after`. Only a goal that another waits for can close one."""
        goal, store = self._goal, self._runtime.store
        if not goal.state.unanswered and not is_awaited(store, goal.id):
            return ()
        return find_cycles(read_unfinished_links(store, [goal])).get(goal.id, ())

    def _plan(self, snapshot: Snapshot) -> QuotaPlan:
        """Gather the facts. An alarm that has rung is the time to try a marked goal again."""
        goal = self._goal
        if snapshot.rang_at is not None and (goal.state.health or goal.state.veto):
            goal = replace(goal, state=replace(goal.state, health=None, veto=None))
        return QuotaPlan(goal.id, goal, snapshot.now, self._around, snapshot.source_hash)

    def _take(self, decision: Decision, change: Change) -> Shown | None:
        """Run the turn or chore, or pass it on. None: `change` has a mark that says why not."""
        runtime, goal = self._runtime, self._goal
        entry = next(iter(goal.state.queue), None) if decision.chore is Chore.MERGE else None
        if entry and not self._tried and (site := placement.site_with_the_work(runtime, entry)):
            return self._pass_to(site)
        needs = decision.lane.needs if decision.lane else ()
        if (obstacle := self._obstacle(decision, needs, entry)) is not None:
            if site := placement.other_site(runtime, needs, self._tried, self._snapshot.schema):
                return self._pass_to(site)
            marks.mark_unhealthy(change, obstacle, goal.state.health)
            return None
        if goal.spec.quota.provider is not None and asks_provider(decision):
            goal.state.health = None
            return self._ask_then_run(goal.spec.quota.provider, decision, change)
        return self._run(decision, change)

    def _pass_to(self, site: str) -> Shown:
        tried = [*self._tried, self._runtime.me.site]
        alarms.forward(self._runtime.store, self._alarm, site, tried)
        return _skipped(self._goal.id, "passed_to_another_worker")

    def _obstacle(
        self, decision: Decision, needs: tuple[str, ...], entry: Entry | None
    ) -> Obstacle | None:
        me, goal, lane = self._runtime.me, self._goal, decision.lane
        if not me.offers(needs):
            fix = "Start a worker that has both"
            return Obstacle(f"no worker that offers {', '.join(needs)} can take this goal", fix)
        if isinstance(self._location, Obstacle):
            return self._location
        if not self._location.branch and (field := field_that_needs_git(goal.spec)):
            return Obstacle(
                f"`{field}` needs a git repository", "Make the workspace one, or remove it"
            )
        if entry and not entry.is_safe and not share_files(entry.turn.site, me.site):
            problem = f"validated work is only in the files of the worker {entry.turn.worker}"
            return Obstacle(problem, "Start it again")
        return check_programs(
            self._runtime.settings, goal, goal.host_of(lane.reviews) if lane else None
        )

    def _ask_then_run(self, name: str, decision: Decision, change: Change) -> Shown | None:
        """Ask the provider. It may be slow, so the claim is on a fresh read of the goal."""
        runtime, asked = self._runtime, self._goal
        timeout = runtime.settings.provider_timeout
        if not alarms.take(runtime.store, self._alarm, timeout + SECOND):
            return _skipped(asked.id, "not_due")
        payload = _build_quota_should_run_payload(decision)
        veto = consult(provider_named(name, timeout), payload, change.now)
        try:
            fresh = runtime.ledger.read(asked.id)
            if fresh.goal is None or (veto and fresh.goal.spec != asked.spec):
                raise StaleEnvelope  # After a yes, the claim itself refuses a stale envelope.
            if veto and not asked.turns and fresh.source_hash != decision.plan.source_hash:
                raise StaleEnvelope
            fresh.goal.state.folder, fresh.goal.state.health = asked.state.folder, None
            self._snapshot, self._goal = fresh, fresh.goal
            change.goal, change.now = fresh.goal, fresh.now
            if veto is None:
                return self._run(self._renewed(decision) if asked.turns else decision, change)
        except (Conflict, StaleEnvelope):
            alarms.ring(runtime.store, self._alarm)
            return _skipped(asked.id, "stale_envelope")
        marks.mark_vetoed(change, veto, self._goal.state.veto)
        return None

    def _renewed(self, granted: Decision) -> Decision:
        """Decide again, so that a sibling's commit does not void the provider's yes."""
        self._goal.state.veto = None
        again = decide(self._plan(self._snapshot))
        was, now = granted.lane, again.lane
        return (
            again
            if was and now and (was.action, was.todo_id) == (now.action, now.todo_id)
            else granted
        )

    def _run(self, decision: Decision, change: Change) -> Shown | None:
        goal, location = self._goal, self._location
        assert isinstance(location, Location)
        if goal.spec.workspace is None and not goal.state.own_folder:
            try:  # The folder exists before the ledger names it, and its goal then stays with it.
                location.own.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                fix = "Check LOOPX_HOME and the free space on that worker"
                obstacle = Obstacle(f"the goal's folder could not be made: {error}", fix)
                marks.mark_unhealthy(change, obstacle, goal.state.health)
                return None
            goal.state.own_folder = str(location.own)
        return take_turn(self._runtime, self._snapshot, decision, location, self._unchanged)


def _skipped(goal_id: str, action: str) -> Shown:
    return {"goal": goal_id, "skipped": action}
