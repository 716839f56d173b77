"""A worker's presence in the fleet: its entry in the roster, and the leases that it holds."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from loopx.errors import Unavailable
from loopx.hosts import leash
from loopx.model.fleet import Worker
from loopx.model.goal import GoalStatus
from loopx.model.process import StopReason
from loopx.model.units import SECOND, Millis
from loopx.service.worker.hold import Hold
from loopx.state.codec import encode
from loopx.state.fleet import BEAT_STAMP
from loopx.state.ledger import Ledger
from loopx.state.sites import site_id
from loopx.state.store import Batch, Patience

_SHORTEST_PRESENCE = 5 * SECOND
_HEAD_START_SECONDS = 1.0


class Presence:
    def __init__(self, ledger: Ledger, name: str, slots: int) -> None:
        self.ledger, self.store, self.settings = ledger, ledger.store, ledger.store.settings
        self.me = Worker(name, site_id(self.settings), self.settings.capabilities, slots)
        self.leaving = threading.Event()
        """Set at shutdown: nothing new is claimed."""
        self.out_of_grace = threading.Event()
        self._holds: dict[str, Hold] = {}
        self._back_at: float | None = -_HEAD_START_SECONDS
        """When Redis last came back. None while it is away."""

    @property
    def is_just_back(self) -> bool:
        """An outage runs out every lease. Its holders, with paid work to settle, go first."""
        return self._back_at is None or time.monotonic() < self._back_at + _HEAD_START_SECONDS

    @property
    def leash_length(self) -> Millis:
        """Hosts die a third of a lease before it ends, so that they are gone when it passes on."""
        return self.settings.lease_ttl * 2 // 3

    @property
    def holds(self) -> list[Hold]:
        return list(self._holds.values())

    def has(self, turn_key: str) -> bool:
        return turn_key in self._holds

    @contextmanager
    def holding(self, hold: Hold) -> Iterator[None]:
        self._holds[hold.turn.key] = hold
        if self.out_of_grace.is_set():
            hold.leash.stop(StopReason.SHUTDOWN)
        try:
            yield
        finally:
            del self._holds[hold.turn.key]

    def pulse(self) -> Millis | None:
        """Renew every lease, and say that this worker lives. Returns the age of beat's tick."""
        batch = Batch().do("even_if_full").read("HGET", self.store.keys.fleet, BEAT_STAMP)
        holds, me = self.holds, self.me
        if self.leaving.is_set():
            batch.write("ZREM", self.store.keys.alive, me.name)
            batch.write("HDEL", self.store.keys.workers, me.name)
        else:
            description = Worker(me.name, me.site, me.capabilities, me.slots, len(holds))
            lasts = max(self.settings.lease_ttl, _SHORTEST_PRESENCE)
            batch.do("present", me.name, me.site, lasts, encode(description))
        try:
            (beat_at,) = self._renew(batch, holds, lambda: False)
        except Unavailable:
            self._back_at = None
            raise
        if self._back_at is None:
            self._back_at = time.monotonic()
        return None if beat_at is None else self.store.now() - int(beat_at)

    def mark_started(self, hold: Hold) -> None:
        """From here on, the turn is charged even if this worker is lost."""
        batch = Batch().do("even_if_full")
        self._renew(batch, [hold], lambda: hold.leash.stop_reason is None, starting=True)
        hold.started = True

    def stop_turns(self) -> None:
        self.out_of_grace.set()
        for hold in self.holds:
            hold.leash.stop(StopReason.SHUTDOWN)

    def _renew(
        self, batch: Batch, holds: list[Hold], patience: Patience, *, starting: bool = False
    ) -> list[bytes | None]:
        """Returns the results of the batch's own reads."""
        ttl = self.settings.lease_ttl
        for hold in holds:
            batch.do("renew", hold.goal_id, hold.turn.key, ttl, int(starting), encode(hold.usage))
        deadline = leash.now() + self.leash_length  # From before the request: it may be slow.
        results = self.store.run(batch, patience).results
        for hold, status in zip(holds, results, strict=False):
            if status is None:
                hold.leash.stop(StopReason.LEASE_LOST)
                continue
            hold.leash.extend(deadline)
            if status.decode() == GoalStatus.CANCELLED:
                hold.leash.stop(StopReason.CANCELLED)
        return results[len(holds) :]
