"""Each kind of field: the reader that checks it, and how JSON Schema describes it to editors."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from loopx.inputs import locations, values
from loopx.model import limits, spec, units


def _list_of(item: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "array", "items": item}, item]})


def _number_or_text(number: str, *examples: object) -> WithJsonSchema:
    either = [{"type": number, "minimum": 0}, {"type": "string"}]
    return WithJsonSchema({"anyOf": either, "examples": list(examples)})


def _one_of(*choices: str) -> PlainValidator:
    reader = partial(values.one_of, choices)
    return PlainValidator(reader, json_schema_input_type=Literal[choices])


def _up_to(most: int) -> PlainValidator:
    reader = partial(values.whole_number, most)
    return PlainValidator(reader, json_schema_input_type=Annotated[int, Field(ge=1, le=most)])


_STRING = {"type": "string", "minLength": 1}
_NAME = {"type": "string", "pattern": f"^{values.NAME}$", "maxLength": limits.ID_LENGTH}
_TEXT = WithJsonSchema(_STRING)
_TEXTS = _list_of(_STRING)
_COMMAND = WithJsonSchema(
    {"anyOf": [_STRING, {"type": "array", "items": {"type": "string"}, "minItems": 1}]}
)
_DURATION = _number_or_text("number", "90s", "1h30m", "2 days")
_COUNT = _number_or_text("integer", 50, "2M")
_MONEY = _number_or_text("number", 5, "$0.25")
_LIST = BeforeValidator(values.as_list)
_ONCE = AfterValidator(values.each_once)

Text = Annotated[str, PlainValidator(values.text), _TEXT]
Word = Annotated[str, PlainValidator(values.word), _TEXT]
Name = Annotated[str, PlainValidator(values.name), WithJsonSchema(_NAME)]
Flag = Annotated[bool, PlainValidator(values.flag), WithJsonSchema({"type": "boolean"})]
Command = Annotated[spec.Command, PlainValidator(values.command), _COMMAND]
Acceptance = Annotated[spec.Command | None, PlainValidator(values.acceptance), _COMMAND]
Function = Annotated[str, PlainValidator(values.function), _TEXT]
FollowUp = Annotated[str, PlainValidator(values.follow_up), _TEXT]
Options = Annotated[
    dict[str, Any], PlainValidator(values.options), WithJsonSchema({"type": "object"})
]
Isolation = Annotated[str, _one_of("worktree", "none")]
AcceptIn = Annotated[str, _one_of("checkout", "workspace")]
Land = Annotated[str, _one_of("branch", "merge", "pr")]
Better = Annotated[str, _one_of("lower", "higher")]
Priority = Annotated[
    int,
    PlainValidator(units.parse_priority),
    WithJsonSchema({"enum": [*(f"P{level}" for level in range(5)), *range(5)]}),
]

Slots = Annotated[int, _up_to(limits.PARALLEL)]
Times = Annotated[int, _up_to(1_000)]
Number = Annotated[float, PlainValidator(values.number), WithJsonSchema({"type": "number"})]
VariableName = Annotated[str, PlainValidator(values.variable_name), _TEXT]
Headers = Annotated[
    dict[str, str], PlainValidator(values.headers, json_schema_input_type=dict[str, str])
]

Duration = Annotated[
    int, PlainValidator(values.duration), PlainSerializer(units.exact_duration), _DURATION
]
Window = Annotated[int | None, PlainValidator(values.window), _DURATION]
Expiry = Annotated[values.Expiry, PlainValidator(values.expiry), _DURATION]
Cron = Annotated[str, PlainValidator(values.cron), _TEXT]
Timezone = Annotated[str, PlainValidator(values.timezone), _TEXT]

Count = Annotated[int, PlainValidator(units.parse_count), _COUNT]
Money = Annotated[int, PlainValidator(units.parse_usd), _MONEY]
CountLimit = Annotated[int | None, PlainValidator(values.count_limit), _COUNT]
MoneyLimit = Annotated[int | None, PlainValidator(values.money_limit), _MONEY]
Share = Annotated[
    float,
    PlainValidator(values.share),
    WithJsonSchema({"type": "number", "minimum": 0, "maximum": 1}),
]

Workspace = Annotated[str, PlainValidator(locations.workspace), _TEXT]
GitRef = Annotated[str, PlainValidator(locations.git_ref), _TEXT]
WebUrl = Annotated[str, PlainValidator(locations.web_url), _TEXT]
Provider = Annotated[str, PlainValidator(locations.provider), _TEXT]

_Argument = Annotated[str, PlainValidator(values.any_text)]
_Capability = Annotated[str, PlainValidator(values.capability)]
_Path = Annotated[str, PlainValidator(locations.inner_path)]
_Variable = Annotated[str, PlainValidator(values.variable)]
_NetworkHost = Annotated[str, PlainValidator(locations.network_host)]

NetworkHosts = Annotated[tuple[_NetworkHost, ...], _LIST, _ONCE, _TEXTS]
Names = Annotated[tuple[Name, ...], _LIST, _ONCE, _list_of(_NAME)]
Words = Annotated[tuple[Word, ...], _LIST, _TEXTS]
Arguments = Annotated[tuple[_Argument, ...], _LIST, _list_of({"type": "string"})]
Capabilities = Annotated[tuple[_Capability, ...], _LIST, _ONCE, _TEXTS]
Paths = Annotated[tuple[_Path, ...], _LIST, _TEXTS]
Variables = Annotated[tuple[_Variable, ...], _LIST, _ONCE, _TEXTS]
