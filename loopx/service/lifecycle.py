"""Creating a goal, recovering it from a lost worker, and removing it."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from loopx.control_plane.goals import ending, submission
from loopx.control_plane.goals.reconcile import reconcile, schedule
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.turn_driver.settlement import settle_lost
from loopx.errors import Refused, WorkspaceError
from loopx.model.change import Change
from loopx.model.goal import Archive, Goal
from loopx.model.spec import GoalSpec, Submission, Template
from loopx.model.turn import Turn
from loopx.model.units import SECOND
from loopx.service.transitions import Actor, apply, attempts, require_goal, try_commit
from loopx.settings import Settings, load_settings
from loopx.state.codec import Damaged
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot, lease_field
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
            is_new_place = snapshot.goal is None or snapshot.goal.spec.place != submitted.spec.place
            submission.submit(change, snapshot.archive or Archive(), submitted, actor.name)
            try:
                if change.events:
                    _pin_base(ledger.store.settings, change.goal, is_new_place)
            except Refused:
                if attempt == 0:
                    continue  # The goal may be there already, with its base.
                raise
        if not change.events or try_commit(ledger, snapshot, change, operation):
            return


def pinned(template: Template) -> Template:
    """Write into a template what a goal notes when it is submitted: its base and `accept_in`."""
    goal = submission.new_goal(template, 0)
    _pin_base(load_settings(), goal, is_new_place=True)
    if (branch := goal.state.branch) is None:
        return template
    spec, accept_in = template.spec, template.spec.accept_in or "checkout"
    return replace(
        template, spec=replace(spec, base=spec.base or branch.base or None, accept_in=accept_in)
    )


def field_that_needs_git(spec: GoalSpec) -> str | None:
    used = {
        "sync": spec.sync,
        "land": spec.land != "branch",
        "parallel": spec.parallel > 1,
        "review": spec.review is not None,
        "accept_in": spec.accept_in == "checkout",
    }
    return next((field for field, is_used in used.items() if is_used), None)


def recover(ledger: Ledger, snapshot: Snapshot, turn: Turn) -> bool:
    """Settle a turn if its lease has run out. Raises Conflict if it is renewed meanwhile."""
    lease = ledger.lease(snapshot.goal_id, turn) if turn.beside else snapshot.lease
    if lease is None:
        raise Conflict  # It has just settled.
    if lease.until > snapshot.now:
        return False
    change = Change(require_goal(snapshot), snapshot.now)
    limits = stall_limits(ledger.store.settings)
    settle_lost(change, turn, lease.usage, lease.started, lease.seen_at, limits)
    reconcile(change)
    schedule(change)
    key, field = ledger.keys.goal(snapshot.goal_id), lease_field("lease_until", turn)
    ledger.commit(snapshot, change, None, extra=Batch().expect(key, field, lease.until))
    return True


def remove(ledger: Ledger, goal_id: str, actor: Actor) -> None:
    """Stop the goal's turns, and then delete it. Its branch and files stay."""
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
            if not goal.turns:
                monitors = [monitor.id for monitor in goal.monitors]
                return ledger.remove(goal_id, snapshot.revision, monitors, operation)
            if not goal.state.status.has_ended:
                _cancel(ledger, goal_id, actor)
            elif not recover(ledger, snapshot, goal.turns[0]):
                time.sleep(0.05)
    raise Refused.at("goal_id", f"{goal_id} is cancelled, but its turn has yet to stop. Try again")


def stall_limits(settings: Settings) -> StallLimits:
    return StallLimits(settings.stall_misses, settings.stall_turns)


def _pin_base(settings: Settings, goal: Goal, is_new_place: bool) -> None:
    """Note that the goal is in git, and which branch is checked out there now."""
    spec = goal.spec
    follows_base = spec.sync or spec.land != "branch"
    if spec.workspace is None or spec.isolation == "none" or not (is_new_place or follows_base):
        return
    from loopx.workspaces.location import checked_out_branch, locate

    try:
        location = locate(goal.id, spec, Path(os.devnull))
    except WorkspaceError:
        location = None  # Only a worker may be able to see it.
    if location is not None and not location.branch:
        if field := field_that_needs_git(spec):
            fix = "Run `git init` and commit there, or remove this field"
            raise Refused.at(
                field, f"needs a git repository, and {spec.workspace} is not in one. {fix}"
            )
        return
    branch = goal.branch()
    branch.accepts_in_checkout |= is_new_place
    if location is None or not location.checkout:
        return
    if not spec.base:
        branch.base = branch.base or checked_out_branch(Path(location.checkout))
    if follows_base and not (branch.base and not spec.base):
        from loopx.service.worker.placement import branch_at

        try:
            branch_at(settings, location, goal).base_branch()
        except WorkspaceError as error:
            raise Refused.at("base", str(error)) from None


def _cancel(ledger: Ledger, goal_id: str, actor: Actor) -> None:
    with suppress(Refused):  # It completed first.
        apply(
            ledger, goal_id, Operation.fresh(), lambda change, _: ending.cancel(change, actor.name)
        )
