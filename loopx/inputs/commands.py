"""What the client's other actions take. Each parser raises BadInput, naming the field."""

from collections.abc import Mapping

from loopx.errors import BadInput, Mistake
from loopx.inputs import values
from loopx.inputs.goal_fields import LimitFields, TodoFields
from loopx.inputs.host_spec import given_limits
from loopx.inputs.section import readable_number_of
from loopx.inputs.todo_spec import work_mistakes, work_spec
from loopx.model import limits
from loopx.model.spec import ACCEPT_GATE, TodoSpec


def parse_todo(data: Mapping[str, object]) -> TodoSpec:
    """One piece of work, as in a goal file. The caller checks `after` against the goal."""
    fields, mistakes = TodoFields.read(data)
    todo = work_spec(fields)
    mistakes += work_mistakes(fields)
    if todo.id == ACCEPT_GATE:
        mistakes.append(Mistake("id", '"accept" is the acceptance gate. Choose another id'))
    if todo.id in todo.after:
        mistakes.append(Mistake("after", "a todo cannot come after itself. Remove its own id"))
    if mistakes:
        raise BadInput.of(readable_number_of(mistakes))
    return todo


def parse_limits(data: Mapping[str, object]) -> dict[str, int | float | None]:
    """The limits that were given, under `Quota`'s field names. None in the answer lifts one."""
    fields, mistakes = LimitFields.read(data)
    # In an answer null means no limit, and in a goal file no change. Neither is safe to assume.
    advice = 'is null. Leave it out to keep it. "unlimited" lifts a limit, and "total" a window'
    mistakes = mistakes or [Mistake(name, advice) for name, value in data.items() if value is None]
    if mistakes:
        raise BadInput.of(mistakes)
    return given_limits(fields)


def parse_name(value: object, field: str) -> str:
    """An id or a pool's name."""
    try:
        return values.name(value)
    except ValueError as error:
        raise BadInput.at(field, str(error)) from None


def parse_message(value: object, field: str, *, allow_empty: bool = False) -> str:
    """A message, a note or a preference, exactly as it was written."""
    try:
        message = values.any_text("" if value is None else value, limits.MESSAGE_BYTES)
        return message if allow_empty else values.text(message)
    except ValueError as error:
        raise BadInput.at(field, str(error)) from None
