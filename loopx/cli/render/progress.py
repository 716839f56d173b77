"""What `loopx run` shows as it goes: a line for each event, and on a terminal, a live table."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TextIO

from loopx.cli.call import Document
from loopx.cli.render import wording
from loopx.cli.render.output import excerpt, say

_FAILURE_LINES = 5
_WHAT_WIDTH = 13
_NOT_RUNNING = ("waiting", "blocked", "paused", "unhealthy")
_COLOURS = {
    "done": "green",
    "completed": "green",
    "progress": "green",
    "approved": "green",
    "landed": "green",
    "rejected": "red",
    "gate opened": "yellow",
}


class Progress:
    """Plain lines, which suit a pipe or a log."""

    def __init__(self, stream: TextIO, goal_ids: Sequence[str]) -> None:
        self._stream = stream
        self._id_width = max(map(len, goal_ids))
        self._last_states: dict[str, set[str]] = {}
        self._last_event: dict[str, str] = {}

    def note(self, *lines: str) -> None:
        say(*lines, to=self._stream)

    def event(self, goal_id: str, event: Document) -> None:
        what, text = wording.describe_event(event)
        self._last_event[goal_id] = what
        failed = wording.is_failure(event)
        self._line(goal_id, what, text, "red" if failed else _COLOURS.get(what, ""))
        if failed:
            self.note(*excerpt(wording.failure_detail(event), _FAILURE_LINES, " " * 10))
        elif what == "gate opened":
            self.note(" " * 10 + wording.command("gate", "approve", goal_id, event["gate_id"]))
        elif what == "unhealthy":
            self.note(" " * 10 + wording.command("why", goal_id))

    def update(self, rows: Iterable[Document]) -> None:
        """Say when a turn starts, and when a goal begins to wait for something new."""
        for row in rows:
            states = {t["turn_key"]: wording.describe_turn(t) for t in row["running_turns"]}
            waits = row["standing"] in _NOT_RUNNING and row["effective_action"] != "monitor_due"
            if waits and not states:
                # Without its numbers, so that it is not said again for each poll.
                states = {re.sub(r"\(.*\)|[0-9]+", "", row["reason"]): wording.activity(row)}
            for state, text in states.items():
                is_new = state not in self._last_states.get(row["id"], ())
                if is_new and self._last_event.get(row["id"]) != row["standing"]:
                    self._line(row["id"], row["standing"], text, "")
            if states:
                self._last_states[row["id"]] = set(states)

    def _line(self, goal_id: str, what: str, text: str, colour: str) -> None:
        self.note("  ".join((*self._columns(goal_id, what), text)).rstrip())

    def _columns(self, goal_id: str, what: str) -> tuple[str, str, str]:
        now = datetime.now().strftime("%H:%M:%S")
        return now, goal_id.ljust(self._id_width), what.ljust(_WHAT_WIDTH)
