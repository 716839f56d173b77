"""The morning's changes to a branch, made in this process: landing a goal, and rejecting a turn."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from loopx.control_plane.goals import rejection
from loopx.control_plane.quota import remedies
from loopx.control_plane.quota.decision import Blocker, Cause, Decision, QuotaPlan
from loopx.control_plane.turn_driver.chores import land_branch
from loopx.control_plane.turn_driver.claim import StaleEnvelope
from loopx.control_plane.turn_driver.settlement import note_landed
from loopx.errors import NotFound, Refused, Unavailable, WorkspaceError
from loopx.model.change import Change
from loopx.model.goal import Archive, Goal, GoalStatus
from loopx.model.host import Obstacle
from loopx.model.text import one_line
from loopx.model.turn import Chore, LoopXTurnResultKind
from loopx.model.units import SECOND
from loopx.service.lifecycle import recover
from loopx.service.transitions import Actor, apply, require_goal
from loopx.service.trial import LocalChecker, OnOutput
from loopx.service.worker import placement
from loopx.service.worker.programs import check_programs
from loopx.service.worker.runtime import Runtime
from loopx.service.worker.turn import take_turn
from loopx.state import records
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot
from loopx.state.store import Batch, Conflict

Document = dict[str, Any]


def land(
    ledger: Ledger,
    goal_id: str,
    actor: Actor,
    squash: bool = False,
    on_output: OnOutput | None = None,
    expected: str | None = None,
) -> Document:
    """Land a complete goal. `expected` is the tip of its branch that the caller has reviewed."""
    goal = require_goal(ledger.read(goal_id))
    if goal.state.status is not GoalStatus.COMPLETE:
        raise Refused.at("goal_id", f"{goal_id} is not complete. See: loopx why {goal_id}")
    checker = LocalChecker(ledger.store.settings, goal, on_output)
    if (branch := checker.workspace.branch) is None:
        raise Refused.at("goal_id", f"{goal_id} does not work in git, so it has no branch to land")
    try:
        if expected is not None and branch.tip() != expected:
            raise Refused.at(
                "if_version", "the branch has moved since it was shown. Look at it again"
            )
        name, landing = branch.base_branch(), land_branch(checker, branch, goal, squash=squash)
    except WorkspaceError as error:
        reason, remedy = one_line(str(error), 600), f"loopx land {goal_id}"
        return _landing(goal_id, None, None, reason, "", remedy)

    def note(change: Change, _: Archive) -> None:
        if landing.commit:
            note_landed(change, landing.commit, landing.reason, by=actor.name)
        else:
            change.goal.branch().unlanded = landing.base
            change.record(
                "land_failed", by=actor.name, summary=landing.reason, detail=landing.detail
            )

    apply(ledger, goal_id, Operation.fresh(), note)
    remedy = "" if landing.commit else remedies.on_goal("retry", goal_id).command
    return _landing(goal_id, name, landing.commit or None, landing.reason, landing.detail, remedy)


def reject_turn(ledger: Ledger, goal_id: str, turn_key: str, note: str, actor: Actor) -> Document:
    """Reopen a turn's todo, and revert its commit through the merge queue."""
    events = [
        e
        for e in records.read_history(ledger.store, goal_id, 0, None)
        if e.get("turn_key") == turn_key
    ]
    todo_id, commit = _rejectable(goal_id, turn_key, events)
    is_repeat = any(event["kind"] == "turn_rejected" for event in events)

    def reject(change: Change, archive: Archive) -> str:
        if is_repeat:
            raise Refused.at("turn", f"turn {turn_key} has been rejected already")
        if change.goal.find_entry(turn_key) and any(turn.chore for turn in change.goal.turns):
            raise Refused.at("turn", f"turn {turn_key} is being merged. Try again in a moment")
        if commit is None and not change.goal.find_entry(turn_key) and events[-1]["kind"] != "turn":
            raise Refused.at("turn", f"the work of turn {turn_key} never reached the branch")
        return rejection.reject_turn(
            change,
            archive,
            turn_key=turn_key,
            todo_id=todo_id,
            commit=commit,
            note=note,
            by=actor.name,
        )

    reopened = apply(
        ledger, goal_id, actor.operation("reject_turn", turn_key, note), reject, archive=True
    )
    waits = _merge_here(ledger, goal_id, turn_key) if commit else ""
    later = (
        e
        for e in reversed(records.read_history(ledger.store, goal_id, 0, 200))
        if e.get("turn_key") == turn_key
    )
    last: Document = next(later, {})
    reasons = {
        "reverted": "its commit is reverted",
        "sent_back": f"{last.get('summary')}. The next turn undoes it",
        "turn_rejected": waits or "it had no commit on the branch to revert",
    }
    return {
        "turn_key": turn_key,
        "todo_id": reopened or todo_id,
        "reverted": last.get("kind") == "reverted",
        "commit": last.get("commit"),
        "reason": reasons.get(last.get("kind", ""), waits),
    }


def _rejectable(
    goal_id: str, turn_key: str, events: list[Document]
) -> tuple[str | None, str | None]:
    """Find the turn's todo, and its commit if that is on the branch."""
    receipt = next((event for event in events if event["kind"] == "turn"), None)
    if receipt is None:
        raise NotFound.at(
            "turn", f'{goal_id} has no turn "{one_line(turn_key)}". See: loopx history {goal_id}'
        )
    is_work = receipt["action"] not in ("inbox_reply", "review")
    kind = LoopXTurnResultKind(receipt["result_kind"])
    if not is_work or not (kind.is_validated or kind is LoopXTurnResultKind.WRITEBACK_FAILED):
        raise Refused.at(
            "turn", f"turn {turn_key} did no work that counted, so there is nothing to reject"
        )
    merged = [event["commit"] for event in events if event["kind"] in ("merged", "writeback")]
    is_published = receipt.get("published", kind.is_validated)
    return receipt["todo_id"], merged[-1] if merged else receipt["commit"] if is_published else None


def _merge_here(ledger: Ledger, goal_id: str, turn_key: str) -> str:
    """Work the merge queue until the revert is through. Returns why it must wait, if it must."""
    runtime = Runtime(ledger, f"{socket.gethostname()}-{os.getpid()}", slots=1)
    while True:
        snapshot = ledger.read(goal_id)
        goal = require_goal(snapshot)
        if all(request.turn_key != turn_key for request in goal.state.requests):
            return ""
        with suppress(Conflict, StaleEnvelope):
            if waits := _take_chore(runtime, snapshot, goal):
                return f"the revert is queued: {waits}"


def _take_chore(runtime: Runtime, snapshot: Snapshot, goal: Goal) -> str:
    if ahead := next((turn for turn in goal.turns if turn.chore or not turn.beside), None):
        if recover(runtime.ledger, snapshot, ahead):
            return ""
        if ahead.chore is None:
            return f"it is made as soon as turn {ahead.key} ends"
        time.sleep(0.05)
        return ""
    location = placement.find_workspace(runtime.settings, goal)
    obstacle = (
        location if isinstance(location, Obstacle) else check_programs(runtime.settings, goal, None)
    )
    if obstacle is not None or isinstance(location, Obstacle):
        return f"a worker will make it, as here {obstacle and obstacle.problem}"
    # A person asked for it, so it goes ahead even in a goal that is paused.
    chore = Blocker(Cause.MERGE, "", remedies.START_A_WORKER, chore=Chore.MERGE)
    decision = Decision(
        QuotaPlan(goal.id, goal, snapshot.now, None, snapshot.source_hash), (chore,)
    )
    with _renewing(runtime):
        take_turn(runtime, snapshot, decision, location, Batch())
    mark = require_goal(runtime.ledger.read(goal.id)).state.health
    return mark.obstacle.problem if mark else ""


@contextmanager
def _renewing(runtime: Runtime) -> Iterator[None]:
    """Keep this process's lease alive, without joining the fleet as a worker."""
    runtime.leaving.set()
    done = threading.Event()

    def renew() -> None:
        while not done.wait(runtime.settings.lease_ttl / 6 / SECOND):
            with suppress(Unavailable):
                runtime.pulse()

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _landing(
    goal_id: str, base: str | None, commit: str | None, reason: str, detail: str, remedy: str
) -> Document:
    return {
        "goal_id": goal_id,
        "landed": commit is not None,
        "base": base,
        "commit": commit,
        "reason": reason,
        "detail": detail,
        "remedy": remedy,
    }
