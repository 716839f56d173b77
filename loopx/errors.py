"""Every error that a user or a calling program is meant to see."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class LoopXError(Exception):
    """The message says where, what, and what to do. Show it without a traceback."""


class Mistake(NamedTuple):
    field: str
    problem: str


class BadInput(LoopXError, ValueError):
    """Something from outside was refused, and nothing changed."""

    def __init__(self, message: str, mistakes: Iterable[Mistake] = ()) -> None:
        super().__init__(message)
        self.mistakes = tuple(mistakes)

    @classmethod
    def of(cls, mistakes: Iterable[Mistake], source: str = "") -> Self:
        """One line for each mistake, as `source: field: problem`."""
        found = tuple(mistakes)
        lines = (": ".join(filter(None, (source, *mistake))) for mistake in found)
        return cls("\n".join(lines), found)

    @classmethod
    def at(cls, field: str, problem: str) -> Self:
        return cls.of([Mistake(field, problem)])


class ContractError(BadInput):
    """A packet, envelope, status payload or reply does not fit its schema."""


class NotFound(BadInput, LookupError):
    """No goal, todo, gate, pool or preference has that id."""


class Refused(BadInput):
    """The request is well formed, but the goal's present state rules it out."""


class Unavailable(LoopXError):
    """Redis cannot be reached, or cannot take the write."""


class NewerFormat(LoopXError):
    """A later release of LoopX wrote this record."""


class LeaseLost(LoopXError):
    """This worker no longer has its turn's lease, and must leave the goal alone."""


class WorkspaceError(LoopXError):
    """A workspace could not be opened, read or written."""
