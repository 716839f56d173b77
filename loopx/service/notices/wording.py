"""What a notice says. All of it is plain text, and what a host wrote is quoted."""

import re
from typing import NamedTuple

from loopx.control_plane.goals.document import Document
from loopx.model.change import Notice, NoticeKind
from loopx.model.goal import GateCause
from loopx.model.text import head, one_line, printable, tail
from loopx.process.environment import redact
from loopx.service.views import gate_document
from loopx.state.ledger import Ledger

_TITLES = {
    NoticeKind.GATE: "{} needs your decision",
    NoticeKind.THROTTLED: "{} is out of budget",
    NoticeKind.UNHEALTHY: "{} cannot run",
    NoticeKind.REPLY: "{} replied",
    NoticeKind.COMPLETE: "{} is complete",
    NoticeKind.CANCELLED: "{} was cancelled",
    NoticeKind.CHAT: "LoopX",
}
# The "@" in an id such as "question@3" is left alone, so that commands can be copied.
_START_OF_MARKUP = re.compile(r"<(?=\S)|\B@(?=\S)|@(?=[^\s\d])|\](?=[(\[])")
_ZERO_WIDTH_SPACE = "\u200b"


class Letter(NamedTuple):
    title: str
    body: str
    in_chat: str = ""
    """How to answer in Lark."""


def compose(ledger: Ledger, notice: Notice) -> Letter | None:
    """None for a gate that no longer needs an answer."""
    title = _TITLES[notice.kind].format(notice.goal_id)
    if notice.kind is not NoticeKind.GATE:
        said = _inert(head(redact(notice.text), 1500))
        said = _quoted(said) if notice.kind is NoticeKind.REPLY else said
        return Letter(title, f"{said}\n\n{_inert(redact(notice.command))}".strip())
    if (gate := _open_gate(ledger, notice)) is None:
        return None
    names = f"{notice.goal_id} {notice.gate_id}"
    note = ' --note "what is missing"' if gate["cause"] == GateCause.ACCEPTANCE else ""
    approve = ' --note "your answer"' if gate["cause"] == GateCause.QUESTION else ""
    answers = f"loopx gate approve {names}{approve}\nloopx gate reject {names}{note}"
    question = _quoted(_inert(head(redact(gate["text"]), 500)))
    body = f"{question}\n\n{_inert(_evidence(gate))}\n\nAnswer with one of:\n{answers}"
    return Letter(title, body, f"approve {names} NOTE\nreject {names} NOTE")


def _open_gate(ledger: Ledger, notice: Notice) -> Document | None:
    goal = ledger.read(notice.goal_id).goal
    if goal is None or goal.state.status.has_ended:
        return None
    gate = goal.find_gate(notice.gate_id or "")
    if gate is None or gate.opened_at != notice.at:  # Opened again, it has a notice of its own.
        return None
    definition = ledger.definitions(goal.id, [gate.id]).get(gate.id)
    return gate_document(goal, gate, definition.spec.text) if definition else None


def _evidence(gate: Document) -> str:
    """Short, as some services refuse a message of over 2,000 characters."""
    evidence = gate["evidence"]
    lines = [f"Objective: {_line(evidence['objective'], 150)}"]
    lines.append("Spent: turns {turns}, tokens {tokens:,}, ${usd:.2f}".format(**evidence["spent"]))
    if gate["holds"]:
        lines.append(f"It holds: {_line(', '.join(gate['holds']), 80)}")
    for each in evidence["verified"][-2:]:
        lines.append("Verified: " + _line(f"{each['todo']}: {each['summary']}".strip(": "), 100))
    output = evidence["checks"]
    if failure := evidence["failure"]:
        lines.append(f"Last failure: {_line(failure['summary'], 100)}")
        output = failure["output"]
    if output.strip():
        lines += ("Output:", _quoted(tail(redact(output).strip(), 350)))
    return "\n".join(lines)


def _line(text: str, limit: int) -> str:
    return one_line(redact(text), limit)


def _quoted(text: str) -> str:
    """So that no line of it can pass for one of ours."""
    return "\n".join(f"> {line}" for line in text.splitlines() if line.strip()) or ">"


def _inert(text: str) -> str:
    """Break mentions, tags and named links, whichever service's syntax they are in."""
    return _START_OF_MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", printable(text))
