"""Checks a goal's size and nesting first, without recursion, so that nothing later overflows."""

from collections.abc import Mapping

from loopx.model import limits

MOST_VALUES = 50 * limits.TODOS
TOO_DEEP = f"is nested more than {limits.NESTING} levels deep. Flatten it"
TOO_MANY = f"holds more than {MOST_VALUES:,} values, repeats included. Split the goal"
TOO_BIG = f"is larger than {limits.GOAL_BYTES // limits.MB} MB, repeats included. Split the goal"


class Bare(str):
    """A value written with no quotes, kept as it was spelt until a field says what it means.

    So the id `1.10` is not the number 1.1, and YAML's `no`, `010` and `1:30` are not
    false, 8 and 90.
    """

    __slots__ = ()


def check_shape(data: object) -> None:
    """Raise ValueError past a limit. A shared value counts each time, and a loop is too deep."""
    size, values = 0, 1
    pending = [(data, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, str):
            size += len(value.encode(errors="replace"))
        elif isinstance(value, Mapping | list | tuple):
            inner = [*value, *value.values()] if isinstance(value, Mapping) else value
            values += len(inner)
            if depth > limits.NESTING:
                raise ValueError(TOO_DEEP)
            if values > MOST_VALUES:
                raise ValueError(TOO_MANY)
            pending.extend((item, depth + 1) for item in inner)
        if size > limits.GOAL_BYTES:
            raise ValueError(TOO_BIG)
