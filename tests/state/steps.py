"""A worker's commits, one at a time and with no host in between."""

import os

from loopx.control_plane.goals.reconcile import mark_running, reconcile, schedule
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.turn_driver.claim import Claimant, claim
from loopx.control_plane.turn_driver.settlement import settle
from loopx.model.change import Change
from loopx.service.explain import plans
from loopx.state.commit import Operation

NEVER_STALLS = StallLimits(misses=10**6, turns=10**6)


def prepare_claim(ledger, goal_id):
    """Decides now, and returns a function that commits later. None if no turn may start."""
    snapshot = ledger.read(goal_id)
    decision = decide(plans(ledger, [snapshot])[0])
    if not decision.should_run:
        return None
    change = Change(snapshot.goal, snapshot.now)
    claim(change, decision, snapshot.source_hash, Claimant("test", "site", os.urandom(4).hex()))
    mark_running(change)
    operation = Operation.fresh()

    def commit():
        ledger.commit(snapshot, change, operation, started=True)
        return change.goal.state.turn

    return commit


def prepare_settle(ledger, goal_id, turn, outcome):
    snapshot = ledger.read(goal_id)
    change = Change(snapshot.goal, snapshot.now)
    settle(change, turn, outcome, NEVER_STALLS)
    reconcile(change)
    schedule(change)
    operation = Operation.fresh()
    return lambda: ledger.commit(snapshot, change, operation)


def keys_of(store):
    return sorted(key.decode() for key in store.redis.keys(f"{store.keys.prefix}*"))
