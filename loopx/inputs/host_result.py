"""The result that a host writes or returns."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, PlainValidator

from loopx.errors import ContractError
from loopx.inputs.section import Section, did_you_mean, kind_of, readable_number_of
from loopx.model import limits, units
from loopx.model.budget import Usage
from loopx.model.host import HostResult, HostStatus, ProposedTodo
from loopx.model.text import head, one_line


def parse_host_result(data: object) -> HostResult:
    """None and {} mean done. Raises ContractError, naming each field that does not fit."""
    result = _read(data)
    todos = tuple(ProposedTodo(todo.text, todo.priority) for todo in result.todos)
    if sum(len(todo.text.encode()) for todo in todos) > limits.RESULT_BYTES:
        size = limits.RESULT_BYTES // limits.MB
        raise ContractError.at("todos", f"hold more than {size} MB of text. Shorten them")
    asks = result.status is HostStatus.ASK
    return HostResult(
        status=result.status,
        summary=result.summary,
        usage=Usage(result.usage.tokens, result.usage.usd),
        todos=todos,
        question=result.question or (result.summary if asks else ""),
        retry_after=result.retry_after,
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


def _cut(value: object) -> str:
    return head(_encodable(value).strip(), limits.SUMMARY_CHARS)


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
    return [_without_id(todo) for todo in value]


def _without_id(todo: object) -> object:
    """Models like to number their todos. LoopX knows a proposed todo by its text."""
    if not isinstance(todo, Mapping):
        return todo
    return {key: value for key, value in todo.items() if key not in ("id", "Id", "ID")}


class _Usage(Section):
    tokens: Annotated[int, PlainValidator(units.parse_count), BeforeValidator(_number)] = 0
    usd: Annotated[int, PlainValidator(units.parse_usd), BeforeValidator(_number)] = 0


class _Todo(Section):
    shorthand = "text"

    text: Annotated[str, PlainValidator(_todo_text)]
    priority: Annotated[int | None, PlainValidator(units.parse_priority)] = None


class _Result(Section):
    status: Annotated[HostStatus, PlainValidator(_status)] = HostStatus.DONE
    summary: Annotated[str, PlainValidator(_cut)] = ""
    usage: _Usage = _Usage()
    todos: Annotated[tuple[_Todo, ...], BeforeValidator(_short_list)] = ()
    question: Annotated[str, PlainValidator(_cut)] = ""
    retry_after: Annotated[int | None, PlainValidator(units.parse_duration)] = None
