"""The shape of a status payload, as far as a decision reads it. Other fields are ignored."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from loopx.model.fleet import Worker
from loopx.model.goal import GateCause, GoalState, GoalStatus, TodoStatus
from loopx.model.host import Obstacle
from loopx.model.spec import Command, TodoKind

Amount: TypeAlias = int | float | str
"""A number, or text that `loopx.model.units` reads."""
Moment: TypeAlias = Annotated[datetime, Meta(tz=True)]


class SpendEntry(Struct, frozen=True, forbid_unknown_fields=True):
    turns: Amount = 0
    tokens: Amount = 0
    usd: Amount = 0


class LimitsEntry(Struct, frozen=True):
    window: Amount | None = None
    turns: Amount | None = None
    tokens: Amount | None = None
    usd: Amount | None = None
    turn_tokens: Amount | None = None
    turn_usd: Amount | None = None


class QuotaEntry(LimitsEntry, frozen=True, forbid_unknown_fields=True):
    turns: Amount | None = 50
    compute: Annotated[float, Meta(ge=0, le=1)] = 1.0
    replies: Amount = 20
    pool: str | None = None
    provider: str | None = None
    state: Literal["eligible", "paused", "blocked"] = "eligible"


class WaiterEntry(Struct, frozen=True):
    goal_id: str
    served_at: Moment
    wants: SpendEntry


class PoolEntry(LimitsEntry, frozen=True, kw_only=True):
    name: str
    used: SpendEntry = SpendEntry()
    reserved: SpendEntry = SpendEntry()
    renews_at: Moment | None = None
    first_in_line: WaiterEntry | None = None


class TodoEntry(Struct):
    id: str | None = None
    text: str = ""
    kind: TodoKind | None = None
    status: TodoStatus = TodoStatus.OPEN
    priority: int | str = 2
    after: tuple[str, ...] = ()
    waits_for: tuple[str, ...] | None = None
    needs: tuple[str, ...] = ()
    fallback: str | None = None
    cause: GateCause = GateCause.PLANNED
    blocks: str | None = None
    command: Command | None = None
    url: str | None = None
    file: str | None = None
    every: Amount | None = None
    cron: str | None = None
    interval: Amount | None = None
    on_change: str | None = None
    watch_only: bool = False
    next_due_at: Moment | None = None
    polls: int = 0
    errors: int = 0
    error: str = ""


class Internal(Struct):
    """The ledger's own state, which `loopx status` passes along. Its fields are not public."""

    state: GoalState
    order: list[str] = []


class GoalEntry(Struct):
    id: str
    status: GoalStatus = GoalStatus.ACTIVE
    workspace: str | None = None
    accept: Command | None = None
    protect: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    parallel: Annotated[int, Meta(ge=1)] = 1
    land: Literal["branch", "merge", "pr"] = "branch"
    review: dict[str, Any] | None = None
    metric: dict[str, Any] | None = None
    quota: QuotaEntry = QuotaEntry()
    spent: SpendEntry = SpendEntry()
    todos: list[TodoEntry] = []
    monitors: list[TodoEntry] = []
    gates: list[TodoEntry] = []
    source_hash: str | None = None
    folder_holder: str | None = None
    obstacle: Obstacle | None = field(default=None, name="trouble")
    internal: Internal | None = None


class LinkEntry(Struct):
    status: GoalStatus = GoalStatus.ACTIVE
    after: tuple[str, ...] = ()


class StatusEntry(Struct):
    goals: Any = ()
    """Left as it is: only the goals that a decision needs are read."""
    now: Moment | None = None
    pools: list[PoolEntry] = []
    workers: tuple[Worker, ...] = ()
