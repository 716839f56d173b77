"""The fields of the API's answers that programs rely on, for the OpenAPI document."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from loopx.model.action import Standing
from loopx.model.goal import GoalStatus, TodoStatus
from loopx.model.spec import TodoKind


class _Answer(BaseModel):
    """Only describes: answers are the client's documents, which have more fields."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class Mistake(_Answer):
    field: str
    """Such as `todos[2].after`."""
    problem: str


class Problem(_Answer):
    error: str
    mistakes: list[Mistake]


class Created(_Answer):
    id: str


class Spend(_Answer):
    turns: int
    tokens: int
    usd: float


class Todo(_Answer):
    id: str
    kind: TodoKind
    status: TodoStatus
    text: str


class Blocker(_Answer):
    cause: str
    reason: str
    remedy: str
    """The command that lifts it."""
    lifts_at: str | None
    needs_person: bool


class _GoalState(_Answer):
    id: str
    objective: str
    status: GoalStatus
    standing: Standing
    quota: dict[str, Any]
    quota_version: str
    """Pass it as `if_version`, to change the budget only if it is still this one."""
    spent: Spend
    """Over the goal's whole life."""
    used: Spend
    """What counts against its limits now."""


class Goal(_GoalState):
    todos: list[Todo]


class Summary(_GoalState):
    todos_open: int
    todos_closed: int
    reason: str
    """Why it is or is not running."""
    blockers: list[Blocker]


class GoalList(_Answer):
    total: int
    goals: list[Summary]


class Decision(_Answer):
    should_run: bool
    reason: str
    effective_action: str
    selected_todo_id: str | None
    blockers: list[Blocker]


class Gate(_Answer):
    goal_id: str
    id: str
    cause: str
    text: str
    version: str
    """Pass it as `if_version`, to answer only if the gate is still as it was shown."""
    evidence: dict[str, Any]


class Event(_Answer):
    seq: int
    at: str
    kind: str
    """A "turn" also has turn_key, todo_id, result_kind, summary, usage, detail and diff."""


ANSWERS: dict[str, Any] = {
    "submit": Summary,
    "goals": GoalList,
    "summaries": list[Summary],
    "goal": Goal,
    "wait": Goal,
    "should_run": Decision,
    "history": list[Event],
    "gates": list[Gate],
    "add_todo": Created,
    "prefer": Created,
    "feedback": Created,
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": meaning}
    for status, meaning in {
        401: "The token is missing, wrong, expired or revoked.",
        403: "The token's role does not allow it.",
        404: "Nothing has that id.",
        409: "The present state rules it out, or is no longer that of `if_version`.",
        413: "The body is too large.",
        422: "A field is wrong. Nothing changed.",
        429: "Too many wrong tokens have come from this address.",
        503: "Redis cannot be reached. Try again.",
    }.items()
}
