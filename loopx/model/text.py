"""Small helpers for text that came from a person or a host."""

import hashlib
import re
import shlex
import unicodedata
from collections.abc import Sequence

from loopx.model.spec import Command

_ESCAPE_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def digest(data: str | bytes, length: int = 12) -> str:
    raw = data.encode(errors="replace") if isinstance(data, str) else data
    return hashlib.sha256(raw).hexdigest()[:length]


def id_for_text(text: str) -> str:
    """The id of a todo that was given none. Spacing and Unicode form make no difference."""
    plain = " ".join(unicodedata.normalize("NFKD", text).split())
    words = re.findall("[a-z0-9]+", plain[:80].encode("ascii", "ignore").decode().lower())
    return f"{'-'.join(words[:3])[:24].rstrip('-') or 'todo'}-{digest(plain, 8)}"


def head(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"…{text[1 - limit :]}"


def listed(names: Sequence[str]) -> str:
    """Join the first 20 names, for a message."""
    return ", ".join(names[:20])


def printable(text: str) -> str:
    """Drop whatever a terminal would obey instead of showing."""
    return re.sub(f"{_ESCAPE_SEQUENCE}|{_CONTROL}", "", text)


def one_line(text: str, limit: int = 120) -> str:
    return head(" ".join(printable(text[: limit * 8]).split()), limit)


def fenced(text: str) -> str:
    """A Markdown code block that the text cannot close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{text}\n{fence}"


def command_line(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)
