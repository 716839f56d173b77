"""A goal from outside, checked in full and turned into the records that the ledger keeps."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from loopx.errors import BadInput, Mistake
from loopx.inputs import locations, todo_spec
from loopx.inputs.checklist import read_checklist
from loopx.inputs.goal_fields import GoalFields
from loopx.inputs.host_spec import host_mistakes, host_spec, quota_spec
from loopx.inputs.ordering import Entry, ordering_mistakes
from loopx.inputs.section import readable_number_of
from loopx.inputs.shape import check_shape
from loopx.model import limits
from loopx.model.spec import GoalSpec, Submission, is_git_url


def parse_goal(data: object, *, folder: Path | None = None, source: str = "") -> Submission:
    """Raises one BadInput that lists every mistake, each line starting with `source`.

    `folder` is the goal file's, where relative paths start.
    """
    try:
        check_shape(data)
    except ValueError as error:
        raise BadInput.of([Mistake("", f"the goal {error}")], source) from None
    goal, mistakes = GoalFields.read(data)
    spec = _goal_spec(goal, folder)
    try:
        listed = _checklist_entries(goal, folder, spec.workspace)
    except BadInput as error:
        listed = []
        mistakes += [Mistake("todos_from", line) for line in str(error).splitlines()]
    entries = list(_entries(goal, listed))
    mistakes += _unless_explained(_mistakes_across_fields(goal, spec, entries), mistakes)
    if mistakes:
        raise BadInput.of(readable_number_of(mistakes), source)
    return Submission(goal.id, spec, tuple(entry.todo for entry in entries))


def goal_json_schema() -> dict[str, Any]:
    """For editors. It describes the usual spelling; `parse_goal` forgives more, and checks more."""
    schema = GoalFields.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Goal"}


def _goal_spec(goal: GoalFields, folder: Path | None) -> GoalSpec:
    workspace = goal.workspace
    if workspace and not is_git_url(workspace):
        workspace = locations.absolute(workspace, folder)
    return GoalSpec(
        objective=goal.objective,
        host=host_spec(goal.host),
        quota=quota_spec(goal.quota),
        workspace=workspace,
        isolation=goal.isolation,
        base=goal.base,
        copy=goal.copy_,
        setup=goal.setup,
        validate=goal.validate_,
        accept=goal.accept,
        check_timeout=goal.check_timeout,
        protect=goal.protect,
        after=goal.after,
    )


def _checklist_entries(goal: GoalFields, folder: Path | None, workspace: str | None) -> list[Entry]:
    if not goal.todos_from:
        return []
    if folder is None and workspace and not is_git_url(workspace):
        folder = Path(workspace)
    path = locations.absolute(goal.todos_from, folder)
    if path is None:
        raise BadInput("is relative, and there is no folder to start from. Write an absolute path")
    return [Entry(f"todos_from, line {line}", todo) for line, todo in read_checklist(Path(path))]


def _entries(goal: GoalFields, listed: list[Entry]) -> Iterator[Entry]:
    for index, todo in enumerate(goal.todos):
        yield Entry(f"todos[{index}]", todo_spec.work_spec(todo), bool(todo.id))
    yield from listed
    for index, monitor in enumerate(goal.monitors):
        yield Entry(f"monitors[{index}]", todo_spec.monitor_spec(monitor), bool(monitor.id))
    for index, gate in enumerate(goal.gates):
        yield Entry(f"gates[{index}]", todo_spec.gate_spec(gate), bool(gate.id))


def _mistakes_across_fields(
    goal: GoalFields, spec: GoalSpec, entries: list[Entry]
) -> Iterator[Mistake]:
    yield from _workspace_mistakes(goal, spec.workspace)
    if goal.id in goal.after:
        yield Mistake("after", "a goal cannot come after itself. Remove its own id")
    yield from host_mistakes(goal.host, goal.quota)
    for table, found in (
        ("todos", map(todo_spec.work_mistakes, goal.todos)),
        ("monitors", map(todo_spec.monitor_mistakes, goal.monitors)),
        ("gates", map(todo_spec.gate_mistakes, goal.gates)),
    ):
        for index, mistakes in enumerate(found):
            yield from (Mistake(f"{table}[{index}].{name}", problem) for name, problem in mistakes)
    if len(entries) > limits.TODOS:
        problem = f"{len(entries):,} todos, monitors and gates are more than {limits.TODOS:,}"
        yield Mistake("todos", f"{problem}. Split the goal")
    yield from ordering_mistakes(entries)


def _workspace_mistakes(goal: GoalFields, workspace: str | None) -> Iterator[Mistake]:
    if goal.workspace and not workspace:
        yield Mistake("workspace", "is relative. Outside a file, write an absolute path or a URL")
    if not goal.given("workspace"):
        wanted = {"isolation": goal.isolation == "worktree", "base": goal.base, "copy": goal.copy_}
        for name in filter(wanted.get, wanted):
            yield Mistake(name, "needs a git repository. Add workspace, or remove it")
    elif workspace and is_git_url(workspace) and goal.isolation == "none":
        yield Mistake("isolation", '"none" works in a folder, and workspace is a URL. Remove it')
    elif goal.base and goal.isolation == "none":
        yield Mistake("base", 'starts a branch, and isolation "none" makes none. Remove one')


def _unless_explained(found: Iterable[Mistake], known: list[Mistake]) -> list[Mistake]:
    """Leave out what only follows from a known mistake in that field, or in a table around it."""
    places = {mistake.field for mistake in known}

    def is_explained(field: str) -> bool:
        return any(field[: step.start()] in places for step in re.finditer(r"^|[.\[]|$", field))

    return [mistake for mistake in found if not is_explained(mistake.field)]
