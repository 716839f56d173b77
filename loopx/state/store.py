"""Runs batches of steps on Redis, each batch as one atomic round trip."""

import hashlib
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import redis

from loopx.model.change import WORKERS_TOPIC
from loopx.model.units import SECOND, Millis
from loopx.settings import Settings
from loopx.state.connection import connect, server_url, unavailable
from loopx.state.keys import Keys

Value: TypeAlias = str | bytes | int
Patience: TypeAlias = Callable[[], bool]
"""Asked after each failure to reach Redis: try again?"""

_LUA_FILES = ("prelude", "records", "alarms", "pools", "topics", "leases", "batch")
_BRIEF_SECONDS = 1.5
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
        """Whether a failover must not lose it: a claim, a start mark, a verdict or a settle."""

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
        """Lua can pass only a few thousand arguments to one command."""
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
        """For a process with no pulse, whose last reply may be from before its machine slept."""
        is_recent = abs(time.time() - self._heard_at) < _CLOCK_TRUSTED_SECONDS
        return self.now() if is_recent else self.run(Batch()).now

    def run(self, batch: Batch, patience: Patience | None = None) -> Reply:
        """Raises Conflict or Unavailable. The batch must be safe to send twice."""
        arguments = (os.urandom(12).hex(), *batch.checks, *batch.writes, *batch.reads)
        give_up_at = time.monotonic() + _BRIEF_SECONDS
        while True:
            try:
                outcome, now, results = self._evaluate(arguments)
                break
            except redis.RedisError as error:
                again = patience() if patience else time.monotonic() < give_up_at
                if not (again and _may_pass(error)):
                    raise unavailable(error, server_url(self.settings)) from None
                time.sleep(_RETRY_SECONDS)
        self._clock_offset, self._heard_at = now - time.monotonic() * SECOND, time.time()
        if outcome == b"conflict":
            raise Conflict
        return Reply(now, results, outcome == b"repeated")

    def fetch(self, *command: Value) -> Any:
        return self.run(Batch().read(*command)).results[0]

    def _evaluate(self, arguments: tuple[Value, ...]) -> Any:
        execute: Callable[..., Any] = self.redis.execute_command
        try:
            return execute("EVALSHA", self._sha, 1, self.keys.goals, *arguments)
        except redis.exceptions.NoScriptError:
            return execute("EVAL", self._script, 1, self.keys.goals, *arguments)


def pairs(flat: list[bytes]) -> dict[str, bytes]:
    """A hash, from the flat list that a script returns it as."""
    return dict(zip([field.decode() for field in flat[::2]], flat[1::2], strict=True))


def _may_pass(error: redis.RedisError) -> bool:
    if isinstance(error, redis.AuthenticationError):
        return False
    transient = redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError
    return isinstance(error, transient) or str(error).startswith(("BUSY", "MISCONF"))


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
