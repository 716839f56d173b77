"""A goal from outside, checked in full and turned into the records that the ledger keeps."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from loopx.errors import BadInput, Mistake
from loopx.inputs import locations, todo_spec
from loopx.inputs.decoding import LOG, Notice
from loopx.inputs.goal_fields import GoalFields, ReviewFields, SandboxFields
from loopx.inputs.host_spec import host_mistakes, host_spec, quota_spec
from loopx.inputs.ordering import Entry, ordering_mistakes
from loopx.inputs.section import REQUIRED, readable_number_of
from loopx.inputs.shape import check_shape
from loopx.model import limits
from loopx.model.spec import (
    GoalSpec,
    HostSpec,
    MetricSpec,
    ReviewSpec,
    SandboxSpec,
    Submission,
    Template,
    TriggerSpec,
    is_git_url,
)

_LONGEST_TEMPLATE_ID = limits.ID_LENGTH - 21


def parse_goal(
    data: object, *, folder: Path | None = None, source: str = "", notice: Notice = LOG
) -> Submission:
    """Check a goal, or raise one BadInput with every mistake, each starting with `source`.

    `folder` is the goal file's, where relative paths start.
    """
    try:
        check_shape(data)
    except ValueError as error:
        raise BadInput.of([Mistake("", f"the goal {error}")], source) from None
    goal, mistakes = GoalFields.read(data)
    if goal.trigger and goal.trigger.label:
        # Each issue supplies the objective.
        mistakes = [found for found in mistakes if found != Mistake("objective", REQUIRED)]
    spec = _goal_spec(goal, folder)
    try:
        listed = _plan_entries(goal, folder, spec.workspace, notice)
    except BadInput as error:
        listed = []
        mistakes += [Mistake("todos_from", line) for line in str(error).splitlines()]
    entries = list(_entries(goal, listed))
    mistakes += _unless_explained(_mistakes_across_fields(goal, spec, entries), mistakes)
    if mistakes:
        raise BadInput.of(readable_number_of(mistakes), source)
    todos = tuple(entry.todo for entry in entries)
    if goal.trigger:
        return Template(goal.id, spec, todos, trigger=goal.trigger.record(TriggerSpec))
    return Submission(goal.id, spec, todos)


def goal_json_schema() -> dict[str, Any]:
    """Describe the usual spelling, for editors. `parse_goal` forgives more, and checks more."""
    schema = GoalFields.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Goal"}


def _goal_spec(goal: GoalFields, folder: Path | None) -> GoalSpec:
    workspace = goal.workspace
    if workspace and not is_git_url(workspace):
        workspace = locations.absolute(workspace, folder)
    host = host_spec(goal.host)
    return goal.record(
        GoalSpec,
        host=host,
        quota=quota_spec(goal.quota),
        workspace=workspace,
        sandbox=_sandbox_spec(goal.sandbox, folder) if goal.sandbox else None,
        review=_review_spec(goal.review, host) if goal.review else None,
        metric=goal.metric.record(MetricSpec) if goal.metric else None,
    )


def _sandbox_spec(sandbox: SandboxFields, folder: Path | None) -> SandboxSpec:
    def resolved(paths: tuple[str, ...]) -> tuple[str, ...]:
        # "~" stays, since it means the home of whichever worker runs the goal.
        return tuple(
            path if path.startswith("~") else locations.absolute(path, folder) or ""
            for path in paths
        )

    return sandbox.record(SandboxSpec, read=resolved(sandbox.read_), write=resolved(sandbox.write))


def _review_spec(review: ReviewFields, author: HostSpec) -> ReviewSpec:
    host = host_spec(review.host) if review.host else author
    return review.record(ReviewSpec, host=replace(host, meter=host.meter or author.meter))


def _plan_entries(
    goal: GoalFields, folder: Path | None, workspace: str | None, notice: Notice
) -> list[Entry]:
    if not goal.todos_from:
        return []
    if folder is None and workspace and not is_git_url(workspace):
        folder = Path(workspace)
    path = locations.absolute(goal.todos_from, folder)
    if path is None:
        raise BadInput("is relative, and there is no folder to start from. Write an absolute path")
    from loopx.inputs.plan import read_plan  # Only a plan needs the Markdown parser.

    name = path.removeprefix(f"{workspace}/")
    todos = read_plan(Path(path), name, goal.parallel > 1 and not goal.independent, notice)
    return [Entry(f"todos_from, line {line}", todo) for line, todo in todos]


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
    yield from host_mistakes(goal.host, goal.quota, spec.host.meter)
    if goal.review and goal.review.host and spec.review:
        for name, problem in host_mistakes(goal.review.host, goal.quota, spec.review.host.meter):
            yield Mistake(f"review.{name}", problem)
    yield from _acceptance_mistakes(goal)
    yield from _sandbox_mistakes(spec)
    yield from _trigger_mistakes(goal)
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
    on_a_branch = {
        "base": goal.base,
        "sync": goal.sync,
        "land": goal.land != "branch",
        "parallel": goal.parallel > 1,
        "review": goal.review,
        "accept_in": goal.accept_in == "checkout",
    }
    if not goal.given("workspace"):
        wanted = {"isolation": goal.isolation == "worktree", "copy": goal.copy_, **on_a_branch}
        for name in filter(wanted.get, wanted):
            yield Mistake(name, "needs a git repository. Add workspace, or remove it")
    elif workspace and is_git_url(workspace) and goal.isolation == "none":
        yield Mistake("isolation", '"none" works in a folder, and workspace is a URL. Remove it')
    elif goal.isolation == "none":
        for name in filter(on_a_branch.get, on_a_branch):
            yield Mistake(name, 'needs a branch, and isolation "none" makes none. Remove one')


def _acceptance_mistakes(goal: GoalFields) -> Iterator[Mistake]:
    if goal.metric and goal.metric.min_delta < 0:
        yield Mistake("metric.min_delta", "is negative. Write the size of the smallest real gain")
    if goal.metric and goal.given("accept") and not goal.accept:
        yield Mistake("accept", 'cannot be "human" beside a metric. Remove it, or add a gate')


def _sandbox_mistakes(spec: GoalSpec) -> Iterator[Mistake]:
    if not spec.sandbox:
        return
    for name, paths in (("read", spec.sandbox.read), ("write", spec.sandbox.write)):
        if "" in paths:
            yield Mistake(f"sandbox.{name}", "is relative. Outside a file, write an absolute path")
    in_python = {
        "host": spec.host.kind == "python",
        "review.host": spec.review and spec.review.host.kind == "python",
        "quota.provider": "://" not in (spec.quota.provider or "://"),
    }
    for name in filter(in_python.get, in_python):
        fix = "a URL" if name == "quota.provider" else "a command"
        yield Mistake(name, f"is a Python function, which a sandbox cannot confine. Use {fix}")


def _trigger_mistakes(goal: GoalFields) -> Iterator[Mistake]:
    if not (trigger := goal.trigger):
        return
    if not (given := trigger.given("cron", "every", "label")):
        yield Mistake("trigger", "does not say when to run. Add cron, every or label")
    for extra in given[1:]:
        yield Mistake(f"trigger.{extra}", f"is a second trigger, beside {given[0]}. Keep one")
    if trigger.given("timezone") and not trigger.given("cron"):
        yield Mistake("trigger.timezone", "applies only to a cron line. Add cron, or remove it")
    if trigger.label and not goal.given("workspace"):
        yield Mistake("trigger.label", "needs a repository on the forge. Add workspace")
    if len(goal.id) > _LONGEST_TEMPLATE_ID:
        problem = f"leaves no room for a run's suffix. Shorten it to {_LONGEST_TEMPLATE_ID}"
        yield Mistake("id", f"{problem} characters")


def _unless_explained(found: Iterable[Mistake], known: list[Mistake]) -> list[Mistake]:
    """Leave out what only follows from a known mistake in that field, or in a table around it."""
    places = {mistake.field for mistake in known}

    def is_explained(field: str) -> bool:
        return any(field[: step.start()] in places for step in re.finditer(r"^|[.\[]|$", field))

    return [mistake for mistake in found if not is_explained(mistake.field)]
