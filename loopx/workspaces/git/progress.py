"""The record of how far the last turn got in a git workspace."""

import os
from enum import StrEnum

from msgspec import Struct

from loopx.workspaces.git.repository import HELD_TRAILER


class Phase(StrEnum):
    IDLE = "idle"
    """No turn's edits are at stake, so a difference on disk is a dropping."""
    WORKING = "working"
    REVIEWED = "reviewed"
    SEALED = "sealed"


class Progress(Struct):
    """How far the last turn got in this workspace. It outlives the worker."""

    source: str = ""
    checkout: str = ""
    phase: Phase = Phase.IDLE
    turn_key: str = ""
    start: str = ""
    """Where the branch was made."""
    tip: str = ""
    tip_tree: str = ""
    held: str = ""
    found: str = ""
    """The tree that the turn started from: the tip's, plus held edits and merges."""
    merges: list[str] = []
    """The turn's further parents."""
    may_have_markers: bool = False
    reviewed: str = ""
    sealed: str = ""
    setup: str = ""
    made: set[bytes] = set()
    """What `setup` left untracked."""
    made_config: list[tuple[bytes, bytes]] = []
    made_refs: dict[bytes, str] = {}
    copied: set[bytes] = set()
    openings: int = 0

    @property
    def never_committed(self) -> set[str]:
        return set(map(os.fsdecode, self.made | self.copied))

    @property
    def held_lines(self) -> list[str]:
        """End the message of a commit that replaces the held edits."""
        return [f"{HELD_TRAILER}: {self.held[:12]}"] if self.held else []
