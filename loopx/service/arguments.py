"""The client's arguments, checked. Pydantic is slow to import, so only writers pay for it."""

import getpass
import math
from collections.abc import Iterable, Mapping
from typing import Any

from loopx.errors import BadInput
from loopx.model.spec import Submission, TodoSpec
from loopx.model.text import printable
from loopx.model.units import Millis, parse_duration
from loopx.state.records import Span

_LONGEST_ID = 300


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "someone"


def an_id(value: object, field: str = "goal_id") -> str:
    """Check the form of an id to look up. The ledger says whether anything has it."""
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_ID or printable(value) != value:
        raise BadInput.at(field, "must be an id, as text")
    return value


def several(values: object, field: str) -> list[str]:
    """Check a list of ids. One id by itself is a list of one, and not of its letters."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [an_id(values, field)]
    return [an_id(value, field) for value in values]


def seconds(value: object, field: str) -> float:
    """Check a time-out. None is for ever."""
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise BadInput.at(field, "must be a number of seconds")
    return value


def count(value: object, field: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**31:
        raise BadInput.at(field, f"must be a whole number, {least} or more")
    return value


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise BadInput.at(field, "must be true or false")
    return value


def span(after: object, before: object, latest: object) -> Span:
    return Span(
        count(after, "after"),
        None if before is None else count(before, "before"),
        None if latest is None else count(latest, "latest"),
    )


def duration(value: object, field: str) -> Millis:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise BadInput.at(field, str(error)) from None


def goal(data: object) -> Submission:
    if isinstance(data, Submission):
        return data
    from loopx.inputs.goal import parse_goal

    return parse_goal(data)


def todo(data: Mapping[str, object]) -> TodoSpec:
    from loopx.inputs.commands import parse_todo

    return parse_todo(data)


def limits(data: Mapping[str, object]) -> dict[str, Any]:
    from loopx.inputs.commands import parse_limits

    return parse_limits(data)


def name(value: object, field: str) -> str:
    from loopx.inputs.commands import parse_name

    return parse_name(value, field)


def text(value: object, field: str, *, allow_empty: bool = False) -> str:
    if allow_empty and value in ("", None):
        return ""
    from loopx.inputs.commands import parse_message

    return parse_message(value, field, allow_empty=allow_empty)
