"""What `loopx run` shows as it goes: a line for each event, and on a terminal, a live table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TextIO

from loopx.cli import wording
from loopx.cli.call import Document
from loopx.cli.output import excerpt, say
from loopx.model.text import one_line

_FAILURE_LINES = 5
_WHAT_WIDTH = 13
_HELD = ("waiting", "blocked", "paused", "unhealthy")
_COLOURS = {"done": "green", "completed": "green", "progress": "green", "gate opened": "yellow"}


class Progress:
    """Plain lines, which suit a pipe or a log."""

    def __init__(self, stream: TextIO, goal_ids: Sequence[str]) -> None:
        self._stream = stream
        self._id_width = max(map(len, goal_ids))
        self._last_state: dict[str, str] = {}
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
            if turn := row["running"]:
                state = turn["turn_key"]
            elif row["standing"] in _HELD and row["effective_action"] != "monitor_due":
                state = re.sub(r"\(.*\)|[0-9]+", "", row["reason"])  # Not again for each poll.
            else:
                continue
            is_new = self._last_state.get(row["id"]) != state
            self._last_state[row["id"]] = state
            if is_new and self._last_event.get(row["id"]) != row["standing"]:  # Else it was said.
                self._line(row["id"], row["standing"], activity(row), "")

    def _line(self, goal_id: str, what: str, text: str, colour: str) -> None:
        self.note("  ".join((*self._columns(goal_id, what), text)).rstrip())

    def _columns(self, goal_id: str, what: str) -> tuple[str, str, str]:
        now = datetime.now().strftime("%H:%M:%S")
        return now, goal_id.ljust(self._id_width), what.ljust(_WHAT_WIDTH)


def activity(row: Document) -> str:
    if (turn := row["running"]) is None:
        return one_line(row["reason"], 300)
    subjects = {"inbox_reply": "a reply", "accept": "", "writeback": ""}
    subject = subjects.get(turn["action"], turn["todo_id"] or "the objective")
    if not subject:
        return f"the {turn['action']} step"
    return f"turn {wording.turn_number(turn['turn_key'])}, {subject}"


@contextmanager
def showing_progress(stream: TextIO, goal_ids: Sequence[str]) -> Iterator[Progress]:
    if stream.isatty():
        from loopx.cli.live import LiveProgress

        live = LiveProgress(stream, goal_ids)
        if live.is_possible:
            with live.display:
                yield live
            return
    yield Progress(stream, goal_ids)
