"""How every part of LoopX reaches Redis, and what it says when it cannot."""

import re
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import (
    MasterNotFoundError,
    Sentinel,
    SentinelConnectionPool,
    SentinelManagedConnection,
    SentinelManagedSSLConnection,
)

from loopx.errors import BadInput, Unavailable
from loopx.settings import Settings

TIMEOUT_SECONDS = 2.0
"""For connecting, and for each reply. A blocking command must ask for less."""
MAX_CONNECTIONS = 4096

_OLDEST_REDIS = 7
_SENTINEL_SECONDS = 1.0
_FRESH_SECONDS = 0.5
_PASSED_OVER_SECONDS = 5.0
_NO_PRIMARY = (
    "has no sentinel that names a primary. Check that the sentinels run, "
    "and the name, password and TLS options in LOOPX_REDIS_URL."
)
_REPLICA = "is a read-only replica. Point LOOPX_REDIS_URL at the primary."
_URL_FORM = (
    "write redis://[user:password@]host[:port][/db], rediss://... for TLS, unix:///path[?db=0] "
    "or redis+sentinel://[:password@]host:port[,host:port]/name[/db], "
    "and percent-encode any / ? # [ ] in the password"
)
_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<sign_in>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?P<rest>(?:[/?].*)?)"
)
_SENTINEL_PASSWORD = re.compile("(?<=[?&])sentinel_password=([^&]*)")


class Unsuitable(Unavailable):
    """The server answers, but is of a kind that LoopX cannot run on. Waiting will not help."""


class NotReplicated(redis.RedisError):
    """The primary took a write, and its replicas have not confirmed it."""


class Primary(NamedTuple):
    address: tuple[str, int]
    replicas: int
    """Those that are up and in step with it, any of which a failover may promote."""


class Sentinels:
    """What the sentinels last said. It is asked again at most twice a second."""

    def __init__(self, name: str, clients: list[redis.Redis]) -> None:
        self.name, self.clients = name, clients
        self._sentinel: Any = Sentinel([])
        self._sentinel.sentinels = clients  # It moves the one that answers to the front.
        self._known: Primary | None = None
        self._ask_at = 0.0
        self._asking = threading.Lock()
        self._passed_over_until: dict[redis.Redis, float] = {}

    def primary(self) -> Primary:
        """While no sentinel names one, it is the last that was named. With none, this raises."""
        if self._known is None:
            self._known = self._ask()
        elif time.monotonic() >= self._ask_at and self._asking.acquire(blocking=False):
            try:
                with suppress(redis.RedisError):
                    self._known = self._ask()
            finally:
                self._asking.release()
        return self._known

    def will_keep(self, address: tuple[str, int]) -> bool:
        """Ask every sentinel now whether this is the primary, with no failover begun.

        A replica is promoted a second before it is named, and only the sentinel that leads the
        failover knows. Meanwhile another replica can confirm writes that are then thrown away.
        """
        answers: list[Any] = []
        for client in tuple(self.clients):
            if time.monotonic() >= self._passed_over_until.get(client, 0):
                try:
                    answers.append(client.sentinel_master(self.name))
                except redis.RedisError:
                    self._passed_over_until[client] = time.monotonic() + _PASSED_OVER_SECONDS
        ours = [each for each in answers if (each["ip"], each["port"]) == address]
        if any("failover_in_progress" in each["flags"] for each in ours):
            return False
        return _newest_epoch(ours) == _newest_epoch(answers)

    def discover_master(self, _name: str) -> tuple[str, int]:
        """The call that redis-py's pool makes."""
        return self.primary().address

    def _ask(self) -> Primary:
        try:
            # The replicas are asked for between two equal answers, or they may be another's.
            address = self._sentinel.discover_master(self.name)
            listed = self.clients[0].sentinel_slaves(self.name)
            if address != self._sentinel.discover_master(self.name):
                raise MasterNotFoundError
        finally:
            self._ask_at = time.monotonic() + _FRESH_SECONDS
        in_step = [r for r in listed if r.get("master-link-status") == "ok" and not r["is_sdown"]]
        return Primary(address, len(in_step))


def _newest_epoch(answers: list[dict[str, Any]]) -> int:
    return max((int(each["config-epoch"]) for each in answers), default=-1)


class _SentinelPool(SentinelConnectionPool):
    """Leaves a primary as soon as another is named.

    redis-py asks only when it connects. After a planned failover the old primary stays up for some
    seconds, and takes writes that it then throws away.
    """

    sentinel_manager: Sentinels

    def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        self.get_master_address()  # type: ignore[no-untyped-call]
        return super().get_connection(*args, **kwargs)


def server_url(settings: Settings) -> str:
    """The URL of Redis. With none set, this process uses the embedded server until it ends."""
    if settings.redis_url:
        return settings.redis_url
    from loopx.state.embedded.server import join

    return join(settings.home)


def connect(settings: Settings) -> redis.Redis:
    """A thread-safe client that connects on first use, replies in bytes and never retries."""
    return redis.Redis.from_pool(make_pool(server_url(settings), command_packer=_Packer()))


def make_pool(url: str, **changes: Any) -> redis.ConnectionPool:
    """Make a pool, for the ledger, the broker and the result backend alike."""
    options = pool_options(url) | changes
    if sentinels := sentinels_of(url):
        return _SentinelPool(sentinels.name, sentinels, **options)  # type: ignore[no-untyped-call]
    return redis.ConnectionPool(**options)


@cache
def sentinels_of(url: str) -> Sentinels | None:
    """The process's one view of the sentinels that a URL names, if it names any."""
    if not (found := _SENTINEL_URL.fullmatch(url)):
        return None
    # A sentinel may have a password of its own, the primary's, or none. Then it refuses any.
    own = _SENTINEL_PASSWORD.search(url)
    sign_ins: list[dict[str, Any]] = [{"username": None, "password": own and unquote(own[1])}]
    if found["sign_in"] and not own:
        sign_ins.append({})
    brief: dict[str, Any] = {"db": 0, "socket_timeout": _SENTINEL_SECONDS}
    brief["socket_connect_timeout"] = _SENTINEL_SECONDS
    clients = [
        redis.Redis.from_pool(redis.ConnectionPool(**_options(each) | brief | sign_in))
        for each in _sentinel_urls(found)
        for sign_in in sign_ins
    ]
    return Sentinels(unquote(found["name"]), clients)


def _sentinel_urls(found: re.Match[str]) -> list[str]:
    """An ordinary URL for each sentinel, with the sign-in, database and options of the primary."""
    start = f"{found['scheme']}://{found['sign_in'] or ''}"
    hosts = (h if re.search(r":\d*$", h) else f"{h}:26379" for h in found["hosts"].split(","))
    rest = _SENTINEL_PASSWORD.sub("", found["rest"])
    return [f"{start}{host}{rest}" for host in hosts]


def check_server(client: redis.Redis, url: str) -> None:
    """Raises Unsuitable for an old Redis, a cluster, a sentinel or a replica."""
    flat = client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
    said = {k.decode(): v for k, v in zip(flat[::2], flat[1::2], strict=True)}
    version = said["version"].decode()
    if said["mode"] == b"sentinel":
        problem = "is a sentinel. Write LOOPX_REDIS_URL as redis+sentinel://HOST:PORT/NAME."
    elif int(version.partition(".")[0]) < _OLDEST_REDIS:
        problem = f"is version {version}, which is too old. Use Redis {_OLDEST_REDIS} or later."
    elif said["mode"] == b"cluster":
        problem = "is part of a cluster, which LoopX cannot use. Give it a single primary."
    elif said["role"] != b"master" and not sentinels_of(url):
        problem = _REPLICA
    else:
        return
    raise Unsuitable(f"Redis at {safe_url(url)} {problem}")


class _Packer:
    """Packs commands with hiredis alone. redis-py would first copy each argument in Python."""

    def pack(self, command: str, *args: Any) -> list[bytes]:
        words: Any = (*command.split(), *args)
        return [hiredis.pack_command(words)]


def pool_options(url: str) -> dict[str, Any]:
    """The options of each connection to the primary. Raises BadInput."""
    if not (found := _SENTINEL_URL.fullmatch(url)):
        return _options(url)
    options, *_ = map(_options, _sentinel_urls(found))
    options = {name: value for name, value in options.items() if name not in ("host", "port")}
    is_tls = found["scheme"] == "rediss"
    managed = SentinelManagedSSLConnection if is_tls else SentinelManagedConnection
    return options | {"connection_class": managed}


def _options(url: str) -> dict[str, Any]:
    options = {
        "db": 0,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        **_parse(url),
        "decode_responses": False,
        "protocol": 2,
        "driver_info": None,
        # A write that timed out may have applied. Only its caller can tell whether to repeat it.
        "retry": Retry(NoBackoff(), 0),
    }
    connection_class = options.pop("connection_class", redis.Connection)
    try:
        connection_class(**options)
    except (TypeError, ValueError, redis.RedisError):
        problem = 'an option after "?" is unknown or invalid; ssl_* options need rediss://'
        raise BadInput.at("LOOPX_REDIS_URL", problem) from None
    return {**options, "connection_class": connection_class, "max_connections": MAX_CONNECTIONS}


def _parse(url: str) -> dict[str, Any]:
    """Read a URL. A refusal never quotes it: in a malformed one, any part may be the password."""
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        parts = urlsplit(url)
        if parts.scheme == "unix":
            well_formed = bool(parts.path and not parts.hostname)
        else:
            well_formed = bool(parts.hostname and re.fullmatch("/?[0-9]*/?", parts.path))
            options.get("host", "").encode("idna")
        if well_formed and not parts.fragment:
            return options
    except ValueError:
        pass
    raise BadInput.at("LOOPX_REDIS_URL", f"is malformed; {_URL_FORM}")


def safe_url(url: str) -> str:
    """The URL, fit for a log or a page, even if it is malformed."""
    url = re.sub(r"(?i)([?&][^=&]*pass[^=&]*=)[^&]*", r"\1***", url)
    if url.startswith("unix:///"):
        return url
    return re.sub(r"(?s)^([\w+]+://)?([^:@/]*:)?.*@", r"\1\2***@", url)


def unavailable(error: redis.RedisError, url: str) -> Unavailable:
    return Unavailable(f"Redis at {safe_url(url)} {_diagnose(error)}")


_DIAGNOSES: tuple[tuple[type[Exception] | None, str | None, str], ...] = (
    (MasterNotFoundError, None, _NO_PRIMARY),
    (NotReplicated, "NOREPLICAS", "has too few replicas in step. Start them, or mend their link."),
    (
        redis.AuthenticationError,
        "AUTH|WRONGPASS",
        "refused the sign-in. Check the user and password in LOOPX_REDIS_URL.",
    ),
    (
        redis.exceptions.NoPermissionError,
        None,
        "denied a command. Give its ACL user access to LoopX's keys, channels and commands.",
    ),
    (redis.BusyLoadingError, None, "is still loading its data. Try again in a moment."),
    (
        redis.OutOfMemoryError,
        "maxmemory",
        "is out of memory. Raise its maxmemory, or remove finished goals with `loopx prune`.",
    ),
    (redis.ReadOnlyError, "read only replica", _REPLICA),
    (None, "MISCONF", "cannot write to its disk. Free some space there, and read its log."),
    (
        redis.TimeoutError,
        None,
        "did not answer in time. Check that it is running, and that the network reaches it.",
    ),
    (
        None,
        "SSL|certificate",
        "failed the TLS handshake. Check the host name, and ssl_ca_certs in LOOPX_REDIS_URL.",
    ),
)
"""An error's class or a pattern in its text, and what to say. The first match wins."""


def _diagnose(error: redis.RedisError) -> str:
    """Word an error, in a fixed text where there is one: a server's reply may quote the command."""
    text = " ".join(str(error).split())
    for kind, pattern, diagnosis in _DIAGNOSES:
        if (kind and isinstance(error, kind)) or (pattern and re.search(pattern, text)):
            return diagnosis
    if isinstance(error, redis.ConnectionError):
        return f"cannot be reached ({text.rstrip('.')}). Start it, or correct LOOPX_REDIS_URL."
    return f"refused a command ({text[:200]}). Check that it is Redis 7 or later, and read its log."
