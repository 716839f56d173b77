"""Text files as people and their editors save them."""

import codecs
import re
import stat
from pathlib import Path

from loopx.errors import BadInput
from loopx.model.limits import KB, MB

# The mark of UTF-32 starts with that of UTF-16, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FIX = "Save the file as UTF-8"


def read_text(path: Path, limit: int) -> str:
    """The file's text, with no byte-order mark and with plain line ends.

    Reads UTF-8, UTF-16 and Windows-1252. `limit` is in bytes. Raises BadInput, naming the file.
    """
    try:
        return re.sub("\r\r?\n|\r", "\n", _decode(_read_bytes(path, limit)).lstrip("\ufeff"))
    except FileNotFoundError:
        raise BadInput.at(str(path), "no such file. Check the path") from None
    except OSError as error:
        raise BadInput.at(str(path), f"cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise BadInput.at(str(path), str(error)) from None


def _read_bytes(path: Path, limit: int) -> bytes:
    # Opening a pipe that nobody writes to would wait for ever.
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("is a folder, a pipe or a device. Name a file")
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        size = f"{limit / MB:g} MB" if limit >= MB else f"{limit / KB:g} KB"
        raise ValueError(f"is larger than {size}. Shorten or split it")
    return data


def _decode(data: bytes) -> str:
    encoding = _evident_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or not _is_western(data):
            line = data.count(b"\n", 0, error.start) + 1
            name = (encoding or "utf-8").upper()
            raise ValueError(f"line {line}: is not {name} text. {_FIX}") from None
        text = data.decode("cp1252")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line}: holds a NUL character, so it is not text. {_FIX}")
    return text


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # In UTF-16, every other byte of ASCII text is zero.
    start = data[: 4 * KB]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 10, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_western(data: bytes) -> bool:
    """Any bytes decode as Windows-1252, so look for signs that they are something else."""
    undefined = re.search(rb"[\x81\x8d\x8f\x90\x9d]", data)
    # Russian, Greek or Japanese give whole words of high bytes. Accents come in ones and twos.
    other_script = re.search(rb"[\x80-\xff]{4}", data)
    # Mac Roman and DOS keep their accented letters where Windows-1252 has punctuation.
    other_accents = re.search(rb"[a-z][\x80\x82-\x84\x86-\x8b\x8e\x98\x9f][a-z]", data)
    partly_utf8 = not data.decode("utf-8", "ignore").isascii()
    return not (undefined or other_script or other_accents or partly_utf8)
