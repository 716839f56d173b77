"""What a worker keeps while it runs: its entry in the roster, and the leases of its turns."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from loopx.errors import Unavailable
from loopx.model.fleet import Worker
from loopx.model.goal import GoalStatus
from loopx.model.process import StopReason
from loopx.model.units import SECOND, Millis
from loopx.process import supervisor
from loopx.service.worker.running import RunningTurn
from loopx.state.alarms import TICK_STAMPS
from loopx.state.codec import SCHEMA, encode
from loopx.state.fleet import BEAT_STAMP
from loopx.state.ledger import Ledger
from loopx.state.sites import site_id
from loopx.state.store import Batch, Patience

_SHORTEST_LISTING = 5 * SECOND
_HEAD_START_SECONDS = 1.0


class Runtime:
    def __init__(self, ledger: Ledger, name: str, slots: int) -> None:
        self.ledger, self.store, self.settings = ledger, ledger.store, ledger.store.settings
        self.me = Worker(name, site_id(self.settings), self.settings.capabilities, slots, 0, SCHEMA)
        self.leaving = threading.Event()
        """Set at shutdown: nothing new is claimed."""
        self.out_of_grace = threading.Event()
        self._running_turns: dict[str, RunningTurn] = {}
        self._back_at: float | None = -_HEAD_START_SECONDS
        """When Redis last came back. None while it is away."""
        self._primary: tuple[str, Millis] = ("", 0)
        """The primary as of the last pulse, and when it took over from another."""

    @property
    def is_just_back(self) -> bool:
        """Whether to leave expired leases alone, as Redis has only just come back.

        An outage runs out every lease, and workers with paid work to settle go first.
        """
        if not self.may_claim:
            return True
        return self._back_at is None or time.monotonic() < self._back_at + _HEAD_START_SECONDS

    @property
    def may_claim(self) -> bool:
        """False for one lease after a change of primary, which may have lost a running claim."""
        if self.store.sentinels is None:
            return True
        address, since = self._primary
        is_noted = bool(address) and address == self.store.primary()
        return is_noted and self.store.now() >= since + self.settings.lease_ttl

    @property
    def run_deadline(self) -> Millis:
        """How long a host may run with no renewal: short enough to be gone when its lease ends."""
        return self.settings.lease_ttl * 2 // 3

    @property
    def running_turns(self) -> list[RunningTurn]:
        return list(self._running_turns.values())

    def has(self, turn_key: str) -> bool:
        return turn_key in self._running_turns

    @contextmanager
    def holding(self, running: RunningTurn) -> Iterator[None]:
        self._running_turns[running.turn.key] = running
        if self.out_of_grace.is_set():
            running.runner.stop(StopReason.SHUTDOWN)
        try:
            yield
        finally:
            del self._running_turns[running.turn.key]

    def pulse(self) -> Millis | None:
        """Renew every lease, and say that this worker lives. Returns how long ago beat ticked.

        A tick that went to a worker of an older format has missed some alarms, and does not count.
        """
        batch = Batch().do("even_if_full")
        batch.read("HMGET", self.store.keys.fleet, "primary_at", BEAT_STAMP, *TICK_STAMPS.values())
        if primary := self.store.primary():
            batch.do("note_primary", primary)
        running_turns, me = self.running_turns, self.me
        if self.leaving.is_set():
            batch.write("ZREM", self.store.keys.alive, me.name)
            batch.write("HDEL", self.store.keys.workers, me.name)
        else:
            description = replace(me, busy=len(running_turns))
            lasts = max(self.settings.lease_ttl, _SHORTEST_LISTING)
            batch.do("present", me.name, me.site, lasts, encode(description))
        try:
            ((primary_at, *stamps),) = self._renew(batch, running_turns, lambda: False)
        except Unavailable:
            self._back_at = None
            raise
        self._primary = (primary, int(primary_at or 0))
        if self._back_at is None:
            self._back_at = time.monotonic()
        return None if None in stamps else self.store.now() - min(map(int, stamps))

    def mark_started(self, running: RunningTurn) -> None:
        """Mark the turn as started, so that it is charged even if this worker is lost."""
        batch = Batch().do("even_if_full")
        batch.replicated = True
        self._renew(batch, [running], lambda: running.runner.stop_reason is None, starting=True)
        running.started = True

    def save_usage(self, running: RunningTurn) -> None:
        """Store `running.usage` now, as what a lost worker is charged. Raises Unavailable."""
        self.mark_started(running)

    def stop_turns(self) -> None:
        self.out_of_grace.set()
        for running in self.running_turns:
            running.runner.stop(StopReason.SHUTDOWN)

    def _renew(
        self,
        batch: Batch,
        running_turns: list[RunningTurn],
        patience: Patience,
        *,
        starting: bool = False,
    ) -> list[Any]:
        """Run the batch with these turns' renewals. Returns the results of its own reads."""
        ttl = self.settings.lease_ttl
        for running in running_turns:
            # The meter stores its own usage, which a slow renewal must not overwrite.
            usage = b"" if running.is_metered and not starting else encode(running.usage)
            batch.do("renew", running.goal_id, running.turn.key, ttl, int(starting), usage)
        deadline = supervisor.now() + self.run_deadline  # From before the request: it may be slow.
        results = self.store.run(batch, patience).results
        for running, status in zip(running_turns, results, strict=False):
            if status is None:
                running.runner.stop(StopReason.LEASE_LOST)
                continue
            running.runner.extend(deadline)
            if status.decode() == GoalStatus.CANCELLED:
                running.runner.stop(StopReason.CANCELLED)
        return results[len(running_turns) :]
