"""A goal as the ledger holds it.

`Goal` is what every decision reads, so it lists only what is open, and holds no todo's text.
Definitions and closures are stored beside it.
"""

from enum import StrEnum

from msgspec import Struct, field

from loopx.model.action import Standing
from loopx.model.budget import Charge, Quota, Spend, Usage
from loopx.model.host import Conversation, Obstacle
from loopx.model.monitor import Monitor
from loopx.model.pull_request import PullRequest
from loopx.model.spec import DEFAULT_PRIORITY, GoalSpec, TodoSpec
from loopx.model.turn import LoopXTurnResultKind, StallStep, Turn, Writeback
from loopx.model.units import Millis
from loopx.model.workspace import Published

OBJECTIVE = ""
"""Stands in for a todo's id, in turns that work on the objective itself."""


class GoalStatus(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    COMPLETE = "complete"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self is GoalStatus.COMPLETE or self is GoalStatus.CANCELLED


class Phase(StrEnum):
    """What comes next once nothing is open."""

    PLAN = "plan"
    PURSUE = "pursue"
    ACCEPT = "accept"
    CLOSE_GAP = "close_gap"
    DELIVERED = "delivered"
    """`accept` has passed, and the pull request decides the rest."""


class Work(Struct, array_like=True, omit_defaults=True, gc=False):
    id: str
    terms: str = ""
    """A digest of its definition."""
    priority: int = DEFAULT_PRIORITY
    waits_for: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    has_fallback: bool = False


class GateCause(StrEnum):
    PLANNED = "planned"
    QUESTION = "question"
    STALL = "stall"
    ACCEPTANCE = "acceptance"
    WRITEBACK = "writeback"
    EXPIRY = "expiry"


class Gate(Struct, omit_defaults=True):
    id: str
    cause: GateCause = GateCause.PLANNED
    headline: str = ""
    waits_for: tuple[str, ...] = ()
    holds: str | None = None
    """The todo whose turn raised it, or OBJECTIVE."""
    opened_at: Millis | None = None


OpenTodo = Work | Gate | Monitor


class Ladder(Struct, omit_defaults=True):
    """How close one todo is to a stall, and what has been tried."""

    runs: tuple[LoopXTurnResultKind, ...] = ()
    tried: tuple[StallStep, ...] = ()
    next: StallStep | None = None


class Delay(Struct, frozen=True):
    until: Millis
    reason: str
    streak: int = 1


class HealthMark(Struct, frozen=True):
    obstacle: Obstacle = field(name="trouble")
    recheck_at: Millis
    streak: int = 1


class Veto(Struct, frozen=True):
    """A quota provider's "no"."""

    action: str
    reason: str
    recheck_at: Millis
    streak: int = 1


class GoalState(Struct, omit_defaults=True):
    created_at: Millis = 0
    status: GoalStatus = GoalStatus.ACTIVE
    ended_at: Millis | None = None
    phase: Phase = Phase.ACCEPT
    submitted: str = ""
    """A digest of the last submission."""
    submitted_quota: Quota = Quota()
    """So that submitting again does not undo `quota set`."""
    serial: int = 0
    """Numbers the todos and messages that are added along the way."""
    closed: int = 0
    asked_to_accept: bool = False

    epoch: int = 0
    turn: Turn | None = None
    served_at: Millis = 0
    writeback: Writeback | None = None
    last_published: Published | None = None
    held: str = ""
    held_for: str = OBJECTIVE
    """The todo whose turn left the held edits."""
    folder: str | None = None
    """The real folder that the guard covers; "" for none; None until a worker has looked."""
    own_folder: str = ""
    """Where a goal with no workspace was given one."""

    spent: Spend = Spend()
    spent_on_replies: Spend = Spend()
    charges: list[Charge] = []
    last_usage: Usage = Usage()

    backoff: Delay | None = None
    """The host failed or is limited, so nothing can run."""
    wait: Delay | None = None
    """The host asked to wait. Replies still run."""
    health: HealthMark | None = None
    veto: Veto | None = None
    ladders: dict[str, Ladder] = {}
    debt_paid: bool = False
    unanswered: int = 0
    failed_replies: int = 0
    announced: Standing | None = None

    base_branch: str = ""
    """The branch that was checked out at submission, for a goal that names no `base`."""
    pull_request: PullRequest | None = None


class Message(Struct, frozen=True, omit_defaults=True):
    number: int
    at: Millis
    by: str
    text: str
    is_reply: bool = False


class Remark(Struct, frozen=True, omit_defaults=True):
    about: str
    text: str
    by: str = ""
    ref: str = ""


class Journal(Struct, omit_defaults=True):
    """What the next prompt is told. Each list keeps only its latest entries."""

    verified: list[Remark] = []
    answers: list[Remark] = []
    messages: list[Message] = []
    failure: Remark | None = None
    unfinished: Remark | None = None
    """What the last turn said, if it stopped to ask or wait."""
    gap: str = ""
    """What `accept` printed when it last failed."""
    evidence: str = ""
    """What the checks printed when they last passed."""
    conversation: Conversation | None = None
    conversation_for: str = ""


class Tally(Struct, omit_defaults=True):
    """Totals over the goal's life, which do not depend on its capped history."""

    standing: Standing = Standing.READY
    since: Millis = 0
    time: dict[Standing, Millis] = {}
    events: int = 0
    results: dict[LoopXTurnResultKind, int] = {}
    turn_time: Millis = 0
    host_time: Millis = 0
    check_time: Millis = 0
    interventions: int = 0


class Goal(Struct):
    id: str
    spec: GoalSpec
    state: GoalState = field(default_factory=GoalState)
    work: list[Work] = []
    """In the order in which it is taken."""
    gates: list[Gate] = []
    monitors: list[Monitor] = []
    journal: Journal = field(default_factory=Journal)
    tally: Tally = field(default_factory=Tally)

    @property
    def open_gates(self) -> list[Gate]:
        return [gate for gate in self.gates if not gate.waits_for]

    @property
    def has_open_todos(self) -> bool:
        return bool(self.work or self.gates) or any(m.keeps_goal_open for m in self.monitors)

    def find_work(self, todo_id: str | None) -> Work | None:
        return next((work for work in self.work if work.id == todo_id), None) if todo_id else None

    def find_gate(self, gate_id: str) -> Gate | None:
        return next((gate for gate in self.gates if gate.id == gate_id), None)

    def find_monitor(self, monitor_id: str) -> Monitor | None:
        return next((monitor for monitor in self.monitors if monitor.id == monitor_id), None)

    def waits_of(self, todo_id: str) -> tuple[str, ...]:
        """What an open todo of any kind waits for."""
        return next(todo.waits_for for todo in self.open_todos() if todo.id == todo_id)

    def give_up_held_edits(self) -> None:
        self.state.held, self.journal.unfinished = "", None

    def open_todos(self) -> list[OpenTodo]:
        return [*self.work, *self.gates, *self.monitors]


class TodoStatus(StrEnum):
    OPEN = "open"
    DONE = "done"
    DROPPED = "dropped"


FROM_FILE = "file"
FROM_LOOPX = "loopx"
FROM_HOST = "host"
BY_EXPIRY = "expiry"


class Definition(Struct, frozen=True, omit_defaults=True):
    spec: TodoSpec
    position: int
    added_by: str = FROM_FILE


class Closure(Struct, frozen=True, omit_defaults=True):
    status: TodoStatus
    at: Millis
    by: str
    note: str = ""
    unchecked: bool = False
    rejected: bool = False
    """It went with a planned or expiry gate that was rejected, and later work can call it back."""
    gate: str | None = None
    """For a wait that expired, the gate that asks whether to go on without it."""


class Archive(Struct):
    """Every todo that a goal has had, and how each closed one ended."""

    definitions: dict[str, Definition] = {}
    closures: dict[str, Closure] = {}
