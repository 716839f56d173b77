"""A goal's pull request, and the issue that it came from, as the ledger knows them."""

import re
from enum import StrEnum

from msgspec import Struct

from loopx.model.host import Obstacle
from loopx.model.units import Millis


class PullState(StrEnum):
    UNOPENED = "unopened"
    OPEN = "open"
    MERGED = "merged"
    CLOSED = "closed"


class Request(Struct, frozen=True):
    """A failed check, a review or a comment that became a todo."""

    todo_id: str
    title: str
    text: str = ""
    """The todo's text. The ledger keeps it with the todo, and not here."""


class Setback(Struct, frozen=True, omit_defaults=True):
    """Why the last visit to the forge failed."""

    obstacle: Obstacle
    retry_at: Millis
    passing: bool = False
    """An outage or a rate limit, which ends with no one's help."""
    streak: int = 1


class PullRequest(Struct, omit_defaults=True):
    repository: str = ""
    """`owner/name`, once the goal has an issue or a pull request there."""
    issue: int | None = None
    label: str = ""
    """The goal is cancelled once its issue loses this label."""
    head: str = ""
    """The proved commit that belongs on the forge."""
    pushed: str = ""
    """The last `head` that reached it."""
    taken_in: str = ""
    """The last commit from the forge that was handed to the merge queue."""
    number: int | None = None
    url: str = ""
    state: PullState = PullState.UNOPENED
    earlier: int = 0
    """How many pull requests the goal had before this one: new work reopens a complete goal."""
    unanswered: tuple[Request, ...] = ()
    said: tuple[str, ...] = ()
    """The keys of the comments that have been posted."""
    setback: Setback | None = None
    changed_at: Millis = 0
    """When there was last something to push, or a person asked for another try."""


def inert(text: str) -> str:
    """The same words, unable to mention a person or to close an issue on a forge.

    An invisible joiner breaks each `@name`, `#12`, `!12`, `GH-12` and link to an issue.
    """
    return re.sub(
        r"(?i)((?<![a-z0-9])@(?=\w)|(?:[#!]|\bGH-|/(?:issues|pulls?)/)(?=\d))", "\\1\u2060", text
    )
