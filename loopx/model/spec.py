"""What a person asked for: a goal file, once it has been checked.

Records are stored without their defaults, so changing a default changes the stored format.
"""

from enum import StrEnum
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from loopx.model.budget import Quota
from loopx.model.units import MINUTE, SECOND, Micros, Millis

Command: TypeAlias = str | tuple[str, ...]
"""Text is run by `sh -c`. A list is run with no shell."""

DEFAULT_PRIORITY = 2
ACCEPT_GATE = "accept"
MADE_BY_LOOPX = "@"
"""Marks the ids that LoopX makes up. No goal file can use it, so they never collide."""


class Prices(Struct, frozen=True, omit_defaults=True):
    """The cost of a million tokens, for a host that reports no money."""

    input: Micros
    output: Micros
    cached_input: Micros | None = None
    cache_write: Micros | None = None


class HostSpec(Struct, frozen=True, omit_defaults=True):
    kind: str = "command"
    command: Command | None = None
    """What a command host runs. For an agent program, the program to use in place of PATH's."""
    callable: str | None = None
    timeout: Millis = 30 * MINUTE
    env: tuple[str, ...] = ()
    model: str | None = None
    tools: tuple[str, ...] | None = None
    args: tuple[str, ...] = ()
    prices: Prices | None = None
    options: dict[str, Any] = {}
    """Settings of a third party's host."""
    meter: bool = False
    """Model calls go through LoopX, which keeps the key."""


class SandboxSpec(Struct, frozen=True, omit_defaults=True):
    """What a sandboxed goal's programs may reach, beyond their workspace."""

    network: tuple[str, ...] = ()
    setup_network: tuple[str, ...] = ("*",)
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()


class ReviewSpec(Struct, frozen=True, omit_defaults=True):
    host: HostSpec
    instructions: str = ""
    rounds: int = 3
    """Refusals of one todo before a person is asked."""


class MetricSpec(Struct, frozen=True, omit_defaults=True):
    command: Command
    better: Literal["lower", "higher"]
    target: float | None = None
    min_delta: float = 0
    patience: int = 3
    """Turns in a row with no gain that end the goal."""


class TriggerSpec(Struct, frozen=True, omit_defaults=True):
    """Exactly one of `cron`, `every` and `label` is set."""

    cron: str | None = None
    timezone: str = "UTC"
    every: Millis | None = None
    label: str | None = None


class GoalSpec(Struct, frozen=True, omit_defaults=True):
    objective: str = ""
    host: HostSpec = HostSpec()
    quota: Quota = Quota()
    workspace: str | None = None
    """An absolute folder or a git URL. None: a fresh folder under the worker's home."""
    isolation: str | None = None
    """Either "worktree" or "none". None: a worktree if the folder is in a git repository."""
    base: str | None = None
    copy: tuple[str, ...] = ()
    setup: Command | None = None
    validate: Command | None = None
    accept: Command | None = None
    """None: a person accepts, at a gate."""
    check_timeout: Millis = 30 * MINUTE
    protect: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    accept_in: Literal["checkout", "workspace"] | None = None
    """None: the goal file does not say."""
    protect_existing: tuple[str, ...] = ()
    sync: bool = False
    land: Literal["branch", "merge", "pr"] = "branch"
    parallel: int = 1
    sandbox: SandboxSpec | None = None
    review: ReviewSpec | None = None
    metric: MetricSpec | None = None

    @property
    def place(self) -> tuple[str | None, bool]:
        """Where the goal works. What was proved in one place is not proved in another."""
        return self.workspace, self.isolation == "none"


class TodoKind(StrEnum):
    WORK = "work"
    MONITOR = "monitor"
    GATE = "gate"


class MonitorMode(StrEnum):
    WAIT = "wait"
    ON_CHANGE = "on_change"
    WATCH_ONLY = "watch_only"


class MonitorSpec(Struct, frozen=True, omit_defaults=True):
    """At most one probe. With none, the monitor is fed from outside and has no schedule."""

    mode: MonitorMode = MonitorMode.WAIT
    command: Command | None = None
    url: str | None = None
    file: str | None = None
    every: Millis | None = None
    cron: str | None = None
    timezone: str = "UTC"
    timeout: Millis = 30 * SECOND
    expires_after: Millis | None = None
    """Counted from when the monitor starts."""
    expires_at: Millis | None = None
    expect: str | None = None
    """Text that a URL's page must contain for the poll to succeed."""
    headers: dict[str, str] = {}
    """For a URL: each header, and the worker's variable that has its value."""
    secret: str | None = None
    """The web server's variable that has the secret of this monitor's own webhook."""

    @property
    def has_probe(self) -> bool:
        return bool(self.command or self.url or self.file)

    @property
    def keeps_goal_open(self) -> bool:
        return self.mode is not MonitorMode.WATCH_ONLY


class TodoSpec(Struct, frozen=True, omit_defaults=True):
    """The definition of a piece of work, a gate or a monitor."""

    id: str
    text: str
    """For an on-change monitor, the text of the todo that a change adds."""
    kind: TodoKind = TodoKind.WORK
    priority: int = DEFAULT_PRIORITY
    after: tuple[str, ...] = ()
    validate: Command | None = None
    needs: tuple[str, ...] = ()
    fallback: str | None = None
    monitor: MonitorSpec | None = None
    done: bool = False
    """Ticked already, in a checklist."""
    context: str = ""
    """What a plan says around this item, and where. Editing it reopens nothing."""


class Submission(Struct, frozen=True):
    id: str
    spec: GoalSpec
    todos: tuple[TodoSpec, ...] = ()
    """Work in file order, then monitors, then gates."""


class Template(Submission, frozen=True, kw_only=True):
    """A goal file with a `[trigger]`. Each run is a goal made from it."""

    trigger: TriggerSpec


def is_git_url(workspace: str) -> bool:
    """True for `scheme://...` and for git's short form, `user@host:path`."""
    return not workspace.startswith(("/", ".", "~")) and ":" in workspace.partition("/")[0]
