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
_BETWEEN_PARTS = 8
GATE_CHARS = 1024
"""A gate's whole notice fits this, which is the limit of several push services."""


class Letter(NamedTuple):
    title: str
    text: str
    commands: str = ""
    """What a person might run in answer."""
    in_chat: str = ""
    """How to answer in Lark."""

    def body(self, most: int = 100_000) -> str:
        """The text and the commands. The text is cut, so that all fits `most` with the title."""
        room = most - len(self.title) - len(self.commands) - _BETWEEN_PARTS
        return f"{head(self.text, room) if room > 20 else ''}\n\n{self.commands}".strip()


def title_of(notice: Notice) -> str:
    return _TITLES[notice.kind].format(notice.goal_id)


def compose(ledger: Ledger, notice: Notice) -> Letter | None:
    """Word a notice. None for a gate that has been answered meanwhile."""
    title = title_of(notice)
    if notice.kind is not NoticeKind.GATE:
        said = _inert(head(redact(notice.text), 1500))
        said = _quoted(said) if notice.kind is NoticeKind.REPLY else said
        return Letter(title, said, _inert(redact(notice.command)))
    if (gate := _open_gate(ledger, notice)) is None:
        return None
    names = f"{notice.goal_id} {notice.gate_id}"
    note = ' --note "what is missing"' if gate["cause"] == GateCause.ACCEPTANCE else ""
    approve = ' --note "your answer"' if gate["cause"] == GateCause.QUESTION else ""
    answers = f"loopx gate approve {names}{approve}\nloopx gate reject {names}{note}"
    question = _quoted(_inert(head(redact(gate["text"]), 500)))
    commands = f"Answer with one of:\n{answers}"
    room = GATE_CHARS - len(title) - len(commands) - _BETWEEN_PARTS
    text = f"{question}\n\n{_inert(_evidence(gate, room - len(question)))}"
    return Letter(title, head(text, room), commands, f"approve {names} NOTE\nreject {names} NOTE")


def _open_gate(ledger: Ledger, notice: Notice) -> Document | None:
    goal = ledger.read(notice.goal_id).goal
    if goal is None or goal.state.status.has_ended:
        return None
    gate = goal.find_gate(notice.gate_id or "")
    if gate is None or gate.opened_at != notice.at:  # Opened again, it has a notice of its own.
        return None
    definition = ledger.definitions(goal.id, [gate.id]).get(gate.id)
    return gate_document(goal, gate, definition.spec.text) if definition else None


def _evidence(gate: Document, room: int) -> str:
    """What a person needs in order to answer. The checks' output gets what is left of `room`."""
    evidence = gate["evidence"]
    lines = [f"Objective: {_line(evidence['objective'], 150)}"]
    lines.append("Spent: turns {turns}, tokens {tokens:,}, ${usd:.2f}".format(**evidence["spent"]))
    if gate["holds"]:
        lines.append(f"It blocks: {_line(', '.join(gate['holds']), 80)}")
    for each in evidence["verified"][-2:]:
        label = "Unchecked: " if each.get("unchecked") else "Verified: "
        lines.append(label + _line(f"{each['todo']}: {each['summary']}".strip(": "), 100))
    output = evidence["checks"]
    if failure := evidence["failure"]:
        lines.append(f"Last failure: {_line(failure['summary'], 100)}")
        output = failure["output"]
    if output.strip() and (left := room - len("\n".join(lines)) - 20) > 40:
        lines += ("Output:", _quoted(tail(redact(output).strip(), min(left * 3 // 4, 350))))
    return "\n".join(lines)


def _line(text: str, limit: int) -> str:
    return one_line(redact(text), limit)


def _quoted(text: str) -> str:
    """Quote each line, so that none can pass for one of ours."""
    return "\n".join(f"> {line}" for line in text.splitlines() if line.strip()) or ">"


def _inert(text: str) -> str:
    """Break mentions, tags and named links, whichever service's syntax they are in."""
    return _START_OF_MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", printable(text))
