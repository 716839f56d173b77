"""Patches as a reviewer reads them: numbered lines, in pages, with nothing left invisible."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from loopx.client import Document

LINES_ON_A_PAGE = 3000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_SAID_BY_THE_HEADING = ("diff --git ", "index ", "--- ", "+++ ", "new file mode 100644")
_NOT_PLAIN = re.compile(r"([^\t -~])")
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_NAMES = {"\r": "CR", "\x1b": "ESC", "\0": "NUL"}


class Line(NamedTuple):
    kind: str
    old: int | None
    new: int | None
    text: str


class Part(NamedTuple):
    """One file's patch, or as much of it as one page holds."""

    number: int
    path: str
    added: int
    removed: int
    lines: list[Line]
    is_first: bool
    is_last: bool


def pages_of(files: Sequence[Document]) -> list[list[Part]]:
    """Fill pages with whole files, and split only a file that is longer than a page."""
    pages: list[list[Part]] = [[]]
    room = LINES_ON_A_PAGE
    for number, file in enumerate(files, 1):
        lines = list(_lines(file["patch"]))
        added, removed = (sum(line.kind == kind for line in lines) for kind in ("added", "removed"))
        for start in range(0, len(lines) or 1, LINES_ON_A_PAGE):
            end = start + LINES_ON_A_PAGE
            part = Part(
                number, file["path"], added, removed, lines[start:end], not start, end >= len(lines)
            )
            if len(part.lines) > room:
                pages.append([])
                room = LINES_ON_A_PAGE
            pages[-1].append(part)
            room -= len(part.lines)
    return pages


def visible(text: str) -> Markup:
    """Escape the text, with a stand-in for each character that would not be seen as it is."""
    return Markup().join(map(_shown, _NOT_PLAIN.split(text)))


def _shown(piece: str) -> Markup:
    if len(piece) != 1 or piece == "\t" or unicodedata.category(piece) not in _INVISIBLE:
        return escape(piece)
    return Markup("<mark>{}</mark>").format(_NAMES.get(piece, f"U+{ord(piece):04X}"))


def _lines(patch: str) -> Iterator[Line]:
    old = new = 0
    in_hunk = False
    for text in patch.removesuffix("\n").split("\n"):  # Only a line feed ends a line, for git.
        if hunk := _HUNK.match(text):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Line("hunk", None, None, text)
        elif not in_hunk or not text.startswith(("+", "-", " ")):
            in_hunk = in_hunk and text.startswith("\\")
            if text and not text.startswith(_SAID_BY_THE_HEADING):
                yield Line("hunk", None, None, text)
        else:
            kind = {"+": "added", "-": "removed", " ": "same"}[text[0]]
            yield Line(
                kind, None if kind == "added" else old, None if kind == "removed" else new, text
            )
            old, new = old + (kind != "added"), new + (kind != "removed")
