"""The loop of `loopx run`: keep its processes up, report on its goals, and know when to stop."""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from loopx.cli.call import BAD_INPUT, Document
from loopx.cli.local.children import Child, Children
from loopx.cli.local.outlook import all_stuck
from loopx.cli.render import wording
from loopx.cli.render.progress import Progress
from loopx.cli.render.wording import has_ended
from loopx.client import Client
from loopx.errors import BadInput, LoopXError, NotFound, Unavailable
from loopx.model.action import Action
from loopx.model.text import one_line
from loopx.service.forge import news
from loopx.state.ledger import Ledger
from loopx.state.store import Store

_POLL_SECONDS = 0.1
_NOTICE_SECONDS = 5
_MOST_QUICK_DEATHS = 4
_PROVIDER_PATIENCE_SECONDS = 20


class Watch:
    """Follows goals. `seen` has the number of each one's last event that needs no showing."""

    def __init__(
        self,
        client: Client,
        children: Children,
        worker: Child,
        signals: list[int],
        seen: dict[str, int],
    ) -> None:
        self._client, self._children, self._worker = client, children, worker
        self._signals, self._seen = signals, seen
        self._ledger = Ledger(Store(client.settings))
        self._has_joined = False
        self._provider_failed_at: float | None = None

    def retry_marked_goals(self) -> None:
        """Clear health marks and vetoes, and reread pull requests: each may have changed."""
        news.look_again(self._ledger, list(self._seen))
        for row in self._client.summaries(self._seen, brief=True):
            if any(blocker["cause"] in ("health", "provider") for blocker in row["blockers"]):
                with suppress(BadInput):  # It has ended meanwhile.
                    state = self._client.goal(row["id"])["internal"]["state"]
                    if state.get("health") or state.get("veto"):
                        self._client.retry(row["id"])

    def follow(self, progress: Progress, *, patient: bool) -> None:
        """Show progress until a signal, or the goals end, or (unless `patient`) all are stuck."""
        in_outage = False
        while not self._signals:
            self._tend(progress)
            started = time.monotonic()
            try:
                if self._look(progress, patient):
                    return
                in_outage = False
            except Unavailable as error:
                if not in_outage:
                    progress.note(f"{error} Waiting for it.")
                in_outage = True
            # The more goals, the longer a look takes, and the worker must not pay for that.
            time.sleep(min(max(_POLL_SECONDS, 4 * (time.monotonic() - started)), 1))
        with suppress(OSError):  # After SIGHUP, there is no terminal to tell.
            progress.note("Stopping. Press Ctrl-C again to stop at once.")

    def wind_down(self, progress: Progress) -> None:
        """Let notices go out, and let the worker finish any turn that it took for another goal."""
        with suppress(Unavailable):
            self._wait_for_notices(progress)
            self._worker.send(signal.SIGUSR2)  # Claim nothing more.
            if others := self._turns_on_own_worker():
                names = ", ".join(row["id"] for row in others)
                progress.note(f"Finishing a turn of {names} before leaving. Ctrl-C stops it.")
                while self._turns_on_own_worker() and self._pause():
                    pass

    def _wait_for_notices(self, progress: Progress) -> None:
        """Wait for as long as notices keep going out, and name those that do not."""
        fewest, give_up_at = math.inf, 0.0
        while left := self._client.overview()["undelivered_notices"]:
            if left < fewest:
                fewest, give_up_at = left, time.monotonic() + _NOTICE_SECONDS
            if time.monotonic() > give_up_at or not self._pause():
                from loopx.service.notices.delivery import unsent  # Slow to import.

                titles = one_line("; ".join(unsent(self._ledger.store)), 300)
                notices = wording.count(left, "notice")
                progress.note(f"{notices} not sent yet, for the next worker to send: {titles}")
                return

    def _tend(self, progress: Progress) -> None:
        progress.note(*self._children.tend())
        if self._worker.last_status == BAD_INPUT and not self._has_joined:
            raise BadInput(f"The worker could not start. The cause is in {self._worker.log}")
        if self._worker.quick_deaths >= _MOST_QUICK_DEATHS:
            raise LoopXError(f"The worker keeps dying as it starts. Read {self._worker.log}")

    def _look(self, progress: Progress, patient: bool) -> bool:
        if not self._has_joined:
            self._look_for_own_worker()
        rows = self._client.summaries(self._seen, brief=True)
        for row in rows:
            if row["events"] > self._seen[row["id"]]:
                self._show_events(progress, row["id"])
        # Until its worker is there, health and capabilities are only guesses.
        progress.update(row for row in rows if self._has_joined or row["standing"] == "ready")
        if all(map(has_ended, rows)):
            return True
        if not self._has_joined or patient or self._may_be_a_blip(rows):
            return False
        return all_stuck(self._client, rows) and news.is_all_heard(self._ledger, self._seen)

    def _may_be_a_blip(self, rows: list[Document]) -> bool:
        """Whether a quota provider has only just begun to fail, which should end no run."""
        if all(row["effective_action"] != Action.PROVIDER_UNAVAILABLE for row in rows):
            self._provider_failed_at = None
            return False
        self._provider_failed_at = self._provider_failed_at or time.monotonic()
        return time.monotonic() < self._provider_failed_at + _PROVIDER_PATIENCE_SECONDS

    def _look_for_own_worker(self) -> None:
        names = [worker["name"] for worker in self._client.overview()["workers"]]
        if self._children.worker_name in names:
            if len(names) > 1:
                self.retry_marked_goals()  # Another worker may have judged them before ours came.
            self._has_joined = True

    def _show_events(self, progress: Progress, goal_id: str) -> None:
        with suppress(NotFound):
            for event in self._client.history(goal_id, after=self._seen[goal_id]):
                progress.event(goal_id, event)
                self._seen[goal_id] = event["seq"]

    def _turns_on_own_worker(self) -> list[Document]:
        rows = self._client.goals(standing="running", limit=100_000, brief=True)["goals"]
        name = self._children.worker_name
        return [row for row in rows if any(t["worker"] == name for t in row["running_turns"])]

    def _pause(self) -> bool:
        """Sleep for one poll. False if there is no point in waiting any longer."""
        time.sleep(_POLL_SECONDS)
        return self._worker.is_alive and not self._signals


@contextmanager
def showing_progress(stream: TextIO, goal_ids: Sequence[str]) -> Iterator[Progress]:
    if stream.isatty():
        from loopx.cli.render.live import LiveProgress

        live = LiveProgress(stream, goal_ids)
        if live.is_possible:
            with live.display:
                yield live
            return
    yield Progress(stream, goal_ids)
