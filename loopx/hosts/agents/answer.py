"""The result that a model is asked for, and how it is read."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from loopx.errors import ContractError
from loopx.hosts.agents.lines import parse_json
from loopx.hosts.exchange import summary_limit
from loopx.inputs.host_result import parse_host_result
from loopx.model.host import HostResult, HostStatus

_FIELDS = ("status", "summary", "todos", "question", "retry_after", "verdict")
_STARTS_AN_ANSWER = re.compile(rf'\{{\s*"({"|".join(_FIELDS)})"')
_MOST_TRIES = 20


def answer_schema(request: Mapping[str, object], *, strict: bool) -> dict[str, object]:
    """Build the JSON Schema of the result that a turn's request calls for.

    In a strict schema, which OpenAI demands, an optional field is required but may be null.
    """

    def record(required: list[str], **fields: object) -> dict[str, object]:
        return {
            "type": "object",
            "properties": fields,
            "required": list(fields) if strict else required,
            "additionalProperties": False,
        }

    def optional(kind: str, description: str, **more: object) -> dict[str, object]:
        return {"type": [kind, "null"], "description": description, **more}

    if request.get("action") == "review":
        return record(
            ["verdict", "summary"],
            verdict={"type": "string", "enum": ["approve", "reject"]},
            summary={"type": "string", "description": "Your reasons, and what the author must fix"},
        )
    is_reply = request.get("action") == "inbox_reply"
    summary = "Your reply to the person" if is_reply else "What this turn did, in a few sentences"
    todo = record(
        ["text"],
        text={"type": "string"},
        priority=optional("string", "P0 is first", enum=["P0", "P1", "P2", "P3", "P4", None]),
        id=optional("string", "A short name, for other todos to use in after"),
        after=optional(
            "array",
            "The ids of the todos that must be done first. [] if it needs none of them",
            items={"type": "string"},
        ),
    )
    return record(
        ["status", "summary"],
        status={"type": "string", "enum": [s for s in HostStatus if s is not HostStatus.LIMITED]},
        summary={"type": "string", "description": summary},
        todos=optional("array", "New todos to add", items=todo),
        question=optional("string", "With ask: the question for a person"),
        retry_after=optional("string", 'With wait: how long, such as "90s" or "2h"'),
    )


def answer_in(message: str) -> dict[str, object]:
    """Find the result that ends a message in prose. With none, the message claims done."""
    text = message.strip().removesuffix("```")
    starts = [found.start() for found in _STARTS_AN_ANSWER.finditer(text)]
    for start in reversed(starts[-_MOST_TRIES:]):
        answer = parse_json(text[start:])
        if isinstance(answer, dict) and (
            answer.get("status") in list(HostStatus) or answer.get("verdict")
        ):
            prose = text[:start].strip().removesuffix("```json").removesuffix("```")
            return {"summary": prose} | {name: answer[name] for name in _FIELDS if answer.get(name)}
    return {"status": HostStatus.DONE, "summary": message}


def read_answer(answer: object, request: Mapping[str, object]) -> HostResult:
    """Read a model's result, or raise ContractError.

    Silence is no claim, and a model has no say on usage or limits.
    """
    if not isinstance(answer, Mapping) or not (answer.get("status") or answer.get("verdict")):
        raise ContractError("the turn ended without one")
    result = parse_host_result({**answer, "usage": None}, summary_limit(request))
    if result.status is HostStatus.LIMITED:
        return replace(result, status=HostStatus.WAIT)
    return result
