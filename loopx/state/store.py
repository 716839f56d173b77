"""Runs batches of steps on Redis, each batch as one atomic round trip."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import redis

from loopx.errors import Unavailable
from loopx.model.change import WORKERS_TOPIC
from loopx.model.host import Obstacle
from loopx.model.units import SECOND, Millis
from loopx.settings import Settings
from loopx.state.connection import (
    NotReplicated,
    Sentinels,
    check_server,
    connect,
    sentinels_of,
    server_url,
    unavailable,
)
from loopx.state.keys import Keys
from loopx.state.nonces import nonce

Value: TypeAlias = str | bytes | int
Patience: TypeAlias = Callable[[], bool]
"""Asked after each failure to reach Redis: try again?"""

_LUA_FILES = ("prelude", "records", "alarms", "pools", "topics", "leases", "batch")
_BRIEF_SECONDS = 1.5
_FAILOVER_SECONDS = 10
_WAIT_MILLIS = 250
_RETRY_SECONDS = 0.1
_CLOCK_TRUSTED_SECONDS = 5


class Conflict(Exception):
    """A check failed, so nothing was written. Read again and start over."""


class Batch:
    """Steps, named as in the Lua files. However they are added, checks run first and reads last."""

    def __init__(self) -> None:
        self.checks: list[Value] = []
        self.writes: list[Value] = []
        self.reads: list[Value] = []
        self.replicated = False
        """Whether a failover must not lose it. That goes without saying for a batch with checks."""

    def check(self, step: str, *args: Value) -> "Batch":
        self.checks += (len(args), step, *args)
        return self

    def expect(self, key: str, field: str, value: Value | None) -> "Batch":
        return self.check("expect", key, field, "" if value is None else value)

    def do(self, step: str, *args: Value) -> "Batch":
        self.writes += (len(args), step, *args)
        return self

    def write(self, *command: Value) -> "Batch":
        return self.do("write", *command)

    def write_many(self, command: str, key: str, values: list[Value]) -> "Batch":
        """Write in pieces, as Lua can pass only a few thousand arguments to one command."""
        for start in range(0, len(values), 1000):
            self.write(command, key, *values[start : start + 1000])
        return self

    def ask(self, step: str, *args: Value) -> "Batch":
        self.reads += (len(args), step, *args)
        return self

    def read(self, *command: Value) -> "Batch":
        return self.ask("read", *command)


class Reply(NamedTuple):
    now: Millis
    results: list[Any]
    repeated: bool
    """The batch's operation had applied before, so its writes were skipped."""


class Store:
    def __init__(self, settings: Settings, client: redis.Redis | None = None) -> None:
        self.settings = settings
        self.keys = Keys(settings.namespace)
        self.redis = client or connect(settings)
        self.sentinels = sentinels_of(settings.redis_url or "")
        self._is_checked = client is not None
        self._script = _script(settings, self.keys)
        self._sha = hashlib.sha1(self._script, usedforsecurity=False).hexdigest()
        self._clock_offset: float | None = None
        self._heard_at = 0.0

    def now(self) -> Millis:
        """The server's time, carried forward from its last reply. Workers' clocks may disagree."""
        if self._clock_offset is None:
            return self.run(Batch()).now
        return int(time.monotonic() * SECOND + self._clock_offset)

    def recent_now(self) -> Millis:
        """The server's time, asked afresh unless it replied lately: this machine may have slept."""
        is_recent = abs(time.time() - self._heard_at) < _CLOCK_TRUSTED_SECONDS
        return self.now() if is_recent else self.run(Batch()).now

    def run(self, batch: Batch, patience: Patience | None = None) -> Reply:
        """Run a batch, which must be safe to send twice. Raises Conflict or Unavailable.

        Under Sentinel, a commit returns only once every replica that could be promoted has it.
        """
        arguments = (nonce(12), *batch.checks, *batch.writes, *batch.reads)
        give_up_at = time.monotonic() + (_FAILOVER_SECONDS if self.sentinels else _BRIEF_SECONDS)
        again = patience or (lambda: time.monotonic() < give_up_at)
        while True:
            try:
                if not self._is_checked:
                    check_server(self.redis, server_url(self.settings))
                    self._is_checked = True
                outcome, now, results = self._send(batch, arguments, again)
                break
            except redis.RedisError as error:
                if not (again() and _may_pass(error)):
                    raise unavailable(error, server_url(self.settings)) from None
                time.sleep(_RETRY_SECONDS)
        self._clock_offset, self._heard_at = now - time.monotonic() * SECOND, time.time()
        if outcome == b"conflict":
            raise Conflict
        return Reply(now, results, outcome == b"repeated")

    def primary(self) -> str:
        """The address that Sentinel names. Empty without Sentinel, or until one has answered."""
        with suppress(redis.RedisError):
            if self.sentinels:
                return "{}:{}".format(*self.sentinels.primary().address)
        return ""

    def fetch(self, *command: Value) -> Any:
        return self.run(Batch().read(*command)).results[0]

    def _send(self, batch: Batch, arguments: tuple[Value, ...], again: Patience) -> Any:
        """Use one connection throughout, as WAIT covers the writes of its own alone."""
        pool = self.redis.connection_pool
        connection = pool.get_connection()
        try:
            try:
                reply = _call(connection, "EVALSHA", self._sha, 1, self.keys.goals, *arguments)
            except redis.exceptions.NoScriptError:
                reply = _call(connection, "EVAL", self._script, 1, self.keys.goals, *arguments)
            is_commit = batch.replicated or (batch.checks and batch.writes)
            if self.sentinels and is_commit and reply[0] != b"conflict":
                if reply[0] == b"repeated":  # The first write was on another connection.
                    _call(connection, "PUBLISH", self.keys.prefix, "")  # Even a full server can.
                _wait_for_replicas(connection, self.sentinels, again)
            return reply
        finally:
            pool.release(connection)


def _call(connection: Any, *command: Value) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _wait_for_replicas(connection: Any, sentinels: Sentinels, again: Patience) -> None:
    while (primary := sentinels.primary()).address == (connection.host, connection.port):
        if _call(connection, "WAIT", primary.replicas, _WAIT_MILLIS) >= primary.replicas:
            if sentinels.will_keep(primary.address):
                return
            time.sleep(_RETRY_SECONDS)
        if not again():
            raise NotReplicated
    raise redis.ConnectionError("it is no longer the primary")


def write_obstacle(store: Store) -> Obstacle | None:
    """Say what in Redis stops claims: full memory or disk, too few replicas, or a failover."""
    try:
        store.redis.set(store.keys.prefix, "", xx=True)  # No such key, so nothing is written.
    except redis.RedisError as error:
        return as_obstacle(unavailable(error, server_url(store.settings)))
    if store.sentinels:
        changed_at = int(store.fetch("HGET", store.keys.fleet, "primary_at") or 0)
        if (left := changed_at + store.settings.lease_ttl - store.now()) > 0:
            problem = "Redis has failed over, and no turn starts for one lease after that"
            return Obstacle(problem, f"Wait {left // SECOND + 1}s")
    return None


def as_obstacle(error: Unavailable) -> Obstacle:
    """Split an error into its problem and its fix, which is its last sentence."""
    problem, _, fix = str(error).rpartition(". ")
    return Obstacle(problem or fix, fix.rstrip("."))


def pairs(flat: list[bytes]) -> dict[str, bytes]:
    """A hash, from the flat list that a script returns it as."""
    return dict(zip([field.decode() for field in flat[::2]], flat[1::2], strict=True))


def _may_pass(error: redis.RedisError) -> bool:
    if isinstance(error, redis.AuthenticationError):
        return False
    transient = redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError
    return isinstance(error, transient) or str(error).startswith(("BUSY", "MISCONF", "NOREPLICAS"))


def _script(settings: Settings, keys: Keys) -> bytes:
    def table(names: dict[str, str]) -> str:
        return "{" + ", ".join(f"{name} = '{value}'" for name, value in names.items()) + "}"

    queues = {name: settings.queue(name) for name in ("turns", "monitors")}
    names = f"local K, QUEUE, WORKERS_TOPIC = {table(keys.for_lua())}, {table(queues)}"
    return f"{names}, '{WORKERS_TOPIC}'\n{_lua()}".encode()


@cache
def _lua() -> str:
    folder = Path(__file__).with_name("lua")
    return "\n".join((folder / f"{name}.lua").read_text() for name in _LUA_FILES)
