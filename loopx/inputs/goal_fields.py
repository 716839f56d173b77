"""The fields of a goal, as pydantic models. Their docstrings are the JSON Schema's descriptions.

Each default comes from the record that stores the field.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from loopx.inputs import field_types as t
from loopx.inputs import values
from loopx.inputs.section import Section
from loopx.model.budget import Quota
from loopx.model.spec import (
    DEFAULT_PRIORITY,
    GoalSpec,
    HostSpec,
    MetricSpec,
    MonitorSpec,
    ReviewSpec,
    SandboxSpec,
    TriggerSpec,
)

_ELSEWHERE = {
    "budget": "quota",
    "depends_on": "after",
    "description": "text",
    "interval": "every",
    "name": "id",
    "schedule": "cron",
    "tasks": "todos",
    "title": "text",
}


class _Table(Section):
    @classmethod
    def advice_on_unknown(cls, name: str) -> str:
        if _ELSEWHERE.get(name) in cls.names():
            return f'Did you mean "{_ELSEWHERE[name]}"?'
        if name in GoalFields.names():
            return "It belongs at the top level: in TOML, above the first [table]"
        if cls is GoalFields and name in QuotaFields.names():
            return "It belongs under quota"
        if cls is GoalFields and name in HostFields.names():
            return "It belongs under host"
        return super().advice_on_unknown(name)


class PriceFields(_Table):
    """Dollars for a million tokens."""

    input: t.Money
    """The price of input tokens."""
    output: t.Money
    """The price of output tokens."""
    cached_input: t.Money | None = None
    """The price of cached input tokens. Default: that of input."""
    cache_write: t.Money | None = None
    """The price of input tokens that are written to the cache."""


class HostFields(_Table):
    """The program that takes the goal's turns."""

    shorthand = "kind"

    kind: t.Word | None = None
    """command, python, claude, codex, acp or a plug-in. Optional with command or callable."""
    command: t.Command | None = None
    """What a command or acp host runs. For claude and codex, a program in place of PATH's."""
    callable: t.Function | None = None
    """What a python host calls, as "module:function"."""
    timeout: t.Duration = HostSpec().timeout
    """The longest that one turn may take."""
    env: t.Variables = ()
    """Names of further worker variables to pass on."""
    model: t.Word | None = None
    """The model that the agent program uses."""
    tools: t.Words | None = None
    """The tools that the agent program may use, in place of the default set."""
    args: t.Arguments = ()
    """Further arguments for the agent program."""
    prices: PriceFields | None = None
    """What tokens cost, in place of the built-in prices. For claude, codex or a metered host."""
    meter: t.Flag = False
    """Model calls go through LoopX, which holds the key and enforces the budget."""
    options: t.Options = Field(default_factory=dict)
    """The settings of a plug-in's host."""


class LimitFields(_Table):
    """Limits that can also be changed while a goal runs."""

    compute: t.Share = Quota().compute
    """From 0 to 1: scales the limits, and 0 pauses the goal."""
    window: t.Window = None
    """The rolling period that the limits cover. The default, "total", never renews."""
    turns: t.CountLimit = Quota().turns
    """Turns in the window, or "unlimited"."""
    tokens: t.CountLimit = None
    """Tokens in the window. Default: unlimited."""
    usd: t.MoneyLimit = None
    """Dollars in the window. Default: unlimited."""
    turn_tokens: t.CountLimit = None
    """The most tokens that one turn may use."""
    turn_usd: t.MoneyLimit = None
    """The most dollars that one turn may use."""
    replies: t.Count = Quota().replies
    """Inbox replies in the window, outside the other limits."""


class QuotaFields(LimitFields):
    """What the goal may spend."""

    pool: t.Name | None = None
    """A budget shared with other goals."""
    provider: t.Provider | None = None
    """An outside veto on each turn: a URL, or "module:function"."""


class EntryFields(_Table):
    """What todos, monitors and gates have in common."""

    shorthand: ClassVar[str | None] = "text"

    id: t.Name | None = None
    """What `after` and commands call it. Default: made from its text."""
    priority: t.Priority = DEFAULT_PRIORITY
    """From 0 (first) to 4, or P0 to P4. Equals go in file order."""
    after: t.Names = ()
    """Ids of the todos, gates and monitors that must be done first."""


class TodoFields(EntryFields):
    """A piece of work for the host."""

    text: t.Text
    """What is to be done."""
    validate_: t.Command | None = Field(None, alias="validate")
    """A command that proves this todo."""
    needs: t.Capabilities = ()
    """Capabilities that a worker must have."""
    fallback: t.Text | None = None
    """What to do instead, while no live worker has them."""


class MonitorFields(EntryFields):
    """Something outside to wait for or to watch. With no probe, it is fed from outside."""

    shorthand = None

    text: t.Text | None = None
    """How it is shown. Default: made from its probe."""
    command: t.Command | None = None
    """A probe that succeeds with exit status 0."""
    url: t.WebUrl | None = None
    """A probe that succeeds with HTTP 2xx."""
    file: t.Word | None = None
    """A probe that succeeds when the file exists."""
    every: t.Duration | None = None
    """The time between polls. Default: 1m."""
    cron: t.Cron | None = None
    """When to poll, in place of `every`: "0 9 * * 1-5"."""
    timezone: t.Timezone = MonitorSpec().timezone
    """The zone of the cron line."""
    timeout: t.Duration = MonitorSpec().timeout
    """The longest that one poll may take."""
    expires: t.Expiry = Field(values.Expiry())
    """When to give up: a duration, or a time with its zone."""
    on_change: t.FollowUp | None = None
    """The text of a todo to add on each change, in place of waiting for success."""
    watch_only: t.Flag = False
    """Only record changes."""
    expect: t.Text | None = None
    """Text that the url's page must hold for a poll to succeed."""
    headers: t.Headers = Field(default_factory=dict)
    """For a url: each header, and the worker's variable that holds its value."""
    secret: t.VariableName | None = None
    """The web server's variable that holds the secret of this monitor's webhook."""


class GateFields(EntryFields):
    """A question that a person must approve."""

    text: t.Text | None = None
    """The question."""


def _unchanged(value: object) -> object:
    return value


def _tables(value: object) -> object:
    if isinstance(value, Mapping):
        raise ValueError('expected a list. Write [[double brackets]] in TOML, or "- " in YAML')
    return values.as_list(value)


Host = Annotated[HostFields, BeforeValidator(_unchanged, json_schema_input_type=HostFields | str)]


class SandboxFields(_Table):
    """What a sandboxed goal's programs may reach, beyond their workspace."""

    network: t.NetworkHosts = ()
    """Each HOST or HOST:PORT that they may reach, over the proxy variables."""
    setup_network: t.NetworkHosts = SandboxSpec().setup_network
    """The same, for setup. "*" is any public address."""
    read_: t.Words = Field((), alias="read")
    """Further folders to read."""
    write: t.Words = ()
    """Further folders to write."""


def _switch(value: object) -> object:
    return value if isinstance(value, Mapping) else {} if values.flag(value) else None


class ReviewFields(_Table):
    """A second agent, which reads each commit before it counts."""

    host: Host | None = None
    """The reviewer: a table, or only its kind. Default: the goal's host."""
    instructions: t.Text = ""
    """What the reviewer is to look for."""
    rounds: t.Times = ReviewSpec(HostSpec()).rounds
    """Refusals of one todo before a person is asked."""


class MetricFields(_Table):
    """A score that each turn must improve."""

    command: t.Command
    """A command. The score is the last number that it prints."""
    better: t.Better
    """Which way is an improvement."""
    target: t.Number | None = None
    """The score that completes the goal. With none, a plateau does."""
    min_delta: t.Number = MetricSpec("", "lower").min_delta
    """A smaller gain is noise."""
    patience: t.Times = MetricSpec("", "lower").patience
    """Turns in a row with no gain that end the goal."""


class TriggerFields(_Table):
    """When to make a goal from this file. Give one of cron, every and label."""

    cron: t.Cron | None = None
    """A schedule: "0 2 * * *"."""
    timezone: t.Timezone = TriggerSpec().timezone
    """The zone of the cron line."""
    every: t.Duration | None = None
    """The time between runs."""
    label: t.Word | None = None
    """Each open issue with this label becomes a goal."""


class GoalFields(_Table):
    """A LoopX goal: an objective, the host that works on it, its checks and its budget."""

    id: t.Name
    """The goal's name, in commands, paths and its branch."""
    objective: t.Text
    """What the goal is for. Every prompt has it."""
    host: Host
    """The program that takes the turns: a table, or only its kind."""
    workspace: t.Workspace | None = None
    """A folder, relative to this file, or a git URL. Default: a fresh folder."""
    isolation: t.Isolation | None = None
    """In a git repository the default is "worktree". "none" works in place."""
    base: t.GitRef | None = None
    """Where the goal's branch starts. Default: HEAD."""
    copy_: t.Paths = Field((), alias="copy")
    """Untracked files that a worktree needs."""
    setup: t.Command | None = None
    """A command to run once in each new workspace."""
    validate_: t.Command | None = Field(None, alias="validate")
    """A command that must pass for any turn to count."""
    accept: t.Acceptance = None
    """A command that proves the goal. Absent or "human": a person accepts, at a gate."""
    accept_in: t.AcceptIn | None = None
    """Where accept runs. With git the default is a fresh "checkout" of the branch."""
    check_timeout: t.Duration = GoalSpec().check_timeout
    """The longest that setup, a validator or accept may take."""
    protect: t.Paths = ()
    """Patterns of files that a turn may not change."""
    protect_existing: t.Paths = ()
    """As protect, but a turn may add files."""
    sync: t.Flag = GoalSpec().sync
    """Take in the base's new commits before each turn."""
    land: t.Land = GoalSpec().land
    """On completion: leave a "branch", "merge" it into the base, or open a "pr"."""
    parallel: t.Slots = GoalSpec().parallel
    """How many todos may run at once."""
    sandbox: Annotated[
        SandboxFields | None, BeforeValidator(_switch, json_schema_input_type=SandboxFields | bool)
    ] = None
    """Confine the host, setup, checks and probes: true, or a table."""
    review: ReviewFields | None = None
    """A second agent, which reads each commit before it counts."""
    metric: MetricFields | None = None
    """A score that each turn must improve."""
    trigger: TriggerFields | None = None
    """Makes this file a template."""
    after: t.Names = ()
    """Ids of the goals that must be complete first."""
    todos_from: t.Word | None = None
    """A Markdown checklist, read at submission."""
    independent: t.Flag = False
    """With parallel, the checklist's items may run in any order."""
    quota: QuotaFields = Field(default_factory=QuotaFields)
    """The goal's budget."""
    todos: Annotated[
        tuple[TodoFields, ...],
        BeforeValidator(_tables, json_schema_input_type=list[TodoFields | str]),
    ] = ()
    """The work: tables, or only their texts. With none, the host plans first."""
    monitors: Annotated[tuple[MonitorFields, ...], BeforeValidator(_tables)] = ()
    """What to wait for or to watch."""
    gates: Annotated[
        tuple[GateFields, ...],
        BeforeValidator(_tables, json_schema_input_type=list[GateFields | str]),
    ] = ()
    """Questions for a person."""
