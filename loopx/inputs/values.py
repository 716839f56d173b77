"""Readers of single values. Each raises ValueError with a sentence that says what to write."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError

from loopx.inputs.section import closest, kind_of
from loopx.inputs.shape import Bare
from loopx.model import limits, units
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.units import Millis

NAME = "[A-Za-z0-9][A-Za-z0-9._-]*"
FUNCTION = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*:[^\W\d]\w*(?:\.[^\W\d]\w*)*"

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NO_LIMIT = ("none", "unlimited")
_LARGEST_INTEGER = 2**63


class Expiry(NamedTuple):
    after: Millis | None = None
    at: Millis | None = None


def quoted(text: str) -> str:
    return f'"{one_line(text, 60)}"'


def any_text(value: object, most_bytes: int = limits.TEXT_BYTES) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif type(value) is int and abs(value) < _LARGEST_INTEGER:
        value = str(value)
    if not isinstance(value, str):
        raise ValueError(f"expected text, not {kind_of(value)}. Put it in quotes")
    if bad := re.search("[\0\ud800-\udfff]", value):
        where = f"U+{ord(bad[0]):04X} at character {bad.start() + 1}"
        raise ValueError(f"holds {where}, which is not text. Remove it")
    if len(value.encode()) > most_bytes:
        raise ValueError(f"is longer than {most_bytes // limits.KB} KB. Shorten it")
    return str.__str__(value)


def text(value: object) -> str:
    written = any_text(value)
    if not written.strip():
        raise ValueError("is empty. Fill it in")
    return written


def word(value: object) -> str:
    """Text on one line, without the space around it."""
    written = text(value).strip()
    if re.search(r"[\x00-\x1f\x7f]", written):
        raise ValueError("holds a line break or a control character. Write it on one line")
    return written


def name(value: object) -> str:
    """An id or a pool's name: safe as a path, as a git ref and as an argument."""
    written = word(value)
    if len(written) > limits.ID_LENGTH:
        raise ValueError(f"is longer than {limits.ID_LENGTH} characters. Shorten it")
    if not re.fullmatch(NAME, written):
        raise ValueError(
            f"{quoted(written)} is not a safe name. Use ASCII letters, digits, "
            '".", "_" and "-", and start with a letter or a digit'
        )
    if ".." in written or written.endswith((".", ".lock")):
        raise ValueError(
            f'{quoted(written)} is not a safe name. Leave out "..", and a last "." or ".lock"'
        )
    return written


def as_list(value: object) -> object:
    if isinstance(value, str | os.PathLike) or type(value) is int:
        return [value]
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list, not {kind_of(value)}")
    if len(value) > limits.TODOS:
        raise ValueError(f"has {len(value):,} items, and the limit is {limits.TODOS:,}")
    return value


def command(value: object) -> Command:
    if isinstance(value, list | tuple):
        arguments = tuple(map(any_text, value))
        if not arguments or not arguments[0].strip() or arguments[0].startswith("-"):
            raise ValueError("must start with a program. A shell's [ test ] needs quotes around it")
        return arguments
    if isinstance(value, Mapping):
        raise ValueError("expected a command, not a table. Put it in quotes")
    line = text(value)
    if _keyword(line) in ("no", "none", "off"):
        raise ValueError(f"{quoted(line)} would be run as a command. For none, leave the field out")
    return line


def acceptance(value: object) -> Command | None:
    return None if _keyword(value) == "human" else command(value)


def function(value: object) -> str:
    if not re.fullmatch(FUNCTION, written := word(value)):
        raise ValueError(f'{quoted(written)} names no function. Write "module:function"')
    return written


def variable_name(value: object) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", written := word(value)):
        raise ValueError('expected one name, such as "GH_TOKEN". The value comes from the worker')
    return written


def variable(value: object) -> str:
    """The name of a variable whose value may leave the worker."""
    written = variable_name(value)
    if written.upper().startswith("LOOPX_"):
        raise ValueError(f"{quoted(written)} is the fleet's own, and no host may see it. Remove it")
    return written


def headers(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError('expected a table of variables, such as { Authorization = "CI_TOKEN" }')
    for header in value:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", word(header), re.ASCII):
            raise ValueError(f'{quoted(word(header))} is not a header. Write one such as "Accept"')
    return {word(header): variable(name) for header, name in value.items()}


def capability(value: object) -> str:
    written = word(value).lower()
    if "," in written or len(written) > limits.ID_LENGTH:
        raise ValueError(f'{quoted(written)} is not one capability. Write a list: ["gpu", "cuda"]')
    return written


def one_of(choices: tuple[str, ...], value: object) -> str:
    if _keyword(value) not in choices:
        written = quoted(value) if isinstance(value, str) else kind_of(value)
        *others, last = map(quoted, choices)
        raise ValueError(f"cannot be {written}. Write {', '.join(others)} or {last}")
    return _keyword(value)


def whole_number(most: int, value: object) -> int:
    with suppress(ValueError):
        if (found := number(value)).is_integer() and 1 <= found <= most:
            return int(found)
    raise ValueError(f"must be a whole number from 1 to {most:,}")


def number(value: object) -> float:
    if re.fullmatch(r"[+-]?(\d[\d_]*+\.?\d*+|\.\d+)(e[+-]?\d+)?", _keyword(value)):
        value = float(_keyword(value).replace("_", ""))
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise ValueError("must be a number, such as 0 or 92.5, with no unit")
    return float(value)


def flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if _keyword(value) not in _FLAGS:
        raise ValueError(f"expected true or false, not {kind_of(value)}")
    return _FLAGS[_keyword(value)]


def follow_up(value: object) -> str:
    if isinstance(value, bool) or _keyword(value) in _FLAGS:
        raise ValueError("is not a switch. Write the text of the todo that a change adds")
    return text(value)


def duration(value: object) -> Millis:
    millis = units.parse_duration(value.total_seconds() if isinstance(value, timedelta) else value)
    if not millis:
        raise ValueError('is zero. Write a duration such as "90s", or leave the field out')
    return millis


def window(value: object) -> Millis | None:
    return None if _keyword(value) in ("total", *_NO_LIMIT) else duration(value)


def count_limit(value: object) -> int | None:
    return None if _keyword(value) in _NO_LIMIT else units.parse_count(value)


def money_limit(value: object) -> int | None:
    return None if _keyword(value) in _NO_LIMIT else units.parse_usd(value)


def share(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"\+?(\d+|\d*\.\d+)(e[+-]?\d+)?", _keyword(value)):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError("must be a number from 0 to 1, such as 0.5")
    return abs(float(value))


def cron(value: object) -> str:
    line = " ".join(text(value).split())
    if problem := _cron_problem(line):
        raise ValueError(f'{quoted(line)}: {problem}. Write five fields, such as "0 9 * * 1-5"')
    return line


def timezone(value: object) -> str:
    written = word(value)
    if zone := _zones().get(written.lower()):
        return zone
    near = closest(written[:60].lower(), _zones())
    advice = f'Did you mean "{_zones()[near]}"?' if near else 'Write one such as "Europe/Berlin"'
    raise ValueError(f"{quoted(written)} is not a time zone. {advice}")


def expiry(value: object) -> Expiry:
    advice = 'Write a duration, or a time with its zone, such as "2031-05-01T09:00:00+02:00"'
    if isinstance(value, str) and re.match(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d", value):
        try:
            value = datetime.fromisoformat(re.sub(r"\s+(?=[Z+-])", "", value[:60].strip().upper()))
        except ValueError:
            raise ValueError(f"{quoted(str(value))} is not a time. {advice}") from None
    if not isinstance(value, date):
        return Expiry(after=duration(value))
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(f"has no time zone. {advice}")
    if not 1970 < value.year < 9999:
        raise ValueError(f"the year {value.year} is out of range. {advice}")
    return Expiry(at=round(value.timestamp() * units.SECOND))


def options(value: object) -> object:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table of settings, not {kind_of(value)}")
    return _json_value(value)


def each_once(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _json_value(value: object) -> object:
    """Read a plug-in's setting. No field says what it means, so a bare value is read as JSON."""
    if isinstance(value, Mapping):
        return {any_text(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    literal = r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?(e[+-]?[0-9]+)?"
    if isinstance(value, Bare) and re.fullmatch(literal, value.lower()):
        value = json.loads(value.lower())
    if isinstance(value, int | float):
        if not abs(value) < (math.inf if isinstance(value, float) else _LARGEST_INTEGER):
            raise ValueError("holds a number that is too large or not finite. Put it in quotes")
        return value
    return None if value is None else any_text(value)


def _keyword(value: object) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


@lru_cache(maxsize=256)
def _cron_problem(line: str) -> str | None:
    try:
        next(CronSim(line, datetime.now(UTC)))
    except CronSimError as error:
        return str(error).lower()
    except ValueError:
        return "a field is not a number"
    except StopIteration:
        return "that time never comes"
    return None


@cache
def _zones() -> dict[str, str]:
    # "localtime" would mean something else on each worker.
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"} | {"UTC"}}
