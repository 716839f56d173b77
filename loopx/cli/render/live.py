"""Progress on a terminal. All text goes to rich as `Text`, so that none is read as markup."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from loopx.cli.call import Document
from loopx.cli.render import wording
from loopx.cli.render.progress import Progress
from loopx.model.text import printable

_MOST_ROWS = 10
_BAR_WIDTH = 10


class LiveProgress(Progress):
    def __init__(self, stream: TextIO, goal_ids: Sequence[str]) -> None:
        super().__init__(stream, goal_ids)
        self._console = Console(file=stream, highlight=False)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self.is_possible = self._console.is_interactive
        self.display = Live(
            console=self._console,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def note(self, *lines: str) -> None:
        for line in lines:
            self._console.print(Text(printable(line)), soft_wrap=True)

    def update(self, rows: Iterable[Document]) -> None:
        left = sorted(
            (row for row in rows if not wording.has_ended(row)), key=lambda r: not r["running"]
        )
        columns = [Column(no_wrap=True) for _ in range(5)]
        grid = Table.grid(*columns, Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
        for row in left[:_MOST_ROWS]:
            total = row["todos_closed"] + row["todos_open"]
            first, *others = _doing(row)
            grid.add_row(
                self._spinner if row["standing"] in ("running", "ready") else Text(" "),
                Text(row["id"], "bold"),
                ProgressBar(max(total, 1), row["todos_closed"], _BAR_WIDTH, complete_style="green"),
                Text(wording.todos_closed(row)),
                Text(f" {wording.spend(row['spent'])} ", "dim"),
                Text(first),
            )
            for line in others[:_MOST_ROWS]:
                grid.add_row(*[Text("")] * 5, Text(line))
        if len(left) > _MOST_ROWS:
            grid.add_row(Text(" "), Text(f"{len(left) - _MOST_ROWS:,} more", "dim"))
        self.display.update(grid)

    def _line(self, goal_id: str, what: str, text: str, colour: str) -> None:
        now, goal, what = self._columns(goal_id, what)
        parts = (Text(now, "dim"), Text(goal), Text(what, colour), Text(printable(text)))
        self._console.print(Text("  ").join(parts), soft_wrap=True)


def _doing(row: Document) -> list[str]:
    """One line for each running turn, and one for the merge queue."""
    lines = []
    for turn in row["running_turns"]:
        took = -wording.seconds_until(turn["started_at"])
        lines.append(wording.describe_turn(turn) + f" ({wording.seconds(took)})" * (took >= 1))
    if not lines:
        return ["ready" if row["standing"] == "ready" else wording.activity(row)]
    return [*lines, *filter(None, [wording.queue(row)])]
