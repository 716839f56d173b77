"""What a host hands back from a turn."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from loopx.model.budget import Usage
from loopx.model.units import Millis


class HostStatus(StrEnum):
    DONE = "done"
    PROGRESS = "progress"
    WAIT = "wait"
    LIMITED = "limited"
    ASK = "ask"
    REPAIR = "repair"
    REPLAN = "replan"


class ProposedTodo(Struct, frozen=True, omit_defaults=True):
    """Work that a host proposes. It can never give the command that checks it."""

    text: str
    priority: int | None = None
    id: str | None = None
    """A name for other proposed todos to use in `after`."""
    after: tuple[str, ...] | None = None
    """Ids, of this result's todos or the goal's. None: the host did not say."""


class HostResult(Struct, frozen=True, omit_defaults=True):
    """What the host claims. Nothing in it is believed until the checks have run."""

    status: HostStatus = HostStatus.DONE
    summary: str = ""
    usage: Usage = Usage()
    todos: tuple[ProposedTodo, ...] = ()
    question: str = ""
    retry_after: Millis | None = None
    verdict: Literal["approve", "reject"] | None = None
    """A reviewer's."""


class Obstacle(Struct, frozen=True):
    """Why a goal cannot run until something is mended, and how to mend it."""

    problem: str
    fix: str


Trouble = Obstacle
"""The name that plug-in hosts import."""


class Conversation(Struct, frozen=True, omit_defaults=True):
    """An agent program's own session, which later turns on the same todo resume."""

    id: str
    total: Usage = Usage()
    """The program's running total, so that a resumed turn is charged only the difference."""


class HostReport(Struct, frozen=True, omit_defaults=True):
    """How a host's run ended: with a result, a failure, an obstacle, or stopped from outside."""

    result: HostResult | None = None
    failure: str = ""
    """A bad exit, a time-out or an unreadable result, with the end of the host's output."""
    trouble: Obstacle | None = None
    """The host could not start or log in."""
    stopped: bool = False
    """The runner stopped it, and knows why."""
    usage: Usage = Usage()
    """The last usage seen, however the run ended."""
    version: str = ""
    conversation: Conversation | None = None
    denials: tuple[str, ...] = ()
    """The tool calls that the agent was not permitted, each with the reason."""
