"""Todos from a Markdown plan, each with what the plan says around it.

A CommonMark parser finds the headings and the code. Boxes are then found by line, and nested by
indentation, since people's lists are often not valid Markdown (`-[]`, uneven indents).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from loopx.errors import BadInput, Mistake
from loopx.inputs.decoding import Notice, read_text
from loopx.model import limits
from loopx.model.spec import TodoSpec
from loopx.model.text import head, id_for_text, one_line

_BULLET = r"(?:[-*+\u2022\u2013\u2014]|[0-9]{1,9}[.)])"
_BOX = re.compile(
    rf"(?:#{{1,6}}\s++|[a-zA-Z][.)]\s++)?(?:{_BULLET}\s*+){{0,2}}(?P<bold>\*\*|__)?"
    r"\\?\[\s*+(?P<mark>[^\w\s\]\\]\ufe0f?|[xX]|)\s*+\\?\](?![(:]|\[.*\])"
    r"(?P<optional>\\?\*(?=\s))?\s*(?P<text>.*)"
)
_OPEN_BOX = re.compile(r"(?<![\w\])=])\[ \](?!\()|[\u2610\u2b1c]")
_TICKS = ("x", "X", "✓", "✔", "✅")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)(.*)")
_BLOCK_START = re.compile(rf"{_BULLET}\s|[-*_=\s]{{3,}}$|[|<]|\*\*.*\*\*:?$|.*:$")
_CODE_SPAN = r"`++[^`\n]*+`*+"
_FENCE = re.compile(r"^[ \t]*+(?:`{3,}+[^`\n]*$|~{3})", re.M)
_NEIGHBOURS = 30


class _Line(NamedTuple):
    number: int
    raw: str
    """As written, without comments."""
    is_code: bool
    level: int
    """Of the heading that starts here, or 0."""

    @property
    def plain(self) -> str:
        return re.sub(r"^(?: {0,3}> ?)+", "", self.raw).replace("\xa0", " ").expandtabs(4)

    @property
    def indent(self) -> int:
        return len(self.plain) - len(self.plain.lstrip())


@dataclass(eq=False)
class _Section:
    level: int
    parent: "_Section | None"
    item: "_Item | None" = None
    """The nearest heading that has a box. The items below it are nested in it."""
    has_items: bool = False


@dataclass(eq=False)
class _Item:
    line: int
    indent: int
    box: re.Match[str]
    parent: "_Item | None"
    label: str
    """The item or heading that it is under, which tells it from others with the same words."""
    block: int
    words: list[str]
    code: list[str] = field(default_factory=list)
    text: str = ""
    id: str = ""
    after: list[str] = field(default_factory=list)


@dataclass
class _Block:
    """A heading or an item, and the lines up to the next one."""

    section: _Section
    is_item: bool
    text: list[str] = field(default_factory=list)


def read_plan(path: Path, name: str, in_order: bool, notice: Notice) -> list[tuple[int, TodoSpec]]:
    """Read each item's line number and todo. An item comes after those nested in it.

    `name` is the plan's path as a host sees it. With `in_order`, an item also comes after the
    one before it, unless both are marked [P].
    """
    markdown = read_text(path, limits.GOAL_BYTES, notice)
    try:
        outline = _Outline(_lines(markdown))
        items = _named(outline.items, lambda line: notice(f"{path}: {line}"))
        if not items:
            raise BadInput.at("", 'has no checklist. Write each todo as "- [ ] text"')
        ticks = [_is_ticked(item) for item in items]
    except BadInput as error:
        raise BadInput.of(error.mistakes, str(path)) from None
    _link(items, outline.blocks, in_order)
    room = min(limits.CONTEXT_CHARS, limits.GOAL_BYTES // max(ticks.count(False), 1))
    context, todos = _Context(outline.blocks, name, room), []
    for item, done in zip(items, ticks, strict=True):
        around = "" if done else context.of(item)
        todo = TodoSpec(item.id, item.text, after=tuple(item.after), done=done, context=around)
        todos.append((item.line, todo))
    return todos


def _lines(markdown: str) -> list[_Line]:
    """Mark the code and the headings, and take out the comments."""
    raw = markdown.split("\n")
    code: set[int] = set()
    levels: dict[int, int] = {}
    for token in _blocks_of(markdown.replace("\xa0", " ")):
        if token.map and token.type == "fence":
            code.update(range(*token.map))
        elif token.map and token.type == "heading_open" and not token.level:
            levels[token.map[0]] = int(token.tag[1])
    # NUL, which no file holds, stands in for code, so that code neither opens nor ends a comment.
    prose = "\n".join("\0" if at in code else line for at, line in enumerate(raw))

    def without_comment(found: re.Match[str]) -> str:
        if found[0].startswith("`"):
            return found[0]
        if not found[0].endswith("-->"):
            line = prose.count("\n", 0, found.start()) + 1
            raise BadInput.at(f"line {line}", "this comment hides the rest. Close it")
        return "\n" * found[0].count("\n")

    kept = re.sub(rf"{_CODE_SPAN}|<!--.*?(?:-->|\Z)", without_comment, prose, flags=re.S)
    return [
        _Line(at + 1, raw[at], True, 0)
        if line == "\0"
        else _Line(at + 1, line, False, levels.get(at, 0) if line else 0)
        for at, line in enumerate(kept.split("\n"))
    ]


def _blocks_of(markdown: str) -> list[Token]:
    """Parse the blocks. An indented line is no code here, since that is how people nest boxes.

    CommonMark ends a fence, or never starts one, where its indentation does not fit its list.
    If that leaves a fence open or unread, the plan is read again with no indentation.
    """
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).disable(["code", "html_block", "inline"])
    for text in (markdown, re.sub(r"^[ \t]+", "", markdown, flags=re.M)):
        tokens = parser.parse(f"{text}\n")
        fences = [(t.map, t.content) for t in tokens if t.map and t.type == "fence"]
        unclosed = [start for (start, end), code in fences if end - start < code.count("\n") + 2]
        if not unclosed and not any(_FENCE.search(t.content) for t in tokens if t.type == "inline"):
            break
    if unclosed:
        raise BadInput.at(f"line {unclosed[0] + 1}", "this code fence hides the rest. Close it")
    return tokens


class _Outline:
    """Gives each line to its block, and to the item whose text it is."""

    def __init__(self, lines: list[_Line]) -> None:
        self.items: list[_Item] = []
        self._section = _Section(0, None)
        self.blocks = [_Block(self._section, False)]
        self._around: list[_Item] = []
        """The items whose text may go on, outermost first."""
        self._heading = ""
        code_of, previous = None, _Line(0, "", False, 0)
        for line in lines:
            if line.is_code:
                if not previous.is_code:
                    outer = (item for item in self._around[::-1] if item.indent < line.indent)
                    code_of = next(outer, None)
                if code_of:
                    code_of.code.append(line.raw.rstrip())
            elif line.plain.strip():
                self._read(line, adjacent=not previous.is_code and bool(previous.plain.strip()))
            self.blocks[-1].text.append(line.raw)
            previous = line

    def _read(self, line: _Line, adjacent: bool) -> None:
        text, around = line.plain.strip(), self._around
        box, title = _BOX.match(text), _HEADING.match(text)
        if around and adjacent and not (box or title or _BLOCK_START.match(text)):
            around[-1].words.append(f" {text}")
            return
        while around and around[-1].indent >= line.indent:
            around.pop()
        if line.level and not around and (title or not box):
            outer = next(each for each in _enclosing(self._section) if each.level < line.level)
            self._section = _Section(line.level, outer, outer.item)
            self.blocks.append(_Block(self._section, False))
        if box:
            self._add(line, box)
        elif around:
            around[-1].words.append(f"\n{text}")
        elif _OPEN_BOX.search(re.sub(_CODE_SPAN, "", text)):
            fix = 'Write it as "- [ ] text", or put it in `backticks`'
            raise BadInput.at(f"line {line.number}", f"has a box that starts no item. {fix}")
        if title and not around:
            self._heading = one_line(title[1])

    def _add(self, line: _Line, box: re.Match[str]) -> None:
        if len(self.items) == limits.TODOS:
            raise BadInput.at("", f"has more than {limits.TODOS:,} items. Split it")
        around, words = self._around, [(box["bold"] or "") + box["text"]]
        label = one_line(around[-1].words[0]) if around else self._heading
        parent = around[-1] if around else self._section.item
        item = _Item(line.number, line.indent, box, parent, label, len(self.blocks), words)
        self.items.append(item)
        self.blocks.append(_Block(self._section, True))
        if line.level and not around and box[0].startswith("#"):
            self._section.item = item
        else:
            around.append(item)


def _is_ticked(item: _Item) -> bool:
    if (mark := item.box["mark"]) and mark[0] not in _TICKS:
        problem = f"[{one_line(mark)}] could mean open, done or dropped. Write [ ] or [x]"
        raise BadInput.at(f"line {item.line}", problem)
    return bool(mark)


def _named(found: list[_Item], notice: Notice) -> list[_Item]:
    """Give each item its text and id, and leave out the optional and the empty ones.

    "Add tests" under two headings is two todos, and says which. Only words make an id, so
    editing an item's code does not make it another todo.
    """
    words: dict[_Item, str] = {}
    optional: set[_Item | None] = set()
    for item in found:
        text = "".join(item.words).strip()
        if item.parent and item.parent not in words and item.parent not in optional:
            item.parent = item.parent.parent
        if item.box["optional"] or item.parent in optional:
            optional.add(item)
            notice(f"line {item.line}: skipped, as optional: {one_line(text, 80)}")
        elif text:
            words[item] = text
        else:
            notice(f"line {item.line}: skipped, as it has no text")
    repeats, seen, too_long = Counter(map(id_for_text, words.values())), Counter[str](), []
    for item, text in words.items():
        name = f"{item.label}: {text}" if item.label and repeats[id_for_text(text)] > 1 else text
        seen[key := id_for_text(name)] += 1
        name += f" ({seen[key]})" if seen[key] > 1 else ""
        item.id, item.text = id_for_text(name), "\n".join([name, *item.code])
        if len(item.text.encode()) > limits.TEXT_BYTES:
            problem = f"is longer than {limits.TEXT_BYTES // limits.KB} KB. Shorten it"
            too_long.append(Mistake(f"line {item.line}", problem))
    if too_long:
        raise BadInput.of(too_long)
    return list(words)


def _link(items: list[_Item], blocks: list[_Block], in_order: bool) -> None:
    """Fill in `after`. Neighbours in one section that are marked [P] form one stage."""
    before: dict[_Item | None, list[str]] = defaultdict(list)
    stages: dict[_Item | None, list[_Item]] = defaultdict(list)
    for item in items:
        if item.parent:
            item.parent.after.append(item.id)
        if not in_order:
            continue
        stage = stages[item.parent]
        if not stage:
            before[item] = before[item.parent]
        elif blocks[stage[0].block].section is blocks[item.block].section and all(
            "[P]" in each.words[0] for each in (item, stage[0])
        ):
            before[item] = before[stage[0]]
        else:
            before[item] = [each.id for each in stage]
            stage.clear()
        stage.append(item)
        item.after += before[item]


class _Context:
    """Cuts out of a plan what one item's turn should read: all but the other items' sections."""

    def __init__(self, blocks: list[_Block], name: str, room: int) -> None:
        self._blocks, self._name, self._room = blocks, name, room
        self._texts = ["".join(f"{line}\n" for line in block.text) for block in blocks]
        for block in blocks:
            for section in _enclosing(block.section) if block.is_item else ():
                section.has_items = True
        # A section with no items, such as "Notes", is part of the nearest one that has some.
        self._prose: dict[_Section, list[int]] = defaultdict(list)
        for at, block in enumerate(blocks):
            if not block.is_item and block.text:
                owner = next(each for each in _enclosing(block.section) if each.has_items)
                self._prose[owner].append(at)

    def of(self, item: _Item) -> str:
        chosen, room = dict[int, str](), self._room
        for at in self._by_importance(item):
            if at not in chosen:
                chosen[at] = head(self._texts[at], room)
                if (room := room - len(chosen[at])) <= 0:
                    break
        excerpt = re.sub(r"\n{3,}", "\n\n", "".join(chosen[at] for at in sorted(chosen)))
        return (
            f"From {self._name}, line {item.line}. Around it, the plan says:\n\n{excerpt.strip()}"
        )

    def _by_importance(self, item: _Item) -> Iterator[int]:
        section = self._blocks[item.block].section
        parent: _Item | None = item
        while parent:
            yield parent.block
            parent = parent.parent
        yield from chain.from_iterable(self._prose[each] for each in _enclosing(section))
        for distance in range(1, _NEIGHBOURS + 1):
            for at in (item.block - distance, item.block + distance):
                if 0 <= at < len(self._blocks) and self._blocks[at].section is section:
                    yield at


def _enclosing(section: _Section | None) -> Iterator[_Section]:
    while section:
        yield section
        section = section.parent
