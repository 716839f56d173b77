"""YAML, built from the parser's events: no recursion, no tags, and no guessing at types."""

import re
from dataclasses import dataclass, field

import yaml

from loopx.errors import BadInput
from loopx.inputs.shape import MOST_VALUES, TOO_DEEP, TOO_MANY, Bare
from loopx.inputs.values import quoted
from loopx.model import limits

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = (None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")))
_CUT_AT_NUMBER = re.compile(r" #[0-9]")
_QUOTE = "Put the value in quotes"


@dataclass
class _Node:
    start: yaml.Event
    value: object = None
    weight: int = 1
    """How many values it holds once aliases are written out."""
    children: list["_Node"] = field(default_factory=list)


def read_yaml(text: str) -> object:
    """Read YAML, with unquoted values as `Bare` text. Raises BadInput, with line and column."""
    try:
        return _build(text)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        if "nesting depth" in str(error.problem):
            raise BadInput.at(place, TOO_DEEP) from None
        raise BadInput.at(place, f"{error.problem}. {_advice(error, text)}") from None
    except yaml.YAMLError:
        found = re.search("[\0-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise BadInput.at(f"line {line}", "holds a control character. Remove it") from None


def _build(text: str) -> object:
    anchors: dict[str, _Node] = {}
    stack = [_Node(yaml.StreamStartEvent())]
    total = 0
    for event in yaml.parse(text, _LOADER):
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            raise _refusal(event, f'YAML reads a leading "!" as a tag. {_QUOTE}')
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > limits.NESTING:
                raise _refusal(event, TOO_DEEP)
            stack.append(_Node(event))
        elif node := _finished(event, stack, anchors, text):
            total += node.weight if isinstance(event, yaml.AliasEvent) else 1
            if total > MOST_VALUES:
                raise _refusal(event, f"with its aliases written out, the goal {TOO_MANY}")
            if anchor := getattr(node.start, "anchor", None):
                anchors[anchor] = node
            stack[-1].children.append(node)
    documents = [node for node in stack[0].children if node.value is not None]
    if len(documents) > 1:
        raise _refusal(documents[1].start, "starts a second document. Keep one goal in a file")
    return documents[0].value if documents else None


def _finished(
    event: yaml.Event, stack: list[_Node], anchors: dict[str, _Node], text: str
) -> _Node | None:
    """The value that this event completes, if any."""
    if isinstance(event, yaml.ScalarEvent):
        return _Node(event, _scalar(event, text))
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise _refusal(event, f'YAML reads "*" as an alias, and no anchor fits. {_QUOTE}')
        return anchors[event.anchor]
    if not isinstance(event, yaml.CollectionEndEvent):
        return None
    node = stack.pop()
    is_table = isinstance(event, yaml.MappingEndEvent)
    value = _table(node.children) if is_table else [child.value for child in node.children]
    return _Node(node.start, value, 1 + sum(child.weight for child in node.children))


def _scalar(event: yaml.ScalarEvent, text: str) -> object:
    if event.style or event.tag:
        return event.value
    if event.value and event.end_mark and _CUT_AT_NUMBER.match(text, event.end_mark.index):
        raise _refusal(event, f'YAML reads " #" as a comment, which cuts this short. {_QUOTE}')
    return None if event.value in _NULLS else Bare(event.value)


def _table(children: list[_Node]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, item in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise _refusal(key.start, f"expected a field's name. {_QUOTE}")
        if key.value in table:
            raise _refusal(key.start, f"{quoted(key.value)} is given twice. Keep one")
        table[str(key.value)] = item.value
    merged = table.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise _refusal(children[0].start, '"<<" merges only tables. Name a table\'s anchor')
        table.update({key: value for key, value in other.items() if key not in table})
    return table


def _refusal(event: yaml.Event, problem: str) -> BadInput:
    mark = event.start_mark
    return BadInput.at(f"line {mark.line + 1}, column {mark.column + 1}" if mark else "", problem)


def _advice(error: yaml.MarkedYAMLError, text: str) -> str:
    at = error.problem_mark.index if error.problem_mark else 0
    if text[at : at + 1] == "\t":
        return "Indent with spaces, not tabs"
    if "\xa0" in "".join(text[:at].split("\n")[-2:]):
        return "Replace the non-breaking space on this line or the one before"
    return 'Check the indentation, and quote any value that holds ": " or starts with a symbol'
