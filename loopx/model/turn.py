"""A turn while it runs, and how it came out."""

from enum import StrEnum

from msgspec import Struct, field

from loopx.model.action import Action
from loopx.model.budget import Allowance, Spend, Usage
from loopx.model.host import Conversation, HostResult, Obstacle
from loopx.model.process import StopReason
from loopx.model.units import Millis
from loopx.model.workspace import Sealed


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
    """Free work that needs the lease, and no host."""

    ACCEPT = "accept"
    WRITEBACK = "writeback"


class StallStep(StrEnum):
    """A step of the stall ladder."""

    REPAIR = "repair"
    REPLAN = "replan"
    PERSON = "person"


class Outcome(Struct, frozen=True, omit_defaults=True):
    """All that settling needs to know of a turn."""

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
    """Why validated work is not on the branch."""
    held: str | None = None
    """The unvalidated edits that the next turn starts from. None: the same as before."""
    set_aside: str = ""
    host_version: str = ""
    conversation: Conversation | None = None
    host_time: Millis = 0
    check_time: Millis = 0

    @property
    def is_refused(self) -> bool:
        """The host failed by its own fault, and was not merely cut short."""
        failures = (LoopXTurnResultKind.VALIDATION_FAILED, LoopXTurnResultKind.HOST_FAILURE)
        return self.kind in failures and self.stopped is None and self.obstacle is None

    @property
    def result_kind(self) -> LoopXTurnResultKind:
        return LoopXTurnResultKind.WRITEBACK_FAILED if self.writeback_error else self.kind


class Turn(Struct, frozen=True, omit_defaults=True):
    """The holder of a goal's lease and workspace guard: a host's turn, or a chore."""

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

    @property
    def reservation(self) -> Spend:
        return Spend(1, self.allowance.tokens or 0, self.allowance.micros or 0)


class Writeback(Struct, omit_defaults=True):
    """Validated work that has not reached the branch yet."""

    turn: Turn
    outcome: Outcome
    failures: int = 0
    retry_at: Millis = 0
    error: str = ""

    @property
    def is_safe(self) -> bool:
        """Whether the work is in a commit, and not just in one worker's files."""
        return bool(self.outcome.sealed or self.outcome.held)
