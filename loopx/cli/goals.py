"""`loopx goal`."""

import json
from collections import Counter

from loopx.cli import wording
from loopx.cli.call import Answer, Call, Document
from loopx.cli.output import fields, table
from loopx.model.text import command_line, one_line

_MOST_TODOS = 40


def add(call: Call) -> Answer:
    from loopx.cli.goal_files import load_all

    goals, client = load_all(call.args.files), call.client
    before = {row["id"]: row["events"] for row in client.summaries(goal.id for goal in goals)}
    ids = [client.submit(goal) for goal in goals]
    rows = client.summaries(before)
    after = {row["id"]: row["events"] for row in rows}
    outcomes = dict.fromkeys(ids, "added")
    for goal_id, seen in before.items():
        events = client.history(goal_id, after=seen) if after.get(goal_id, seen) > seen else []
        edited = any(event["kind"] == "updated" for event in events)
        outcomes[goal_id] = "updated" if edited else "unchanged"
    lines = table((outcome.capitalize(), goal_id) for goal_id, outcome in outcomes.items())
    cancelled = [row["id"] for row in rows if row["status"] == "cancelled"]
    for goal_id in cancelled:
        remove = wording.command("goal", "remove", goal_id)
        lines.append(f"{goal_id} was cancelled, and stays so. To start afresh, first run: {remove}")
    if len(cancelled) < len(ids) and not client.overview()["workers"]:
        run = wording.command("run", *call.args.files) if len(ids) <= 3 else "loopx run FILE..."
        lines.append(f"No worker is running. Start one with `loopx up`, or: {run}")
    else:
        lines.append(f"See: {wording.command('why', ids[0]) if len(ids) == 1 else 'loopx status'}")
    stored = [{"id": goal_id, "outcome": outcome} for goal_id, outcome in outcomes.items()]
    return Answer({"ok": True, "goals": stored}, lines)


def check(call: Call) -> Answer:
    from loopx.cli.goal_files import load_all
    from loopx.service.explain import foreseen_obstacles

    lines, checked = [], []
    for goal in load_all(call.args.files):
        kinds = Counter(todo.kind.value.replace("work", "todo") for todo in goal.todos)
        parts = ", ".join(wording.count(number, kind) for kind, number in kinds.items())
        lines.append(f"{goal.id} is valid: {parts or 'it will plan its own todos'}.")
        warnings = foreseen_obstacles(goal)
        lines += [f"But it would not run: {warning}." for warning in warnings]
        checked.append({"id": goal.id, "todos": len(goal.todos), "warnings": warnings})
    run = f"Run with: {wording.command('run', *call.args.files)}"
    return Answer({"ok": True, "goals": checked}, [*lines, run])


def schema(_: Call) -> Answer:
    from loopx.inputs.goal import goal_json_schema

    document = goal_json_schema()
    return Answer(document, [json.dumps(document, indent=2)])


def show(call: Call) -> Answer:
    goal_id = call.args.goal_id
    if call.args.prompt:
        prompt = call.client.prompt(goal_id)
        return Answer({"goal_id": goal_id, "prompt": prompt}, [prompt.rstrip("\n")])
    goal = call.client.goal(goal_id)
    lines = [f"{goal_id}: {one_line(goal['objective'], 500)}", *_settings(goal)]
    if goal["todos"]:
        lines += ["", *_todos(goal["todos"])]
    see = wording.command("report" if goal["ended_at"] else "why", goal_id)
    return Answer(goal, [*lines, "", f"See: {see}"])


def pause(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.pause(goal_id)
    resume = f"Carry on with: {wording.command('goal', 'resume', goal_id)}"
    return _done(call, f"Paused {goal_id}. A turn that is running will finish.", resume)


def resume(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.resume(goal_id)
    return _done(call, f"Resumed {goal_id}.", *wording.what_happens_next(call.client, goal_id))


def retry(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.retry(goal_id)
    cleared = f"Cleared the back-off and health marks of {goal_id}."
    return _done(call, cleared, *wording.what_happens_next(call.client, goal_id))


def cancel(call: Call) -> Answer:
    call.client.cancel(call.args.goal_id)
    return _done(call, f"Cancelled {call.args.goal_id}. Its branch and files stay.")


def remove(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.remove(goal_id)
    afresh = (
        f"A new goal of this id would build on the branch loopx/{goal_id}, unless you delete it."
    )
    return _done(call, f"Removed {goal_id}. Its branch and files stay.", afresh)


def _done(call: Call, *lines: str) -> Answer:
    return Answer({"ok": True, "goal_id": call.args.goal_id}, lines)


def _settings(goal: Document) -> list[str]:
    host, quota, status = goal["host"], goal["quota"], goal["status"]
    program = host.get("command") or host.get("callable") or host.get("model")
    return fields(
        [
            ("Status", f"{status}, {goal['standing']}" if status == "active" else status),
            ("Host", f"{host['kind']}: {command_line(program)}" if program else host["kind"]),
            (
                "Workspace",
                goal["workspace"] or (goal["own_folder"] and f"{goal['own_folder']}/work"),
            ),
            ("Validate", command_line(goal["validate"] or "")),
            ("Accept", command_line(goal["accept"])),
            ("Protect", ", ".join(goal["protect"])),
            ("After", ", ".join(goal["after"])),
            ("Budget", wording.budget(goal["used"], quota)),
            ("Turn cap", wording.turn_caps(quota)),
            ("Pool", quota["pool"]),
            ("Spent", wording.spend(goal["spent"]) if goal["spent"] != goal["used"] else None),
        ]
    )


def _todos(todos: list[Document]) -> list[str]:
    shown = todos
    if len(todos) > _MOST_TODOS:
        shown = sorted(todos, key=lambda todo: todo["status"] != "open")[:_MOST_TODOS]
    rows = [(todo["id"], todo["kind"], _state(todo), one_line(todo["text"], 200)) for todo in shown]
    lines = table([("TODO", "KIND", "STATUS", "TEXT"), *rows])
    if hidden := len(todos) - len(shown):
        lines.append(f"and {hidden:,} more, which --format json lists")
    return lines


def _state(todo: Document) -> str:
    if todo["waits_for"]:
        return f"after {one_line(', '.join(todo['waits_for']), 30)}"
    if todo["status"] == "done" and todo.get("unchecked"):
        return "done, unchecked"
    return f"open, {wording.count(todo['polls'], 'poll')}" if todo.get("polls") else todo["status"]
