"""`loopx todo`."""

from loopx.cli.call import Answer, Call
from loopx.cli.wording import what_happens_next


def add(call: Call) -> Answer:
    fields = call.given("id", "priority", "after", "validate", "needs", "fallback")
    todo_id = call.client.add_todo(call.args.goal_id, call.args.text, **fields)
    return _answer(call, todo_id, f"Added the todo {todo_id}.")


def done(call: Call) -> Answer:
    call.client.complete_todo(call.args.goal_id, call.args.todo_id)
    return _answer(call, call.args.todo_id, f"Marked {call.args.todo_id} done.")


def drop(call: Call) -> Answer:
    call.client.drop_todo(call.args.goal_id, call.args.todo_id)
    return _answer(call, call.args.todo_id, f"Dropped {call.args.todo_id}.")


def _answer(call: Call, todo_id: str, said: str) -> Answer:
    goal_id = call.args.goal_id
    document = {"ok": True, "goal_id": goal_id, "todo_id": todo_id}
    return Answer(document, [said, *what_happens_next(call.client, goal_id)])
