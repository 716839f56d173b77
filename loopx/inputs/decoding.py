"""Text files as people and their editors save them."""

import logging
import math
import re
import stat
from collections.abc import Callable
from pathlib import Path

from charset_normalizer import from_bytes

from loopx.errors import BadInput
from loopx.model.limits import KB, MB

Notice = Callable[[str], object]
"""Takes one line that the reader of a file should know, although the file is accepted."""
LOG: Notice = logging.getLogger(__name__).warning

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_FIX = "Save the file as UTF-8"


def read_text(path: Path, limit: int, notice: Notice = LOG) -> str:
    """Read a file of at most `limit` bytes, with no byte-order mark and with plain line ends.

    Raises BadInput, naming the file.
    """
    try:
        data = _read_bytes(path, limit)
    except FileNotFoundError:
        raise BadInput.at(str(path), "no such file. Check the path") from None
    except OSError as error:
        raise BadInput.at(str(path), f"cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise BadInput.at(str(path), str(error)) from None
    readings = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    best = max(readings, key=lambda reading: _fit(str(reading)), default=None)
    if best is None or "\0" in str(best):
        raise BadInput.at(str(path), f"is not text in UTF-8, UTF-16 or Windows-1252. {_FIX}")
    if best.encoding == "cp1252" and not data.isascii():
        notice(f"{path} is not UTF-8, and was read as Windows-1252. If that is wrong: {_FIX}")
    return re.sub("\r\r?\n|\r", "\n", str(best).lstrip("\ufeff"))


def _fit(text: str) -> tuple[int, int]:
    """Rank a reading by the ASCII syntax that it shows, and then by how few characters it needs.

    The library's own ranking is for prose. It takes short files full of brackets for UTF-16.
    """
    return sum(map(text.count, ' \n"')) - text.count("\0"), -len(text)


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
