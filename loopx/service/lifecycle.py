"""Creating a goal, recovering it from a lost worker, and removing it."""

import time
from contextlib import suppress

from loopx.control_plane.goals import ending, submission
from loopx.control_plane.goals.reconcile import reconcile, schedule
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.turn_driver.settlement import settle_lost
from loopx.errors import Refused
from loopx.model.change import Change
from loopx.model.goal import Archive
from loopx.model.spec import Submission
from loopx.model.units import SECOND
from loopx.service.transitions import Actor, apply, attempts, require_goal, try_commit
from loopx.settings import Settings
from loopx.state.codec import Damaged
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot
from loopx.state.store import Batch, Conflict


def submit(ledger: Ledger, submitted: Submission, actor: Actor) -> None:
    operation = actor.operation("submit", submitted)
    # Most submissions are new goals, and the commit itself finds out if this one is not.
    snapshot = Snapshot(submitted.id, ledger.store.recent_now())
    for attempt in attempts(submitted.id):
        if attempt:
            snapshot = ledger.read(submitted.id, archive=True, operation=operation)
        change = Change(snapshot.goal or submission.new_goal(submitted, snapshot.now), snapshot.now)
        if not snapshot.repeated:
            submission.submit(change, snapshot.archive or Archive(), submitted, actor.name)
        if not change.events or try_commit(ledger, snapshot, change, operation):
            return


def recover(ledger: Ledger, snapshot: Snapshot) -> None:
    """Settle the turn of a lease that has run out. Raises Conflict if it was renewed after all."""
    lease = snapshot.lease
    assert lease is not None
    change = Change(require_goal(snapshot), snapshot.now)
    limits = stall_limits(ledger.store.settings)
    settle_lost(change, lease.usage, lease.started, lease.seen_at, limits)
    reconcile(change)
    schedule(change)
    unrenewed = Batch().expect(ledger.keys.goal(snapshot.goal_id), "lease_until", lease.until)
    ledger.commit(snapshot, change, None, extra=unrenewed)


def remove(ledger: Ledger, goal_id: str, actor: Actor) -> None:
    """Stop its turn first, so that what the turn holds is given back. Its branch and files stay."""
    give_up_at = time.monotonic() + 2 * ledger.store.settings.lease_ttl / SECOND + 5
    goal, operation = None, actor.operation("remove", goal_id) if actor.request_id else None
    if operation is not None and ledger.has_removed(operation):
        return None  # A goal of this id is a newer one.
    while time.monotonic() < give_up_at:
        try:
            snapshot = ledger.read(goal_id)
        except Damaged:
            return ledger.remove(goal_id, None, (), operation)
        if goal is not None and snapshot.goal is None:
            return None  # The removal applied, and its reply was lost.
        goal = require_goal(snapshot)
        with suppress(Conflict):
            if snapshot.lease is None:
                monitors = [monitor.id for monitor in goal.monitors]
                return ledger.remove(goal_id, snapshot.revision, monitors, operation)
            if not goal.state.status.has_ended:
                _cancel(ledger, goal_id, actor)
            elif snapshot.lease.until <= snapshot.now:
                recover(ledger, snapshot)
            else:
                time.sleep(0.05)
    raise Refused.at("goal_id", f"{goal_id} is cancelled, but its turn has yet to stop. Try again")


def stall_limits(settings: Settings) -> StallLimits:
    return StallLimits(settings.stall_misses, settings.stall_turns)


def _cancel(ledger: Ledger, goal_id: str, actor: Actor) -> None:
    with suppress(Refused):  # It completed first.
        apply(
            ledger, goal_id, Operation.fresh(), lambda change, _: ending.cancel(change, actor.name)
        )
