"""Goals from the command line: from files, or from the flags of `loopx run`."""

import re
from collections.abc import Sequence
from pathlib import Path

from loopx.cli.call import Call
from loopx.errors import BadInput, Mistake
from loopx.inputs.goal import parse_goal
from loopx.inputs.goal_file import load_goal_file
from loopx.model.spec import Submission
from loopx.model.text import digest

_GOAL_FLAGS = ("objective", "accept", "validate", "protect", "id")
_QUOTA_FLAGS = ("turns", "tokens", "usd")
_HOST_FLAGS = {"host": "kind", "host_command": "command", "callable": "callable", "model": "model"}


def load_all(paths: Sequence[str]) -> list[Submission]:
    """Every goal, or else one error with the mistakes of every file."""
    found: dict[str, tuple[str, Submission]] = {}
    errors = []
    for path in paths:
        try:
            goal = load_goal_file(path)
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
        flag = f"--{next(iter(flags)).removeprefix('host_')}"
        raise BadInput.at(flag, "is for a goal with no file. Set it in the file instead")
    if call.args.files:
        return load_all(call.args.files)
    if "objective" not in flags:
        raise BadInput("give a goal file, or --objective and --host. See: loopx run --help")
    return [_from_flags(call)]


def _from_flags(call: Call) -> Submission:
    folder, host = Path.cwd(), {_HOST_FLAGS[k]: v for k, v in call.given(*_HOST_FLAGS).items()}
    if not host.keys() - {"model"}:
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
        return parse_goal(goal)
    except BadInput as error:
        mistakes = [Mistake(_flag_of(field), problem) for field, problem in error.mistakes]
        raise BadInput.of(mistakes) from None


def _default_id(folder: Path, objective: str) -> str:
    words = "-".join(re.findall("[a-z0-9]+", objective.lower())[:4])[:28].rstrip("-")
    return f"{words or 'goal'}-{digest(f'{folder} {objective.strip()}', 6)}"


def _flag_of(field: str) -> str:
    name = re.sub(r"^\w+\.|\[\d+\]", "", field)
    return name and f"--{'host' if name == 'kind' else name}"
