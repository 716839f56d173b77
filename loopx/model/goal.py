"""A goal as the ledger stores it.

`Goal` is what every decision reads, so it lists only what is open, and has no todo's text.
Definitions and closures are stored beside it.
"""

from enum import StrEnum

from msgspec import Struct, field

from loopx.model.action import Standing
from loopx.model.budget import Charge, Quota, Spend, Usage
from loopx.model.host import Conversation, Obstacle
from loopx.model.monitor import Monitor
from loopx.model.pull_request import PullRequest
from loopx.model.spec import DEFAULT_PRIORITY, GoalSpec, HostSpec, TodoSpec
from loopx.model.turn import OBJECTIVE as OBJECTIVE
from loopx.model.turn import Entry, LoopXTurnResultKind, MergeRequest, StallStep, Turn
from loopx.model.units import Millis
from loopx.model.workspace import Published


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
    LAND = "land"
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
    REVIEW = "review"
    PLATEAU = "plateau"


class Gate(Struct, omit_defaults=True):
    id: str
    cause: GateCause = GateCause.PLANNED
    headline: str = ""
    waits_for: tuple[str, ...] = ()
    blocks: str | None = field(default=None, name="holds")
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


class Remark(Struct, frozen=True, omit_defaults=True):
    about: str
    text: str
    by: str = ""
    ref: str = ""
    unchecked: bool = False


class Draft(Struct, omit_defaults=True):
    """What the turns on one todo have left for its next turn.

    A goal that runs one turn at a time keeps its held edits, wait and conversation for the
    goal as a whole, unless the merge queue has sent the todo back.
    """

    failure: Remark | None = None
    held: str = ""
    merging: str = ""
    """A commit that the next turn must merge."""
    losses: int = 0
    """How often its validated work could not be merged."""
    refusals: int = 0
    """By the reviewer."""
    wait: Delay | None = None
    unfinished: Remark | None = None
    conversation: Conversation | None = None
    conversation_for: str = ""
    slot: int = 0


class Score(Struct, frozen=True, array_like=True):
    turn_key: str
    score: float | None
    kept: bool
    summary: str


class MetricState(Struct, omit_defaults=True):
    baseline: float
    best: float
    misses: int = 0
    """Turns in a row with no gain."""
    scores: list[Score] = []


class BranchState(Struct, omit_defaults=True):
    """How a goal in git stands with its base. Only format 2 has it."""

    base: str = ""
    """The branch that was checked out at submission, for a goal that names no `base`."""
    accepts_in_checkout: bool = False
    """The default of `accept_in`, which a goal of format 1 does not get."""
    synced: str = ""
    """The last commit of the base that the branch is known to have."""
    tried: str = ""
    """The last commit of the base that the merge queue refused."""
    syncs: int = 0
    """Since the last turn, so that a busy base cannot keep turns from starting."""
    note: str = ""
    """Why the base was left out."""
    unlanded: str = ""
    """The commit of the base on which `land` failed."""
    landed: str = ""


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
    """The turn or chore that runs alone."""
    beside: list[Turn] = []
    """Those that run side by side."""
    last_number: int = 0
    """The highest number among the settled turns that ran side by side."""
    served_at: Millis = 0
    queue: list[Entry] = []
    requests: list[MergeRequest] = []
    writeback: Entry | None = None
    """How format 1 stores a queue of one. It is empty once the goal has been read."""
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
    least_allowance: Usage = Usage()
    """What the meter last refused, so that no turn starts that could not make one request."""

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

    drafts: dict[str, Draft] = {}
    dropped: int = 0
    """How many of the closed todos were dropped."""
    pause_reason: str = ""
    suspect: str = ""
    """The check that lacked a program or a package. It is tried for free before the next turn."""
    branch: BranchState | None = None
    metric: MetricState | None = None
    pull_request: PullRequest | None = None

    @property
    def base_branch(self) -> str:
        return self.branch.base if self.branch else ""


class Message(Struct, frozen=True, omit_defaults=True):
    number: int
    at: Millis
    by: str
    text: str
    is_reply: bool = False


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
    denials: tuple[str, ...] = ()
    """What the sandbox refused in the last turn."""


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
    def turns(self) -> list[Turn]:
        """Every turn and chore that is running."""
        return [self.state.turn] if self.state.turn else self.state.beside

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs, and nothing waits for the merge queue."""
        return not (self.turns or self.state.queue or self.state.requests)

    @property
    def accepts_in_checkout(self) -> bool:
        if self.spec.accept_in is not None:
            return self.spec.accept_in == "checkout"
        return self.state.branch is not None and self.state.branch.accepts_in_checkout

    @property
    def needs_a_persons_acceptance(self) -> bool:
        return self.spec.accept is None and self.spec.metric is None and self.spec.land != "pr"

    @property
    def forge_news_at(self) -> Millis | None:
        """When the goal last had news for its pull request or issue. Each change rings an alarm."""
        if (pull := self.state.pull_request) is None:
            return None
        return max(pull.changed_at, self.tally.since, *(gate.opened_at or 0 for gate in self.gates))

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

    def find_entry(self, turn_key: str) -> Entry | None:
        return next((entry for entry in self.state.queue if entry.turn.key == turn_key), None)

    def find_turn(self, turn_key: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.key == turn_key), None)

    def still_needs(self, turn: Turn) -> bool:
        """Whether what a turn works on is still to do. The objective always is."""
        return turn.todo_id is None or self.find_work(turn.todo_id) is not None

    def host_of(self, reviews: str) -> HostSpec:
        """The goal's host or, for a turn that reviews another, its reviewer."""
        return self.spec.review.host if reviews and self.spec.review else self.spec.host

    def update_turn(self, turn: Turn) -> None:
        """Store a running turn, in place of the one with its key if there is one."""
        if turn.beside:
            others = [each for each in self.state.beside if each.key != turn.key]
            self.state.beside = sorted([*others, turn], key=lambda each: each.epoch)
        else:
            self.state.turn = turn

    def draft(self, subject: str) -> Draft:
        """A todo's draft, or OBJECTIVE's, for writing to."""
        return self.state.drafts.setdefault(subject, Draft())

    def own_draft(self, subject: str) -> Draft | None:
        """The draft, if this todo keeps its held edits and its conversation to itself."""
        draft = self.state.drafts.get(subject)
        if subject and self.spec.parallel > 1:
            return draft or Draft()
        return draft if draft and (draft.held or draft.merging) else None

    def failure_of(self, subject: str | None) -> Remark | None:
        """The last failure on a todo. An older worker keeps only the goal's last."""
        if (draft := self.state.drafts.get(subject or OBJECTIVE)) and draft.failure:
            return draft.failure
        is_anothers = any(each.failure for each in self.state.drafts.values())
        return None if is_anothers and (subject or self.has_open_todos) else self.journal.failure

    def branch(self) -> BranchState:
        """The state of the branch, for writing to."""
        if self.state.branch is None:
            self.state.branch = BranchState()
        return self.state.branch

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
