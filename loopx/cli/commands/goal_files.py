"""Goals from the command line: from files, or from the flags of `loopx run`."""

import re
from collections.abc import Sequence
from pathlib import Path

from loopx.cli.call import Call
from loopx.cli.render.output import warn
from loopx.errors import BadInput, Mistake
from loopx.inputs.decoding import Notice
from loopx.inputs.goal import parse_goal
from loopx.inputs.goal_file import load_goal_file
from loopx.model.spec import Submission, Template
from loopx.model.text import digest

_GOAL_FLAGS = (
    "objective",
    "accept",
    "validate",
    "protect",
    "id",
    "setup",
    "todos_from",
    "sync",
    "land",
    "parallel",
    "sandbox",
)
_QUOTA_FLAGS = ("turns", "tokens", "usd")
_HOST_FLAGS = {
    "host": "kind",
    "host_command": "command",
    "callable": "callable",
    "model": "model",
    "meter": "meter",
}
_FLAG_NAMES = {"kind": "host", "host_command": "command", "todos_from": "plan"}


def load_all(paths: Sequence[str], notice: Notice = warn) -> list[Submission]:
    """Read every goal, or else raise one error with the mistakes of every file."""
    found: dict[str, tuple[str, Submission]] = {}
    errors = []
    for path in paths:
        try:
            goal = load_goal_file(path, notice)
        except BadInput as error:
            errors.append(error)
            continue
        other_path, other = found.setdefault(goal.id, (path, goal))
        if other != goal:
            problem = f'{other_path} has the id "{goal.id}" too. Give each goal its own'
            errors.append(BadInput.of([Mistake("id", problem)], path))
    if errors:
        mistakes = [mistake for each in errors for mistake in each.mistakes]
        raise BadInput("\n".join(map(str, errors)), mistakes)
    return [goal for _, goal in found.values()]


def goals_to_run(call: Call) -> list[Submission]:
    flags = call.given(*_GOAL_FLAGS, *_QUOTA_FLAGS, *_HOST_FLAGS)
    if call.args.files and flags:
        flag = _flag_of(next(iter(flags)))
        raise BadInput.at(flag, "is for a goal with no file. Set it in the file instead")
    if call.args.files:
        goals = load_all(call.args.files)
        if template := next((goal for goal in goals if isinstance(goal, Template)), None):
            fix = "Store it with `loopx goal add`, and start a run with `loopx trigger run`"
            raise BadInput.at(template.id, f"has a trigger, so it is a template. {fix}")
        return goals
    if "objective" not in flags:
        raise BadInput("give a goal file, or --objective and --host. See: loopx run --help")
    return [_from_flags(call)]


def _from_flags(call: Call) -> Submission:
    folder, host = Path.cwd(), {_HOST_FLAGS[k]: v for k, v in call.given(*_HOST_FLAGS).items()}
    if not host.keys() - {"model", "meter"}:
        raise BadInput.at("--host", "is needed. Use claude or codex, or give --command")
    host.setdefault("kind", "python" if "callable" in host else "command")
    goal = {
        "id": _default_id(folder, call.args.objective),
        **call.given(*_GOAL_FLAGS),
        "workspace": str(folder),
        "host": host,
        "quota": call.given(*_QUOTA_FLAGS),
    }
    try:
        return parse_goal(goal, notice=warn)
    except BadInput as error:
        mistakes = [Mistake(_flag_of(field), problem) for field, problem in error.mistakes]
        raise BadInput.of(mistakes) from None


def slug(text: str) -> str:
    """Make part of an id from the first words of a text."""
    return "-".join(re.findall("[a-z0-9]+", text.lower())[:4])[:28].rstrip("-")


def _default_id(folder: Path, objective: str) -> str:
    return f"{slug(objective) or 'goal'}-{digest(f'{folder} {objective.strip()}', 6)}"


def _flag_of(field: str) -> str:
    name = re.sub(r"^\w+\.|\[\d+\]|, line .*", "", field)
    return name and f"--{_FLAG_NAMES.get(name, name)}"
