"""What workers share about the forge. None of it is the truth: losing it costs only requests."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from loopx.errors import LeaseLost, Unavailable
from loopx.model.units import DAY, SECOND, Millis
from loopx.state.codec import encode
from loopx.state.store import Batch, Conflict, Store, pairs


class Watch(Struct, omit_defaults=True):
    """How far a goal's pull request has been read. Kept apart, so that a poll writes no goal."""

    repository: str = ""
    subjects: tuple[str, ...] = ()
    """The numbers, commits and branches whose webhooks concern the goal."""
    visited_at: Millis = 0
    told: Millis | None = None
    """The goal's `forge_news_at`, as that visit found it."""
    stamp: str = ""
    """The pull request's time of change and head, when it was last read in full."""
    changed_at: Millis = 0
    read_at: Millis = 0
    merges: str = ""
    """The head and the base that were last tried together."""
    events: int = 0
    """How long the goal's history was when the description was last composed."""
    description: str = ""
    """A digest of it."""
    ignored: tuple[str, ...] = ()
    """The requests of people with no write access."""


class Job:
    """The right to answer one alarm, which one worker has at a time.

    It is renewed while the `with` block runs, and lapses a lease after its worker has died.
    """

    def __init__(self, store: Store, alarm: str) -> None:
        self._store, self._alarm = store, alarm
        self._key, self._token = store.keys.forge(f"job:{alarm}"), os.urandom(8).hex()
        self._ended = threading.Event()

    def take(self) -> bool:
        """False if the alarm has not rung, or if another worker is at it and will reset it."""
        store, ttl = self._store, self._store.settings.lease_ttl
        if not store.run(Batch().do("take", self._alarm, ttl)).results[0]:
            return False
        batch = Batch().expect(self._key, "holder", None)
        batch.write("HSET", self._key, "holder", self._token).write("PEXPIRE", self._key, ttl)
        try:
            store.run(batch)
        except Conflict:
            return False
        return True

    def renew(self) -> None:
        try:
            self._store.run(
                self._held().write("PEXPIRE", self._key, self._store.settings.lease_ttl)
            )
        except Conflict:
            raise LeaseLost(f"Another worker has taken over {self._alarm}") from None

    def finish(self, batch: Batch, at: Millis | None) -> None:
        """Give the job up and set its alarm: for `at`, or for now if the batch's checks fail."""
        mine = self._held().write("DEL", self._key)
        batch.checks += mine.checks
        batch.writes += mine.writes
        try:
            self._store.run(batch.do("alarm", self._alarm, "never" if at is None else at))
        except Conflict:
            with suppress(Conflict):
                self._store.run(mine.do("alarm", self._alarm, 0))

    def __enter__(self) -> "Job":
        threading.Thread(target=self._keep, name="loopx-forge", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _keep(self) -> None:
        while not self._ended.wait(self._store.settings.lease_ttl / 3 / SECOND):
            with suppress(LeaseLost, Unavailable):
                self.renew()

    def _held(self) -> Batch:
        return Batch().expect(self._key, "holder", self._token)


class SharedMemory:
    """A forge client's cache and pauses. See integrations.forge.api.Memory."""

    def __init__(self, store: Store, repository: str, job: Job | None = None) -> None:
        self._store, self._job = store, job
        this_poll = next_poll(store) - store.settings.forge_poll
        self.fresh_since = max(this_poll - 1, news_at(store, repository))

    def now(self) -> Millis:
        return self._store.now()

    def get(self, name: str) -> bytes | None:
        value: bytes | None = self._store.fetch("GET", self._store.keys.forge(name))
        return value

    def put(self, name: str, value: bytes, lasts: Millis) -> None:
        self._store.run(Batch().write("SET", self._store.keys.forge(name), value, "PX", lasts))

    def before_write(self) -> None:
        if self._job is not None:
            self._job.renew()


def next_poll(store: Store) -> Millis:
    """Every goal and trigger polls at the same moments, so that they can share the answers."""
    poll = store.settings.forge_poll
    return (store.now() // poll + 1) * poll


def news_at(store: Store, about: str) -> Millis:
    """When a webhook last spoke of a repository, or of an alarm's goal or trigger."""
    return int(store.fetch("GET", store.keys.forge(f"news:{about.lower()}")) or 0)


def announce(store: Store, about: Iterable[str], alarms: Iterable[str]) -> None:
    """Record a webhook's news, and ring the alarms of those who should look."""
    batch, now = Batch(), store.run(Batch()).now
    for name in about:
        batch.write("SET", store.keys.forge(f"news:{name.lower()}"), now, "PX", DAY)
    for alarm in alarms:
        batch.do("alarm", alarm, 0)
    store.run(batch)


def read_watch(store: Store, goal_id: str) -> Watch:
    raw = store.fetch("HGET", store.keys.forge("watches"), goal_id)
    return msgspec.json.decode(raw or b"{}", type=Watch)


def read_watches(store: Store) -> dict[str, Watch]:
    found = pairs(store.fetch("HGETALL", store.keys.forge("watches")))
    return {goal_id: msgspec.json.decode(raw, type=Watch) for goal_id, raw in found.items()}


def write_watch(store: Store, goal_id: str, watch: Watch | None) -> None:
    command = ("HDEL", goal_id) if watch is None else ("HSET", goal_id, encode(watch))
    store.run(Batch().write(command[0], store.keys.forge("watches"), *command[1:]))
