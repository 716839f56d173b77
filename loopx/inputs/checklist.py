"""Todos from a Markdown checklist.

People's lists are often not valid Markdown (`-[]`, uneven indents), so this reads line by line.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loopx.errors import BadInput, Mistake
from loopx.inputs.decoding import read_text
from loopx.model import limits
from loopx.model.spec import TodoSpec
from loopx.model.text import id_for_text, one_line

_BULLET = r"(?:[-*+\u2022\u2013\u2014]|[0-9]{1,9}[.)])"
_BOX = re.compile(
    rf"(?:{_BULLET}\s*+){{0,2}}\\?\[\s*+(?P<mark>[^\w\s\]\\]\ufe0f?|[xX]|)\s*+\\?\]"
    r"(?![(:]|\[.*\])\s*(?P<text>.*)"
)
_TICKS = ("x", "X", "✓", "✔", "✅")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)(.*)")
_BLOCK_START = re.compile(rf"{_BULLET}\s|[-*_=\s]{{3,}}$|[|<]|\*\*.*\*\*:?$|.*:$")
_FENCE = re.compile(r"`{3,}+(?!.*`)|~{3,}")


@dataclass
class _Item:
    line: int
    indent: int
    done: bool
    context: str
    """The text of the item or heading that it is under."""
    lines: list[str]
    children: list["_Item"] = field(default_factory=list)
    text: str = ""


def read_checklist(path: Path) -> list[tuple[int, TodoSpec]]:
    """Each item's line number and todo. An item comes after those nested in it."""
    markdown = read_text(path, limits.GOAL_BYTES)
    try:
        items = _worded(_items(markdown))
    except BadInput as error:
        raise BadInput.of(error.mistakes, str(path)) from None
    if not items:
        raise BadInput.at(str(path), 'has no checklist. Write each todo as "- [ ] text"')
    return [(item.line, _todo(item)) for item in items]


def _todo(item: _Item) -> TodoSpec:
    after = tuple(id_for_text(child.text) for child in item.children if child.text)
    return TodoSpec(id_for_text(item.text), item.text, after=after, done=item.done)


def _items(markdown: str) -> list[_Item]:
    items: list[_Item] = []
    around: list[_Item] = []
    heading, previous = "", 0
    for number, indent, line in _prose_lines(markdown):
        adjacent, previous = number == previous + 1, number
        box, title = _BOX.match(line), _HEADING.match(line)
        if around and adjacent and not (box or title or _BLOCK_START.match(line)):
            around[-1].lines.append(f" {line}")
            continue
        while around and around[-1].indent >= indent:
            around.pop()
        if box:
            context = one_line(around[-1].lines[0]) if around else heading
            item = _Item(number, indent, _is_ticked(box["mark"], number), context, [box["text"]])
            if around:
                around[-1].children.append(item)
            around.append(item)
            items.append(item)
            if len(items) > limits.TODOS:
                raise BadInput.at("", f"has more than {limits.TODOS:,} items. Split it")
        elif around:
            around[-1].lines.append(f"\n{line}")
        elif title:
            heading = one_line(title[1])
    return items


def _is_ticked(mark: str, number: int) -> bool:
    if mark and mark[0] not in _TICKS:
        problem = f"[{one_line(mark)}] could mean open, done or dropped. Write [ ] or [x]"
        raise BadInput.at(f"line {number}", problem)
    return bool(mark)


def _worded(items: list[_Item]) -> list[_Item]:
    """Give each item its text. "Add tests" under two headings is two todos, and says which."""
    texts = ["".join(item.lines).strip() for item in items]
    repeats = Counter(map(id_for_text, texts))
    too_long = []
    for item, text in zip(items, texts, strict=True):
        is_ambiguous = text and item.context and repeats[id_for_text(text)] > 1
        item.text = f"{item.context}: {text}" if is_ambiguous else text
        if len(item.text.encode()) > limits.TEXT_BYTES:
            problem = f"is longer than {limits.TEXT_BYTES // limits.KB} KB. Shorten it"
            too_long.append(Mistake(f"line {item.line}", problem))
    if too_long:
        raise BadInput.of(too_long)
    return [item for item in items if item.text]


def _prose_lines(markdown: str) -> Iterator[tuple[int, int, str]]:
    """The number, indent and text of each line that is not blank, code or a comment."""
    fence, in_comment, opened_at = "", False, 0
    for number, raw in enumerate(markdown.split("\n"), 1):
        line = re.sub(r"^(?: {0,3}> ?)+", "", raw).replace("\xa0", " ").expandtabs(4)
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
            continue
        if not in_comment:
            opened_at = number
            if opening := _FENCE.match(line.lstrip()):
                fence = opening[0]
                continue
        line, in_comment = _without_comments(line, in_comment)
        if text := line.strip():
            yield number, len(line) - len(line.lstrip()), text
    if fence or in_comment:
        problem = f"this {'code fence' if fence else 'comment'} hides the rest. Close it"
        raise BadInput.at(f"line {opened_at}", problem)


def _without_comments(line: str, in_comment: bool) -> tuple[str, bool]:
    """The rest of the line, and whether a comment is open at its end."""
    kept, in_code = [], False
    for piece in re.split("(<!--|-->|`+)", line):
        if in_comment:
            in_comment = piece != "-->"
        elif piece == "<!--" and not in_code:
            in_comment = True
        else:
            in_code ^= piece.startswith("`")
            kept.append(piece)
    return "".join(kept), in_comment
