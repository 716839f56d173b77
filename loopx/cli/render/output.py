"""Printing. Every line passes through here, so that no one's text can steer the terminal."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from loopx.model.text import head, one_line, printable

_NARROWEST_LAST_COLUMN = 30
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)


def say(*lines: str, to: TextIO | None = None) -> None:
    stream = to or sys.stdout
    stream.writelines(f"{printable(line)}\n" for line in lines)
    stream.flush()


def warn(*lines: str) -> None:
    say(*lines, to=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2), flush=True)


def visible(text: str) -> str:
    """Write each control or invisible character as its code, so that a reviewer sees it."""
    return _INVISIBLE.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def table(rows: Iterable[Sequence[str]], indent: str = "", *, fit: bool = True) -> list[str]:
    """Aligned columns. With `fit`, the last is cut at the edge of a terminal."""
    cells = [[one_line(cell, 2000) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    edge = shutil.get_terminal_size().columns if fit and sys.stdout.isatty() else sys.maxsize
    lines = []
    for *first, last in cells:
        padded = (
            cell.ljust(width + 2) for cell, width in zip(first, widths, strict=False) if width
        )
        start = indent + "".join(padded)
        lines.append((start + head(last, max(edge - len(start), _NARROWEST_LAST_COLUMN))).rstrip())
    return lines


def fields(pairs: Iterable[tuple[str, str | None]]) -> list[str]:
    """Labelled values, without those that are empty."""
    return table([(label, value) for label, value in pairs if value], "  ", fit=False)


def excerpt(text: str, most: int, indent: str = "    ") -> list[str]:
    """The end of some output, marked as a quotation."""
    lines = [line.rstrip() for line in printable(text).split("\n") if line.strip()]
    return [f"{indent}| {head(line, 200)}" for line in lines[-most:]]
