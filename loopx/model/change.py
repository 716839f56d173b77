"""One commit in the making: the goal as it will be, and the effects as data."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from loopx.model.budget import Spend
from loopx.model.goal import Archive, Goal, Message
from loopx.model.text import digest
from loopx.model.units import Millis

WORKERS_TOPIC = "workers/all"


def goal_topic(goal_id: str) -> str:
    return f"goal/{goal_id}"


def pool_room_topic(name: str) -> str:
    return f"pool/{name}"


def pool_spent_topic(name: str) -> str:
    """The topic that is woken when a pool's last reservation ends, and none of it came back."""
    return f"spent/{name}"


def pool_limits_topic(name: str) -> str:
    return f"limits/{name}"


def folder_topic(folder: str) -> str:
    return f"folder/{digest(folder, 20)}"


class Wake(Struct, frozen=True):
    """When a goal next deserves a look: at a time, or when one of the topics is woken."""

    at: Millis | None = None
    topics: tuple[str, ...] = ()
    wants: Spend = Spend()
    """The room in its pool that it waits for."""


class NoticeKind(StrEnum):
    GATE = "gate"
    THROTTLED = "throttled"
    UNHEALTHY = "unhealthy"
    REPLY = "reply"
    COMPLETE = "complete"
    CANCELLED = "cancelled"
    CHAT = "chat"
    """What came of a command that was given in Lark. It goes only there."""


class Notice(Struct, frozen=True, omit_defaults=True):
    """Something that a person should be told."""

    kind: NoticeKind
    goal_id: str
    at: Millis
    text: str
    command: str = ""
    """What they might run in answer."""
    gate_id: str | None = None
    attempts: int = 0
    delivered_to: tuple[str, ...] = ()


class Change(Struct):
    """A transition edits its own copy of the goal here, and does no I/O.

    If the commit meets a conflict, the copy is thrown away and the transition runs again.
    """

    goal: Goal
    now: Millis
    archive: Archive = field(default_factory=Archive)
    """The definitions and closures to write."""
    reopened: list[str] = []
    events: list[dict[str, Any]] = []
    messages: list[Message] = []
    notices: list[Notice] = []
    charged: Spend = Spend()
    counters: dict[str, int] = {}
    wake: Wake | None = None
    """None leaves the goal's alarm as it is."""

    def record(self, kind: str, **facts: object) -> None:
        self.goal.tally.events += 1
        self.events.append({"kind": kind, "seq": self.goal.tally.events, "at": self.now, **facts})

    def record_intervention(self, kind: str, by: str, **facts: object) -> None:
        self.goal.tally.interventions += 1
        self.record(kind, by=by, **facts)

    def notify(
        self, kind: NoticeKind, text: str, command: str = "", gate_id: str | None = None
    ) -> None:
        self.notices.append(Notice(kind, self.goal.id, self.now, text, command, gate_id))

    def next_serial(self) -> int:
        self.goal.state.serial += 1
        return self.goal.state.serial
