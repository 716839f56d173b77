"""Time and money as whole numbers, and as people write and read them.

The parsers raise ValueError with a sentence that says what to write instead.
"""

import math
import re
import reprlib
from datetime import UTC, datetime
from typing import TypeAlias

Millis: TypeAlias = int
"""A duration, or a moment counted from 1970 on the Redis server's clock."""

Micros: TypeAlias = int
"""Millionths of a US dollar."""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
DOLLAR = 1_000_000

# Lua counts in doubles. Sums of numbers this size stay exact there.
LARGEST = 10**13
LONGEST = 3650 * DAY

_UNITS = {
    name: size
    for size, names in {
        1: "ms msec millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SCIENTIFIC = rf"{_NUMBER}(?:e[+-]?[0-9]{{1,3}})?"
_GROUPED = r"[1-9][0-9]{0,2}(?:[,_][0-9]{3})+(?:\.[0-9]+)?"
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def parse_duration(value: object) -> Millis:
    """Read a number of seconds, or text such as "200ms", "1h30m" or "2 days"."""
    advice = 'Write a number of seconds, or text such as "90s", "1h30m" or "2 days"'
    if not isinstance(value, str):
        millis = _plain_number(value, advice) * SECOND
    elif re.fullmatch(_SCIENTIFIC, text := _unsigned(value, advice)):
        millis = float(text) * SECOND
    elif re.fullmatch(rf"{_NUMBER}\s*M", value.strip()):
        raise ValueError(f'{_shown(value)} could be minutes or months. Write "m", or days')
    else:
        part = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
        parts = re.findall(part, text) if len(text) < 100 else []
        if not parts or re.sub(part, "", text) or any(unit not in _UNITS for _, unit in parts):
            raise ValueError(f"{_shown(value)} is not a duration. {advice}")
        millis = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if millis > LONGEST:
        raise ValueError(f"{_shown(value)} is more than ten years. Write a shorter duration")
    return math.ceil(round(millis, 3))


def parse_usd(value: object) -> Micros:
    """Read dollars: 5, 0.25, "$5" or "1,200.50 USD". A part of a millionth counts as one."""
    advice = 'Write dollars, such as 5, 0.25 or "$5"'
    if isinstance(value, str):
        amount = rf"(?:usd|us\$|\$)?\s*({_GROUPED}|{_SCIENTIFIC})\s*(?:usd|\$)?"
        found = re.fullmatch(amount, _whole_amount(value, advice))
        if not found:
            raise ValueError(f"{_shown(value)} is not an amount of money. {advice}")
        dollars = float(re.sub("[,_]", "", found[1]))
    else:
        dollars = _plain_number(value, advice)
    return math.ceil(round(_within_range(dollars * DOLLAR, value), 3))


def parse_count(value: object) -> int:
    """Read a whole number: 50, "2,000,000", "500k" or "2M"."""
    advice = 'Write a whole number, such as 50, "500k" or "2M"'
    if isinstance(value, str):
        written = _whole_amount(value, advice)
        found = re.fullmatch(rf"({_GROUPED}|{_SCIENTIFIC})\s*([kmb]?)", written)
        # "2.000" is two thousand in much of the world, and two in the rest.
        if not found or re.search(r"\.[0-9]{3}$", found[0]):
            raise ValueError(f"{_shown(value)} is not a whole number. {advice}")
        number = round(float(re.sub("[,_]", "", found[1])) * _MULTIPLIERS[found[2]], 3)
    else:
        number = _plain_number(value, advice)
    if _within_range(number, value) != int(number):
        raise ValueError(f"{_shown(value)} is not a whole number. {advice}")
    return int(number)


def parse_priority(value: object) -> int:
    """Read "P0" (first) to "P4", or the bare digit."""
    text = value if isinstance(value, str) else _shown(value)
    found = re.fullmatch("p?([0-4])", text.strip().lower())
    if not found:
        raise ValueError(f'{_shown(value)} is not a priority. Write "P0" (first) to "P4"')
    return int(found[1])


def usd(micros: Micros) -> float:
    return micros / DOLLAR


def format_usd(micros: Micros) -> str:
    whole, fraction = divmod(micros, DOLLAR)
    return f"${whole:,}.{f'{fraction:06}'.rstrip('0'):0<2}"


def format_duration(millis: Millis) -> str:
    """The two largest units, for people: "1h30m"."""
    if millis < SECOND:
        return f"{max(millis, 0)}ms"
    return "".join(_duration_parts(millis - millis % SECOND)[:2])


def exact_duration(millis: Millis) -> str:
    """Text that `parse_duration` reads back to the same number."""
    return "".join(_duration_parts(millis)) or "0s"


def format_time(moment: Millis) -> str:
    return datetime.fromtimestamp(moment / SECOND, UTC).isoformat(timespec="milliseconds")


def _duration_parts(millis: Millis) -> list[str]:
    parts = []
    for name in ("d", "h", "m", "s", "ms"):
        count, millis = divmod(millis, _UNITS[name])
        if count:
            parts.append(f"{count}{name}")
    return parts


def _plain_number(value: object, advice: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{_shown(value)} is not a number. {advice}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{_shown(value)} is negative or not finite. {advice}")
    return _within_range(value, value)


def _within_range(number: float, written: object) -> float:
    if number > LARGEST:
        raise ValueError(f"{_shown(written)} is too large. Write a smaller number")
    return number


def _whole_amount(text: str, advice: str) -> str:
    if re.match(r"\s*\$?\+", text):
        raise ValueError(f"{_shown(text)} would not be added to anything. Write the new total")
    return _unsigned(text, advice)


def _unsigned(text: str, advice: str) -> str:
    if re.match(r"\s*\$?-\$?[0-9.]", text):
        raise ValueError(f"{_shown(text)} is negative. {advice}")
    return text.strip().lower().removeprefix("+")


def _shown(value: object) -> str:
    """Quote a value for an error, briefly however long or deep it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "this number"
    return reprlib.repr(str(value) if isinstance(value, str) else value)
