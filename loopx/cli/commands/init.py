"""`loopx init`: a goal file for the repository in the current folder."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopx.cli.call import Answer, Call
from loopx.cli.commands.goal_files import slug
from loopx.cli.local.project import Mirrors, Project, detect, locked_hosts, mirrors_of
from loopx.errors import BadInput
from loopx.inputs.goal_file import parse_goal_text
from loopx.process.sandbox.bubblewrap import sandbox_obstacle
from loopx.workspaces.location import checked_out_branch

FILE = "goal.toml"

_KEYS = {"claude": ("ANTHROPIC_API_KEY",), "codex": ("OPENAI_API_KEY",)}
_ANY_KEY = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")
_PROGRAMS = {"acp": "opencode acp", "command": "./agent.sh"}
_STAND_IN_OBJECTIVE = "Make the tests pass"
_FILL_IN = "FILL IN: "
_COMMENT_COLUMN = 40


class _Line(NamedTuple):
    """A field of the file. One with no value is only its comment, or a table's name."""

    name: str = ""
    value: object = None
    comment: str = ""


def init(call: Call) -> Answer:
    folder = Path.cwd()
    if os.path.lexists(FILE):
        raise BadInput.at(FILE, "exists already, and init never overwrites. Edit it, or move it")
    objective, project = call.args.objective or _asked_objective(call), detect(folder)
    kind = (call.args.host or next(filter(shutil.which, _KEYS), "claude")).lower()
    mirrors = mirrors_of(folder, project)
    lines = [
        *_work(folder, objective, call.args.todos_from, project),
        *_host_and_budget(kind, call.args.host_command, mirrors),
        *_sandbox(kind, mirrors, locked_hosts(folder, project)),
    ]
    text = "".join(f"{_written(line)}\n" for line in lines)
    goal = parse_goal_text(text, ".toml", source=FILE, folder=folder)
    with open(FILE, "x", encoding="utf-8") as file:
        file.write(text)
    left = [line.comment.removeprefix(_FILL_IN) for line in lines if _FILL_IN in line.comment]
    tools = f", for {' and '.join(project.tools)}" if project.tools else ""
    said = [f"Wrote {FILE}{tools}. The goal's id is {goal.id}."]
    said += [f"Fill in {each}" for each in left]
    said += [f"Try its checks: loopx goal check {FILE} --run", f"Then: loopx run {FILE}"]
    document = {"file": FILE, "id": goal.id, "tools": project.tools, "fill_in": left}
    return Answer({"ok": True, **document}, said)


def _asked_objective(call: Call) -> str:
    if not call.as_json and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(EOFError):
            return input("What should the goal achieve? ").strip()
    return ""


def _work(folder: Path, objective: str, plan: str | None, project: Project) -> Iterator[_Line]:
    yield _Line("id", "-".join(filter(None, (slug(folder.name), slug(objective)))) or "goal")
    missing = "" if objective else f"{_FILL_IN}objective: what the goal is to achieve"
    yield _Line("objective", objective or _STAND_IN_OBJECTIVE, missing)
    if plan:
        yield _Line("todos_from", plan)
    else:
        yield _Line(comment='todos_from = "PLAN.md" takes a checklist. With none, the agent plans.')
    yield _Line("workspace", ".")
    if checked_out_branch(folder):
        yield _Line("sync", True, "take in the base's new commits")
    elif not any((each / ".git").exists() for each in (folder, *folder.parents)):
        yield _Line(comment="This is no git repository, so the agent edits the folder itself.")
    yield _Line()
    if project.setup:
        yield _Line("setup", project.setup)
    elif not project.tools:
        yield _Line(
            comment=f"{_FILL_IN}setup, if a fresh checkout needs a command before its tests"
        )
    if project.test:
        yield _Line("validate", project.test, "a turn counts only if this passes")
        yield _Line("accept", project.test, "proves the goal: add what done means")
    else:
        yield _Line(comment=f"{_FILL_IN}validate and accept: the command that runs the tests")
        yield _Line(comment="Until then turns are unchecked, and a person accepts the goal.")
    if project.protected:
        yield _Line(comment="The agent may add tests, but not change these or their configuration.")
        yield _Line("protect_existing", project.protected)


def _host_and_budget(kind: str, command: str | None, mirrors: Mirrors) -> Iterator[_Line]:
    yield _Line("\n[host]")
    is_missing = kind in _KEYS and not command and not shutil.which(kind)
    yield _Line("kind", kind, f"{_FILL_IN}host.kind, or install {kind}" if is_missing else "")
    if command:
        yield _Line("command", command)
    elif kind in _PROGRAMS:
        yield _Line("command", _PROGRAMS[kind], f"{_FILL_IN}host.command: the program to run")
    elif kind == "python":
        yield _Line("callable", "agent:work", f"{_FILL_IN}host.callable: the function to call")
    if metered := kind != "python" and any(map(os.environ.get, _KEYS.get(kind, _ANY_KEY))):
        yield _Line("meter", True, "LoopX holds the key, and enforces usd")
    if mirrors.variables:
        yield _Line("env", mirrors.variables, "these name your package mirrors")
    yield _Line("\n[quota]")
    yield _Line("turns", 20)
    if metered or kind in _KEYS:
        yield _Line("usd", 10)
        yield _Line("turn_usd", 2)
        yield _Line("replies", 3, "answers to your messages, on top of usd")


def _sandbox(kind: str, mirrors: Mirrors, locked: list[str]) -> Iterator[_Line]:
    obstacle = sandbox_obstacle()
    if obstacle or kind == "python":
        yield _Line()
        cause = obstacle.problem if obstacle else "a python host cannot be confined"
        yield _Line(comment=f"The host has all of your rights: {cause}.")
    else:
        yield _Line("\n[sandbox]")
        yield _Line("network", mirrors.hosts, "what it may reach, beside its model")
        if sources := dict.fromkeys((*mirrors.hosts, *locked)):
            yield _Line("setup_network", ["*", *sources], '"*" is any public address')
        if mirrors.paths:
            yield _Line("read", mirrors.paths, "your package mirrors, and their settings")
    for name in mirrors.withheld:
        field = "sandbox.read" if name.startswith("~") else "host.env"
        if field == "host.env" or not obstacle:
            why = "It holds a login, which the agent would see too"
            yield _Line(comment=f"{_FILL_IN}{field}: add {name} if setup needs it. {why}")


def _written(line: _Line) -> str:
    field = line.name
    if line.value is not None:
        # TOML takes JSON's strings, lists, numbers and booleans, except for a bare DEL.
        field += " = " + json.dumps(line.value, ensure_ascii=False).replace("\x7f", r"\u007f")
    comment = line.comment and "# " + re.sub(r"[\x00-\x1f\x7f]", " ", line.comment)
    return f"{field:<{_COMMENT_COLUMN - 1}} {comment}" if field and comment else field or comment
