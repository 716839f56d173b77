"""`loopx goal`."""

import json

from loopx.cli.call import Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import fields, table
from loopx.model.spec import Template
from loopx.model.text import command_line, one_line

_MOST_TODOS = 40


def add(call: Call) -> Answer:
    from loopx.cli.commands.goal_files import load_all

    loaded, client = load_all(call.args.files), call.client
    goals = [goal for goal in loaded if not isinstance(goal, Template)]
    before = {r["id"]: r["events"] for r in client.summaries((g.id for g in goals), brief=True)}
    for goal in loaded:
        client.submit(goal)
    rows = client.summaries(before, brief=True)
    outcomes = {goal.id: "trigger" if isinstance(goal, Template) else "added" for goal in loaded}
    for row in rows:
        events = client.history(row["id"], after=before[row["id"]])
        edited = any(event["kind"] == "updated" for event in events)
        outcomes[row["id"]] = "updated" if edited else "unchanged"
    lines = table((outcome.capitalize(), goal_id) for goal_id, outcome in outcomes.items())
    cancelled = [row["id"] for row in rows if row["status"] == "cancelled"]
    for goal_id in cancelled:
        remove = wording.command("goal", "remove", goal_id)
        lines.append(f"{goal_id} was cancelled, and stays so. To start afresh, first run: {remove}")
    has_workers = client.overview()["workers"]
    if len(goals) < len(loaded):
        for trigger in (each for each in client.triggers() if each["id"] in outcomes):
            lines += [f"Warning: {warning}" for warning in trigger["warnings"]]
        lines.append("See: loopx trigger list" if has_workers else wording.START_A_WORKER)
    elif len(cancelled) < len(goals) and not has_workers:
        run = wording.command("run", *call.args.files) if len(goals) <= 3 else "loopx run FILE..."
        lines.append(f"No worker is running. Start one with `loopx up`, or: {run}")
    else:
        see = wording.command("why", goals[0].id) if len(goals) == 1 else "loopx status"
        lines.append(f"See: {see}")
    stored = [{"id": goal_id, "outcome": outcome} for goal_id, outcome in outcomes.items()]
    return Answer({"ok": True, "goals": stored}, lines)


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
    was_complete = any(
        r["status"] == "complete" for r in call.client.summaries([goal_id], brief=True)
    )
    call.client.retry(goal_id)
    if was_complete:
        said = f"Reopened {goal_id}. It takes in its base, and a turn mends what that breaks."
    else:
        said = f"Cleared the back-off and health marks of {goal_id}."
    return _done(call, said, *wording.what_happens_next(call.client, goal_id))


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
            ("Branch", wording.branch(goal)),
            ("Pull request", wording.pull_request(goal)),
            ("Running", wording.running(goal)),
            ("Merge queue", wording.queue(goal)),
            ("Options", _options(goal)),
            ("Setup", command_line(goal["setup"] or "")),
            ("Validate", command_line(goal["validate"] or "")),
            ("Accept", wording.acceptance(goal, command_line(goal["accept"]))),
            ("Protect", ", ".join(goal["protect"])),
            ("Protect existing", ", ".join(goal["protect_existing"])),
            ("Metric", wording.metric(goal)),
            ("After", ", ".join(goal["after"])),
            ("Budget", wording.budget(goal["used"], quota)),
            ("Turn cap", wording.turn_caps(quota)),
            ("Pool", quota["pool"]),
            ("Spent", wording.spend(goal["spent"]) if goal["spent"] != goal["used"] else None),
        ]
    )


def _options(goal: Document) -> str:
    options = {
        "sync": goal["sync"],
        f"land by {goal['land']}": goal["land"] in ("merge", "pr"),
        f"{goal['parallel']} in parallel": goal["parallel"] > 1,
        "sandbox": goal["sandbox"],
        "meter": goal["host"].get("meter"),
        "review": goal["review"],
    }
    return ", ".join(name for name, is_on in options.items() if is_on)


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
