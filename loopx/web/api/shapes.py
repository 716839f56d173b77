"""The small bodies that the API takes, and the fields of its answers that programs rely on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, StrictStr

from loopx.inputs.section import Section
from loopx.model.action import Standing
from loopx.model.goal import GoalStatus, TodoStatus
from loopx.model.spec import TodoKind


class AnswerFields(Section):
    """A person's answer at a gate."""

    note: StrictStr = ""
    """Reaches the next prompt. Rejecting `accept` needs one, and it becomes a todo."""


class MessageFields(Section):
    """A message to a goal."""

    text: StrictStr


class PreferenceFields(Section):
    """Advice for later prompts."""

    text: StrictStr
    scope: Literal["goal", "workspace", "all"] | None = None
    goal_id: StrictStr | None = None
    workspace: StrictStr | None = None
    source: StrictStr | None = None
    """Where the advice came from. Default: who acts."""
    expires: StrictStr | StrictFloat | None = None
    """A duration, such as "30 days"."""


class FeedbackFields(Section):
    """A rating of one turn."""

    text: StrictStr
    good: StrictBool
    scope: Literal["goal", "workspace", "all"] = "goal"


class PollFields(Section):
    """An observation for a monitor, as `loopx quota monitor-poll` takes it."""

    todo_id: StrictStr | None = None
    target_key: StrictStr | None = None
    result_hash: StrictStr | None = None
    material_change: StrictBool = False
    next_agent_todo: StrictStr | None = None
    reason_summary: StrictStr | None = None
    """The observation's text."""
    source: StrictStr = "quota-monitor"
    turn_instance_id: StrictStr | None = None
    """The same id gives one record and one follow-up."""
    execute: StrictBool = False
    """Without it, nothing is stored."""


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
    evidence: dict[str, Any]


class Event(_Answer):
    seq: int
    at: str
    kind: str
    """A "turn" also has turn_key, todo_id, result_kind, summary, usage, detail and diff."""
