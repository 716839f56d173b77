"""`loopx gate`, `loopx todo` and `loopx inbox`."""

from loopx.cli.call import EVERY_ONE, Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import excerpt, fields
from loopx.model.text import one_line

_MOST_VERIFIED = 5
_OUTPUT_LINES = 6


def list_gates(call: Call) -> Answer:
    gates = call.client.gates(call.args.goal_id, limit=EVERY_ONE)
    lines = [line for gate in gates for line in ("", *_gate(gate))]
    return Answer(gates, lines[1:] or ["No gate is open."])


def approve(call: Call) -> Answer:
    call.client.approve(call.args.goal_id, call.args.gate_id, call.args.note)
    return _gate_answer(call, "approved")


def reject(call: Call) -> Answer:
    call.client.reject(call.args.goal_id, call.args.gate_id, call.args.note)
    return _gate_answer(call, "rejected")


def _gate_answer(call: Call, answer: str) -> Answer:
    goal_id, gate_id = call.args.goal_id, call.args.gate_id
    said = f"{answer.capitalize()} the gate {gate_id} of {goal_id}."
    document = {"ok": True, "goal_id": goal_id, "gate_id": gate_id, "answer": answer}
    return Answer(document, [said, *wording.what_happens_next(call.client, goal_id)])


def _gate(gate: Document) -> list[str]:
    evidence, names = gate["evidence"], (gate["goal_id"], gate["id"])
    failure = evidence["failure"] or {}
    verified = [
        (
            "Unchecked" if each.get("unchecked") else "Verified",
            one_line(": ".join(filter(None, (each["todo"], each["summary"]))), 200),
        )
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


def add_todo(call: Call) -> Answer:
    given = call.given("id", "priority", "after", "validate", "needs", "fallback")
    todo_id = call.client.add_todo(call.args.goal_id, call.args.text, **given)
    return _todo_answer(call, todo_id, f"Added the todo {todo_id}.")


def complete_todo(call: Call) -> Answer:
    call.client.complete_todo(call.args.goal_id, call.args.todo_id)
    return _todo_answer(call, call.args.todo_id, f"Marked {call.args.todo_id} done.")


def drop_todo(call: Call) -> Answer:
    call.client.drop_todo(call.args.goal_id, call.args.todo_id)
    return _todo_answer(call, call.args.todo_id, f"Dropped {call.args.todo_id}.")


def _todo_answer(call: Call, todo_id: str, said: str) -> Answer:
    goal_id = call.args.goal_id
    document = {"ok": True, "goal_id": goal_id, "todo_id": todo_id}
    return Answer(document, [said, *wording.what_happens_next(call.client, goal_id)])


def send(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.send_message(goal_id, call.args.text)
    reply = f"The reply will be in: {wording.command('inbox', 'list', goal_id)}"
    reply = wording.no_replies_left(call.client.should_run(goal_id)) or reply
    lines = [f"Sent. {reply}", *wording.what_happens_next(call.client, goal_id)]
    return Answer({"ok": True, "goal_id": goal_id}, lines)


def list_messages(call: Call) -> Answer:
    messages, lines = call.client.inbox(call.args.goal_id), []
    for message in messages:
        author = "reply" if (message["kind"], message["by"]) == ("reply", "host") else message["by"]
        pending = "" if message["answered"] else " (no reply yet)"
        lines.append(f"{wording.clock(message['at'])}  {author}{pending}")
        lines += [f"    {line}" for line in message["text"].splitlines()]
    send_one = wording.command("inbox", "send", call.args.goal_id)
    return Answer(messages, lines or [f'No messages. Send one with: {send_one} "What is left?"'])
