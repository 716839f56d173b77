"""A turn while it runs, and how it came out."""

from enum import StrEnum

from msgspec import Struct, field

from loopx.model.action import Action
from loopx.model.budget import Allowance, Spend, Usage
from loopx.model.host import Conversation, HostResult, Obstacle
from loopx.model.process import StopReason
from loopx.model.text import one_line
from loopx.model.units import Millis
from loopx.model.workspace import Sealed

OBJECTIVE = ""
"""Stands in for a todo's id, in turns that work on the objective itself."""


class LoopXTurnResultKind(StrEnum):
    VALIDATED_PROGRESS = "validated_progress"
    VALIDATED_COMPLETION = "validated_completion"
    HOST_FAILURE = "host_failure"
    VALIDATION_FAILED = "validation_failed"
    WRITEBACK_FAILED = "writeback_failed"
    QUOTA_SPEND_FAILED = "quota_spend_failed"
    REPAIR_REQUIRED = "repair_required"
    REPLAN_REQUIRED = "replan_required"
    USER_ACTION_REQUIRED = "user_action_required"
    WAIT = "wait"

    @property
    def is_validated(self) -> bool:
        return self.startswith("validated_")


class Chore(StrEnum):
    """Free work that needs a lease, and no host."""

    ACCEPT = "accept"
    MERGE = "writeback"
    BASELINE = "baseline"
    LAND = "land"


class StallStep(StrEnum):
    """A step of the stall ladder."""

    REPAIR = "repair"
    REPLAN = "replan"
    PERSON = "person"


class Check(Struct, frozen=True, omit_defaults=True):
    """One run of `setup`, a `validate`, the metric or `accept`."""

    name: str
    command: str
    passed: bool
    output: str = ""
    ending: str = ""
    """How it ended, such as "exit 1"."""
    missing: Obstacle | None = None
    """It failed for want of a program or a package, which says nothing about the work."""

    @property
    def transcript(self) -> str:
        return "\n".join(filter(None, (f"$ {self.command}", self.output, f"[{self.ending}]")))

    @property
    def failure(self) -> str:
        said = one_line(self.output.rpartition("\n")[2], 200)
        return f"{self.name} failed: {f'{said} ({self.ending})' if said else self.ending}"


NO_COMMIT = "none"
"""Stands in for the commit of an entry that turned out to change nothing in git."""


class MergeResult(Struct, frozen=True):
    """What the merge queue made of one entry or request."""

    key: str
    """An entry's turn key, or a request's commit."""
    commit: str = ""
    """Where it is on the branch. Empty if it was refused."""
    summary: str = ""
    detail: str = ""
    score: float | None = None
    is_at_fault: bool = True
    """False if what was refused fails its checks by itself, whatever the branch has."""
    sealed: Sealed | None = None
    """The entry's commit, if it has only now been made and must wait for its review."""


class Outcome(Struct, frozen=True, omit_defaults=True):
    """All that settling needs to know of a turn or a chore."""

    kind: LoopXTurnResultKind
    summary: str = ""
    detail: str = ""
    """The output of the checks, or of a host that failed."""
    result: HostResult | None = None
    usage: Usage = Usage()
    reached_host: bool = True
    obstacle: Obstacle | None = field(default=None, name="trouble")
    stopped: StopReason | None = None
    unchecked: bool = False
    accepted: bool | None = None
    """What `accept` said, if it ran."""
    sealed: Sealed | None = None
    writeback_error: str = ""
    """Why validated work could not be committed or published."""
    held: str | None = None
    """The unvalidated edits that the next turn starts from. None: the same as before."""
    set_aside: str = ""
    host_version: str = ""
    conversation: Conversation | None = None
    host_time: Millis = 0
    check_time: Millis = 0
    checks: tuple[Check, ...] = ()
    changed: bool = False
    score: float | None = None
    published: bool = False
    """`sealed` is on the branch already, and needs no place in the merge queue."""
    denials: tuple[str, ...] = ()
    needed: Usage = Usage()
    """If the meter stopped the host, the least allowance with which it could have gone on."""
    tip: str = ""
    """The commit that `accept` ran on, or that landed."""
    base: str = ""
    """The base's tip, if the turn looked at it."""
    is_behind: bool = False
    """The branch must take in `base` before this can be tried again."""
    merges: tuple[MergeResult, ...] = ()

    @property
    def is_refused(self) -> bool:
        """Whether the host failed by its own fault, and was not merely cut short."""
        failures = (LoopXTurnResultKind.VALIDATION_FAILED, LoopXTurnResultKind.HOST_FAILURE)
        return self.kind in failures and self.stopped is None and self.obstacle is None

    @property
    def verdict(self) -> str | None:
        """The reviewer's verdict, if it ended its turn by itself."""
        counts = self.kind in (
            LoopXTurnResultKind.VALIDATED_PROGRESS,
            LoopXTurnResultKind.VALIDATION_FAILED,
        )
        return self.result.verdict if self.result and counts else None

    @property
    def result_kind(self) -> LoopXTurnResultKind:
        return LoopXTurnResultKind.WRITEBACK_FAILED if self.writeback_error else self.kind


class Turn(Struct, frozen=True, omit_defaults=True):
    """The owner of a lease and a workspace: a host's turn, or a chore."""

    key: str
    epoch: int
    started_at: Millis
    worker: str
    site: str
    terms: str
    """A digest of the todo and the checks. If it changes, this turn cannot complete the todo."""
    action: Action = Action.QUIET
    chore: Chore | None = None
    todo_id: str | None = None
    stall_step: StallStep | None = field(default=None, name="rung")
    uses_fallback: bool = False
    host: str = ""
    allowance: Allowance = Allowance()
    pool: str | None = None
    folder: str = ""
    last_message: int = 0
    verdict: Outcome | None = None
    """Recorded before the branch moves, so that a successor can finish without a host."""
    format: int = 1
    """The newest stored format that its worker reads."""
    slot: int = 0
    """Which of the goal's workspaces it has."""
    beside: bool = False
    """Other turns of the goal may run at the same time."""
    reviews: str = ""
    """For a review, the key of the turn whose commit it reads."""
    abandoned: bool = False
    """Its todo was dropped while it ran."""

    @property
    def reservation(self) -> Spend:
        return Spend(1, self.allowance.tokens or 0, self.allowance.micros or 0)

    @property
    def only_reads(self) -> bool:
        """Whether it is a reply or a review, whose edits are discarded."""
        return self.action is Action.REPLY or self.action is Action.REVIEW

    @property
    def subject(self) -> str:
        """Its todo's id, or OBJECTIVE."""
        return self.todo_id or OBJECTIVE


class Entry(Struct, omit_defaults=True):
    """Validated work in the merge queue."""

    turn: Turn
    outcome: Outcome
    failures: int = 0
    """Of git, in a row."""
    retry_at: Millis = 0
    error: str = ""
    approved: bool = False
    """By its reviewer, or by a person in the reviewer's place."""
    failed_reviews: int = 0

    @property
    def is_safe(self) -> bool:
        """Whether the work is in a commit, and not just in one worker's files."""
        return bool(self.outcome.sealed or self.outcome.held)


class RequestKind(StrEnum):
    SYNC = "sync"
    MERGE = "merge"
    REVERT = "revert"


class MergeRequest(Struct, frozen=True):
    """A change for the branch that no turn made. It goes ahead of the queue's entries."""

    kind: RequestKind
    commit: str
    what: str
    """For people and prompts, such as "the new commits of main"."""
    turn_key: str | None = None
    todo_id: str | None = None
    """For a revert: the turn, and the todo that must undo it if git cannot."""
