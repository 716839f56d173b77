"""Gates: raising one, and a person's answer."""

from msgspec.structs import replace

from loopx.control_plane.goals import ending
from loopx.control_plane.todos import board
from loopx.errors import BadInput, NotFound, Refused
from loopx.model.change import Change, NoticeKind
from loopx.model.goal import (
    FROM_LOOPX,
    OBJECTIVE,
    Archive,
    Closure,
    Gate,
    GateCause,
    GoalStatus,
    Phase,
    Remark,
    TodoStatus,
)
from loopx.model.spec import ACCEPT_GATE, MADE_BY_LOOPX, TodoKind, TodoSpec
from loopx.model.text import head, one_line
from loopx.model.units import format_time

ANSWERS_KEPT = 10


def raise_gate(change: Change, cause: GateCause, text: str, blocks: str | None = None) -> Gate:
    gate_id = f"{cause}{MADE_BY_LOOPX}{change.next_serial()}"
    if cause is GateCause.ACCEPTANCE:
        gate_id = ACCEPT_GATE
        if change.goal.state.asked_to_accept:
            board.reopen(change, gate_id, TodoStatus.DONE)
        change.goal.state.asked_to_accept = True
    gate = Gate(gate_id, cause, one_line(text, 200), blocks=blocks)
    change.goal.gates.append(gate)
    board.define(change, TodoSpec(gate.id, text, TodoKind.GATE), FROM_LOOPX)
    if (work := change.goal.find_work(blocks)) is not None:
        work.waits_for += (gate.id,)
    return gate


def ask_for_acceptance(change: Change) -> None:
    objective = head(change.goal.spec.objective, 2000)
    raise_gate(change, GateCause.ACCEPTANCE, f"Is this objective met? {objective}")


def announce_open_gates(change: Change) -> None:
    for gate in change.goal.open_gates:
        if gate.opened_at is None:
            gate.opened_at = change.now
            change.record("gate_opened", gate_id=gate.id, cause=gate.cause, summary=gate.headline)
            command = f"loopx gate approve {change.goal.id} {gate.id}"
            change.notify(NoticeKind.GATE, gate.headline, command, gate.id)


def approve(change: Change, archive: Archive, gate_id: str, by: str, note: str) -> None:
    gate = _take_answer(change, archive, gate_id, "approved", by, note)
    board.close(change, gate.id, TodoStatus.DONE, by, note)
    if gate.cause is GateCause.ACCEPTANCE:
        ending.accept(change, f"Accepted by {by}" + (f": {note}" if note else ""))
    elif gate.cause is GateCause.PLATEAU and (metric := change.goal.state.metric):
        metric.misses = 0
    for entry in change.goal.state.queue:
        if entry.turn.subject == gate.blocks:
            entry.failures = entry.failed_reviews = entry.retry_at = 0
            entry.approved |= gate.cause is GateCause.REVIEW


def reject(change: Change, archive: Archive, gate_id: str, by: str, note: str) -> None:
    """Drop the work that the gate blocks, and pause. For acceptance, the note is the new work."""
    if gate_id == ACCEPT_GATE and change.goal.find_gate(gate_id) and not note.strip():
        raise BadInput.at("note", "say what is missing: the note becomes the next todo")
    gate = _take_answer(change, archive, gate_id, "rejected", by, note)
    if gate.cause is GateCause.ACCEPTANCE:
        board.close(change, gate.id, TodoStatus.DROPPED, by, note)
        board.add_work(change, TodoSpec(f"rework{MADE_BY_LOOPX}{change.next_serial()}", note), by)
        return
    dropped = board.drop_with_followers(change, gate.id, by, f"the gate {gate.id} was rejected")
    change.archive.closures[gate.id] = Closure(TodoStatus.DROPPED, change.now, by, note)
    # A gate that one todo's turn raised is that todo's own, and cannot be asked again.
    for todo_id in dropped if gate.blocks is None else ():
        change.archive.closures[todo_id] = replace(change.archive.closures[todo_id], rejected=True)
    state = change.goal.state
    if gate.blocks is not None:  # It may be the objective, or a todo that is marked done.
        board.abandon_work(change, gate.blocks)
        state.drafts.pop(gate.blocks, None)
    state.status = GoalStatus.PAUSED
    state.pause_reason = f"{by} rejected the gate {gate.id}" + (
        f": {one_line(note)}" if note else ""
    )
    change.record("paused", by=by, summary=f"{gate.id} was rejected", dropped=dropped[1:50])


def try_accept_again(change: Change, by: str) -> None:
    goal = change.goal
    if goal.state.phase in (Phase.CLOSE_GAP, Phase.LAND):
        goal.state.phase = Phase.ACCEPT
        for gate in [g for g in goal.gates if g.cause is GateCause.STALL and g.blocks == OBJECTIVE]:
            board.close(change, gate.id, TodoStatus.DROPPED, by, "accept is tried again")


def _take_answer(
    change: Change, archive: Archive, gate_id: str, answer: str, by: str, note: str
) -> Gate:
    goal = change.goal
    gate = _open_gate(change, archive, gate_id)
    change.record_intervention("gate", by, gate_id=gate_id, answer=answer, summary=note)
    if note or gate.blocks is not None:
        remark = Remark(gate.headline, f"{answer}: {note}" if note else answer, by)
        goal.journal.answers = [*goal.journal.answers, remark][-ANSWERS_KEPT:]
    if gate.blocks is not None:
        goal.state.ladders.pop(gate.blocks, None)
        goal.state.backoff = None
    elif gate.cause is GateCause.ACCEPTANCE:
        goal.state.ladders.pop(OBJECTIVE, None)
    return gate


def _open_gate(change: Change, archive: Archive, gate_id: str) -> Gate:
    goal = change.goal
    gate = goal.find_gate(gate_id)
    known = archive.definitions.get(gate_id)
    if gate is None and known is not None and known.spec.kind is TodoKind.GATE:
        closure = archive.closures[gate_id]
        how = "approved" if closure.status is TodoStatus.DONE else "rejected or dropped"
        when = format_time(closure.at)
        raise Refused.at("gate_id", f"{gate_id} was already {how}, by {closure.by} at {when}")
    if gate is None:
        choices = ", ".join(each.id for each in goal.open_gates) or "none"
        problem = f'{goal.id} has no gate "{one_line(gate_id)}". Its open gates: {choices}'
        raise NotFound.at("gate_id", problem)
    ending.refuse_if_ended(goal)
    if gate.waits_for:
        waits = ", ".join(gate.waits_for[:5])
        raise Refused.at("gate_id", f"{gate_id} is not open yet. It opens after {waits}")
    return gate
