"""The result that a host writes or returns."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, PlainValidator

from loopx.errors import ContractError
from loopx.inputs.section import Section, did_you_mean, kind_of, readable_number_of
from loopx.model import limits, units
from loopx.model.budget import Usage
from loopx.model.host import HostResult, HostStatus, ProposedTodo
from loopx.model.text import head, one_line

_COMMANDS = ("validate", "accept", "setup", "command", "check", "run")
"""Fields in which a host may offer a command for a todo. Only a person may give one."""


def parse_host_result(data: object, summary_limit: int = limits.SUMMARY_CHARS) -> HostResult:
    """Read a host's result, in which None and {} mean done.

    Raises ContractError, naming each field that does not fit.
    """
    result = _read(data)
    todos = tuple(ProposedTodo(t.text, t.priority, t.id, t.after) for t in result.todos)
    if sum(len(todo.text.encode()) for todo in todos) > limits.RESULT_BYTES:
        size = limits.RESULT_BYTES // limits.MB
        raise ContractError.at("todos", f"hold more than {size} MB of text. Shorten them")
    asks = result.status is HostStatus.ASK
    return HostResult(
        status=result.status,
        summary=_summary(result.summary, _commands_in(data), summary_limit),
        usage=Usage(result.usage.tokens, result.usage.usd),
        todos=todos,
        question=head(result.question or (result.summary if asks else ""), limits.SUMMARY_CHARS),
        retry_after=result.retry_after,
        verdict=result.verdict,
    )


def parse_usage(data: object) -> Usage:
    """Read the `usage` of a result by itself: a turn is charged even if the rest is unreadable."""
    usage = _read({"usage": data}).usage
    return Usage(usage.tokens, usage.usd)


def _read(data: object) -> "_Result":
    section, mistakes = _Result.read({} if data is None else data)
    if mistakes:
        raise ContractError.of(readable_number_of(mistakes))
    return section


def _encodable(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, not {kind_of(value)}")
    return re.sub("[\ud800-\udfff]", "\ufffd", value.replace("\0", ""))


def _text(value: object) -> str:
    return _encodable(value).strip()


def _todo_text(value: object) -> str:
    text = _encodable(value)
    if not text.strip():
        raise ValueError("is empty. Say what is to be done")
    if len(text.encode()) > limits.TEXT_BYTES:
        raise ValueError(f"is longer than {limits.TEXT_BYTES // limits.KB} KB. Shorten it")
    return text


def _status(value: object) -> HostStatus:
    word = one_line(_encodable(value), 40).lower()
    if word not in list(HostStatus):
        advice = did_you_mean(word, HostStatus) or f"Write one of {', '.join(HostStatus)}"
        raise ValueError(f'"{word}" is not a status. {advice}')
    return HostStatus(word)


def _number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, not {kind_of(value)}")
    return value


def _short_list(value: object) -> object:
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list, not {kind_of(value)}")
    if len(value) > limits.PROPOSED_TODOS:
        raise ValueError(f"has {len(value):,} items. Propose at most {limits.PROPOSED_TODOS}")
    return [_without_commands(todo) for todo in value]


def _fields(table: object) -> dict[str, object]:
    items = table.items() if isinstance(table, Mapping) else ()
    return {key.strip().lower(): value for key, value in items if isinstance(key, str)}


def _without_commands(todo: object) -> object:
    if not isinstance(todo, Mapping):
        return todo
    return {key: value for key, value in todo.items() if str(key).strip().lower() not in _COMMANDS}


def _commands_in(result: object) -> list[str]:
    todos = _fields(result).get("todos")
    tables = [_fields(todo) for todo in todos] if isinstance(todos, list | tuple) else []
    return [name for name in _COMMANDS if any(table.get(name) for table in tables)]


def _summary(summary: str, dropped: list[str], limit: int) -> str:
    if not dropped:
        return head(summary, limit)
    note = f"[Dropped from the proposed todos: {', '.join(dropped)}. A host cannot set a command.]"
    return f"{head(summary, limit - len(note) - 1)} {note}".strip()


def _id(value: object) -> str:
    """Read a todo's name. Models like to number their todos, so a number is a name too."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return one_line(str(value) if is_number else _encodable(value), 200)


def _ids(value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    if len(names) > limits.PROPOSED_TODOS:
        raise ValueError(f"has {len(names):,} items. Name at most {limits.PROPOSED_TODOS}")
    return tuple(dict.fromkeys(filter(None, map(_id, names))))


def _verdict(value: object) -> str:
    word = one_line(_encodable(value), 40).lower()
    if word not in ("approve", "reject"):
        raise ValueError(f'"{word}" is not a verdict. Write approve or reject')
    return word


class _Usage(Section):
    tokens: Annotated[int, PlainValidator(units.parse_count), BeforeValidator(_number)] = 0
    usd: Annotated[int, PlainValidator(units.parse_usd), BeforeValidator(_number)] = 0


class _Todo(Section):
    shorthand = "text"

    text: Annotated[str, PlainValidator(_todo_text)]
    priority: Annotated[int | None, PlainValidator(units.parse_priority)] = None
    id: Annotated[str | None, PlainValidator(lambda value: _id(value) or None)] = None
    after: Annotated[tuple[str, ...] | None, PlainValidator(_ids)] = None


class _Result(Section):
    status: Annotated[HostStatus, PlainValidator(_status)] = HostStatus.DONE
    summary: Annotated[str, PlainValidator(_text)] = ""
    usage: _Usage = _Usage()
    todos: Annotated[tuple[_Todo, ...], BeforeValidator(_short_list)] = ()
    question: Annotated[str, PlainValidator(_text)] = ""
    retry_after: Annotated[int | None, PlainValidator(units.parse_duration)] = None
    verdict: Annotated[Literal["approve", "reject"] | None, PlainValidator(_verdict)] = None
