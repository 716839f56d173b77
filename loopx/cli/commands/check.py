"""`loopx goal check`."""

import sys
from collections import Counter

from loopx.cli.call import FAILED, Answer, Call, Document
from loopx.cli.commands.goal_files import load_all
from loopx.cli.render import wording
from loopx.cli.render.output import excerpt, table, warn
from loopx.model.spec import Submission, Template
from loopx.model.text import one_line
from loopx.service import explain, warnings

_MOST_TODOS = 200
_FAILURE_LINES = 15
_MUST_PASS = ("setup", "validate")


def check(call: Call) -> Answer:
    notices: list[str] = []
    goals, lines, checked = load_all(call.args.files, notices.append), [], []
    for goal in goals:
        obstacles, advice = explain.foreseen_obstacles(goal), warnings.about(goal, beside=goals)
        found: Document = {
            "id": goal.id,
            "todos": len(goal.todos),
            "items": [{"id": t.id, "text": t.text, "done": t.done} for t in goal.todos],
            "worst_case": explain.worst_case(goal),
            "warnings": [*obstacles, *advice],
        }
        lines += [*_contents(goal), found["worst_case"]["text"]]
        lines += [f"But it would not run: {obstacle}." for obstacle in obstacles]
        lines += [f"Warning: {warning}" for warning in advice]
        if call.args.run:
            if sys.stderr.isatty():
                warn(f"Trying the setup and checks of {goal.id}...")
            found["checks"] = call.client.try_checks(goal)
            lines += _trial(found["checks"])
        checked.append(found)
    ok = not any(_is_fatal(each) for found in checked for each in found.get("checks", ()))
    lines += notices
    if not ok:
        lines.append("Every turn would fail so. Fix that command, or the base, before you run it.")
    elif any(isinstance(goal, Template) for goal in goals):
        lines.append(f"Store with: {wording.command('goal', 'add', *call.args.files)}")
    else:
        lines.append(f"Run with: {wording.command('run', *call.args.files)}")
    return Answer({"ok": ok, "goals": checked, "notices": notices}, lines, 0 if ok else FAILED)


def _contents(goal: Submission) -> list[str]:
    kinds = Counter(todo.kind.value.replace("work", "todo") for todo in goal.todos)
    parts = ", ".join(wording.count(number, kind) for kind, number in kinds.items())
    ticked = sum(todo.done for todo in goal.todos)
    parts += f", {ticked:,} of them ticked" if ticked else ""
    rows = [
        ("[x]" if todo.done else "[ ]", todo.id, one_line(todo.text, 100))
        for todo in goal.todos[:_MOST_TODOS]
    ]
    lines = [f"{goal.id} is valid: {parts or 'it will plan its own todos'}.", *table(rows, "  ")]
    if hidden := len(goal.todos) - len(rows):
        lines.append(f"  and {hidden:,} more, which --format json lists")
    return lines


def _trial(checks: list[Document]) -> list[str]:
    lines = ["On the untouched base:" if checks else "It has no setup and no checks to try."]
    for each in checks:
        outcome = "passes" if each["passed"] else "FAILS" if _is_fatal(each) else "fails for now"
        lines.append(f"  {each['name']} {outcome}: {one_line(each['command'], 200)}")
        if not each["passed"]:
            lines += excerpt(each["output"], _FAILURE_LINES if _is_fatal(each) else 3)
    return lines


def _is_fatal(check: Document) -> bool:
    """Whether it must pass before any work. `accept` and a todo's own check need not."""
    return not check["passed"] and check["name"] in _MUST_PASS
