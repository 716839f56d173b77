"""The base of every model: field names as people type them, and mistakes that say where."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar, Self, TypeVar

from msgspec import Struct
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from loopx.errors import Mistake
from loopx.model.text import one_line

REQUIRED = "is required. Add it"
_MOST_FIELDS = 100
_MOST_MISTAKES = 200
_SALVAGE = "salvage"
_Record = TypeVar("_Record", bound=Struct)


def _as_written(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Show fields as people write them. A default is only described, so that no tool sends it."""
    for info, field in zip(model.model_fields.values(), schema["properties"].values(), strict=True):
        if (default := field.pop("default", None)) and isinstance(default, int | float | str):
            writers = [each.func for each in info.metadata if isinstance(each, PlainSerializer)]
            written = writers[0](default) if writers else default  # type: ignore[call-arg]
            field["description"] = f"{field.get('description', '')} Default: {written}.".lstrip()
        field.pop("title", None)
        choices = [choice for choice in field.pop("anyOf", ()) if choice != {"type": "null"}]
        field.update({"anyOf": choices} if len(choices) > 1 else next(iter(choices), {}))


class Section(BaseModel):
    """A table of named fields. Letter case in a name does not matter, and null means absent."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        json_schema_extra=_as_written,
    )

    shorthand: ClassVar[str | None] = None
    """The field that bare text stands for, in place of the whole table."""

    @classmethod
    def read(cls, data: object) -> tuple[Self, list[Mistake]]:
        """Read the data into the model, and list its mistakes.

        A mistaken field gets its default, so that the checks across fields can still run
        and one message can list everything.
        """
        try:
            return cls.model_validate(data), []
        except ValidationError as error:
            return cls.model_validate(data, context=_SALVAGE), _mistakes_in(error)

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def advice_on_unknown(cls, name: str) -> str:
        return did_you_mean(name, cls.names()) or cls._offer()

    def given(self, *names: str) -> list[str]:
        """Those of the fields that were written, rightly or wrongly."""
        return [name for name in names if name in self.model_fields_set]

    def record(self, record: type[_Record], /, **worked_out: object) -> _Record:
        """Build the stored record that has these fields. It supplies the defaults."""
        fields = {name.removesuffix("_"): value for name, value in self if self.given(name)}
        names = fields.keys() & record.__struct_fields__
        return record(**{name: fields[name] for name in names} | worked_out)

    @model_validator(mode="before")
    @classmethod
    def _match_names(cls, data: object, info: ValidationInfo) -> object:
        if cls.shorthand and isinstance(data, str):
            data = {cls.shorthand: data}
        if info.context == _SALVAGE:
            return cls._salvage(data)
        if not isinstance(data, Mapping):
            raise ValueError(f"expected named fields, not {kind_of(data)}. {cls._offer()}")
        if len(data) > _MOST_FIELDS:
            raise ValueError(f"has {len(data):,} fields. {cls._offer()}")
        names = cls.names()
        fields = {key: value for key, value in data.items() if key in names}
        for key, value in data.items():
            if key in names:
                continue
            name = _fold(key)
            if name in names and name not in fields:
                fields[name] = value
            # Pydantic refuses the key and hands its value back, so the value carries the advice.
            elif name in names:
                fields[key] = f"is given twice, also as {name}. Keep one"
            else:
                fields[_label(key)] = f"unknown field. {cls.advice_on_unknown(name)}"
        return {key: value for key, value in fields.items() if value is not None}

    @field_validator("*", mode="wrap")
    @classmethod
    def _default_if_salvaging(
        cls, value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        try:
            return handler(value)
        except ValidationError:
            if info.context != _SALVAGE:
                raise
            field = cls.model_fields[str(info.field_name)]
            return "" if field.is_required() else field.get_default(call_default_factory=True)

    @classmethod
    def _salvage(cls, data: object) -> dict[str, object]:
        fields: dict[str, object] = {
            field.alias or name: None
            for name, field in cls.model_fields.items()
            if field.is_required()
        }
        if isinstance(data, Mapping) and len(data) <= _MOST_FIELDS:
            names = cls.names()
            for key, value in data.items():
                name = key if key in names else closest(_fold(key), names, cutoff=0.8)
                if name and value is not None and (name == key or fields.get(name) is None):
                    fields[name] = value
        return fields

    @classmethod
    def _offer(cls) -> str:
        return f"The fields here are {', '.join(cls.names())}"


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    return next(iter(get_close_matches(word, list(choices), 1, cutoff)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    match = closest(word, choices)
    return f'Did you mean "{match}"?' if match else ""


def kind_of(value: object) -> str:
    """Names a value without showing it, since it may be huge or secret."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    for types, name in (
        (str, "text"),
        (int | float, "a number"),
        (list | tuple, "a list"),
        (Mapping, "a table"),
    ):
        if isinstance(value, types):
            return name
    return f"a value of type {type(value).__name__}"


def readable_number_of(mistakes: list[Mistake]) -> list[Mistake]:
    more = len(mistakes) - _MOST_MISTAKES
    if more <= 0:
        return mistakes
    return [*mistakes[:_MOST_MISTAKES], Mistake("", f"and {more:,} more mistakes")]


def _label(key: object) -> str:
    label = one_line(key, 40) if isinstance(key, str) else ""
    return label if label == key else f"<{label or kind_of(key)}>"


def _fold(key: object) -> str:
    if not isinstance(key, str):
        return ""
    return key[:100].strip().lower().replace("-", "_").replace(" ", "_")


def _mistakes_in(error: ValidationError) -> list[Mistake]:
    mistakes = []
    for found in error.errors(include_url=False):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in found["loc"])
        if found["type"] == "extra_forbidden":
            problem = found["input"]
        elif found["type"] == "missing":
            problem = REQUIRED
        else:
            problem = found["msg"].removeprefix("Value error, ")
        mistakes.append(Mistake("".join(steps).removeprefix("."), problem))
    return mistakes
