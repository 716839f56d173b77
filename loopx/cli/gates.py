"""`loopx gate`."""

from loopx.cli import wording
from loopx.cli.call import EVERY_ONE, Answer, Call, Document
from loopx.cli.output import excerpt, fields
from loopx.model.text import one_line

_MOST_VERIFIED = 5
_OUTPUT_LINES = 6


def list_gates(call: Call) -> Answer:
    gates = call.client.gates(call.args.goal_id, limit=EVERY_ONE)
    lines = [line for gate in gates for line in ("", *_gate(gate))]
    return Answer(gates, lines[1:] or ["No gate is open."])


def approve(call: Call) -> Answer:
    call.client.approve(call.args.goal_id, call.args.gate_id, call.args.note)
    return _answer(call, "approved")


def reject(call: Call) -> Answer:
    call.client.reject(call.args.goal_id, call.args.gate_id, call.args.note)
    return _answer(call, "rejected")


def _answer(call: Call, answer: str) -> Answer:
    goal_id, gate_id = call.args.goal_id, call.args.gate_id
    said = f"{answer.capitalize()} the gate {gate_id} of {goal_id}."
    document = {"ok": True, "goal_id": goal_id, "gate_id": gate_id, "answer": answer}
    return Answer(document, [said, *wording.what_happens_next(call.client, goal_id)])


def _gate(gate: Document) -> list[str]:
    evidence, names = gate["evidence"], (gate["goal_id"], gate["id"])
    failure = evidence["failure"] or {}
    verified = [
        ("Verified", one_line(": ".join(filter(None, (each["todo"], each["summary"]))), 200))
        for each in evidence["verified"][-_MOST_VERIFIED:]
    ]
    facts = [
        ("Objective", evidence["objective"]),
        ("Opened", gate["opened_at"] and wording.clock(gate["opened_at"])),
        ("Holds", ", ".join(gate["holds"])),
        ("Spent", wording.spend(evidence["spent"])),
        *verified,
        ("Failure", failure.get("summary")),
    ]
    note = ' --note "Your answer"' if gate["cause"] == "question" else ""
    return [
        f"{' '.join(names)}: {one_line(gate['text'], 2000)}",
        *fields(facts),
        *excerpt(failure.get("output") or evidence["checks"], _OUTPUT_LINES),
        f"  {wording.command('gate', 'approve', *names)}{note}",
        f'  {wording.command("gate", "reject", *names)} --note "Why"',
    ]
