"""Matching of paths against patterns in the style of `.gitignore`."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING

from loopx.errors import WorkspaceError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Globs:
    """A goal's `protect` patterns."""

    def __init__(self, patterns: Sequence[str]) -> None:
        lines = tuple(re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns)
        try:
            self._spec = _compile(lines)
        except (ValueError, re.error) as error:
            raise WorkspaceError(f"protect: {error}. Write it as in .gitignore.") from error
        self._stems = [_stem(line) for line in lines if not line.startswith("!")]

    def match(self, name: str) -> bool:
        # A line break in a name would stop a pattern's `.*`.
        return self._spec.match_file(name.replace("\n", "?"))

    def leads_to_matches(self, name: str) -> bool:
        """Whether a pattern spells out this folder, as `tests/**` does `tests`."""
        return any(stem.startswith(f"{name}/") for stem in self._stems)

    def may_match_inside(self, folder: str) -> bool:
        return self.leads_to_matches(folder) or f"{folder}/".startswith(tuple(self._stems))


class Ignores:
    """The text of `.gitignore` files, by their folder: `b""`, `b"src/"` and so on."""

    def __init__(self, rules: Mapping[bytes, bytes]) -> None:
        self._specs = [
            (os.fsdecode(folder), _compile_ignores(rules[folder]))
            for folder in sorted(rules, key=len, reverse=True)
            if rules[folder]
        ]

    def match(self, name: str) -> bool:
        for folder, spec in self._specs:
            if name.startswith(folder):
                ignored = spec.check_file(name.removeprefix(folder)).include
                if ignored is not None:
                    return ignored
        return False


def _stem(pattern: str) -> str:
    """The literal folders that every match starts with."""
    if "/" not in pattern.rstrip("/"):
        return ""
    parts = pattern.strip().strip("/").split("/")
    return "".join(f"{part}/" for part in takewhile(re.compile(r"[^*?[\\]+").fullmatch, parts))


@lru_cache(maxsize=256)
def _compile_ignores(text: bytes) -> "GitIgnoreSpec":
    valid = []
    for line in os.fsdecode(text).removeprefix("\ufeff").splitlines():
        with suppress(ValueError, re.error):  # Git skips a bad line too.
            _compile((line,))
            valid.append(line)
    return _compile(tuple(valid))


@lru_cache(maxsize=256)
def _compile(lines: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # Slow to import, and many goals never need it.

    return GitIgnoreSpec.from_lines(lines)
