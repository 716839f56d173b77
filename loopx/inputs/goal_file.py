"""Goal files in TOML, YAML and JSON."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from loopx.errors import BadInput, Mistake
from loopx.inputs.decoding import LOG, Notice, read_text
from loopx.inputs.goal import parse_goal
from loopx.inputs.shape import TOO_DEEP, Bare
from loopx.inputs.values import quoted
from loopx.inputs.yaml_reader import read_yaml
from loopx.model import limits
from loopx.model.spec import Submission

# tomllib takes quadratic time over the parts of one dotted key.
_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+)++""")
_LONGEST_DOTTED_KEY = 2_000
_CAUSES = (
    ("[\u201c\u201d\u2018\u2019]", "Replace the curly quotes with straight ones"),
    ("[\xa0\u200b\u202f\ufeff]", "Replace the invisible or non-breaking space"),
    (r"\\", "Write a backslash as two"),
    ("True|False|TRUE|FALSE", "Write true and false in lower case"),
)


def load_goal_file(path: Path | str, notice: Notice = LOG) -> Submission:
    """Read a goal file, or raise one BadInput with the place and fix of every mistake."""
    file = Path(path)
    if file.suffix.lower() not in _READERS:
        raise BadInput.at(str(path), "is not a goal file. Its name must end .toml, .yaml or .json")
    text = read_text(file, limits.GOAL_BYTES, notice)
    return parse_goal_text(
        text, file.suffix, source=str(path), folder=file.absolute().parent, notice=notice
    )


def parse_goal_text(
    text: str, suffix: str, *, source: str, folder: Path | None = None, notice: Notice = LOG
) -> Submission:
    """Read a goal file's text. `suffix` is .toml, .yaml, .yml or .json."""
    if text.lstrip().startswith("```"):
        raise BadInput.at(source, "starts with a Markdown code fence. Remove the ``` lines")
    reader = _READERS[suffix.lower()]
    try:
        data = reader(text) if text.strip() else None
    except BadInput as error:
        raise BadInput.of(error.mistakes, source) from None
    except RecursionError:
        raise BadInput.at(source, TOO_DEEP) from None
    except ValueError:
        # Python refuses to convert an integer of thousands of digits.
        raise BadInput.at(source, "holds a number that is too long. Shorten it") from None
    if data is None or data == {}:
        raise BadInput.at(source, "is empty. A goal needs id, objective and host")
    return parse_goal(data, folder=folder, source=source, notice=notice)


def _read_toml(text: str) -> object:
    for key in _DOTTED_KEY.finditer(text):
        if key[0].count(".") > _LONGEST_DOTTED_KEY:
            line = text.count("\n", 0, key.start()) + 1
            raise BadInput.at(f"line {line}", TOO_DEEP)
    try:
        return tomllib.loads(text, parse_float=Bare)
    except tomllib.TOMLDecodeError as error:
        problem, _, where = str(error).rpartition(" (at ")
        numbers = [int(number) for number in re.findall("[0-9]+", where)]
        line, column = numbers or (text.count("\n") + 1, len(text.rpartition("\n")[2]) + 1)
        if re.search("overwrite|twice|Duplicate", problem):
            mistake = Mistake(f"line {line}, column {column}", "this key is given twice. Keep one")
            raise BadInput.of([mistake]) from None
        advice = 'Write key = value, with text in quotes: "30m", "$5", "2M"'
        raise _syntax_error(text, line, column, problem, advice) from None


def _read_json(text: str) -> object:
    try:
        return json.loads(text, parse_float=Bare, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        advice = "JSON needs double quotes, and allows no comments and no comma before ] or }"
        problem = re.sub("( starting)? at$", "", error.msg)
        raise _syntax_error(text, error.lineno, error.colno, problem, advice) from None


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise BadInput.at("", f"{quoted(key)} is given twice in one object. Keep one")
        table[key] = value
    return table


def _syntax_error(text: str, line: int, column: int, problem: str, advice: str) -> BadInput:
    nearby = text.split("\n")[line - 1][max(column - 3, 0) : column + 4]
    advice = next((fix for cause, fix in _CAUSES if re.search(cause, nearby)), advice)
    return BadInput.at(f"line {line}, column {column}", f"{problem}. {advice}")


_READERS: dict[str, Callable[[str], object]] = {
    ".toml": _read_toml,
    ".yaml": read_yaml,
    ".yml": read_yaml,
    ".json": _read_json,
}
