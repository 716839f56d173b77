"""How every part of LoopX reaches Redis, and what it says when it cannot."""

import re
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from loopx.errors import BadInput, Unavailable
from loopx.settings import Settings

TIMEOUT_SECONDS = 2.0
"""For connecting, and for each reply. A blocking command must ask for less."""
MAX_CONNECTIONS = 4096

_URL_FORM = (
    "write redis://[user:password@]host[:port][/db], rediss://... for TLS, or "
    "unix:///path[?db=0], and percent-encode any / ? # [ ] in the password"
)


def server_url(settings: Settings) -> str:
    """With no URL set, this process becomes a user of the embedded server until it ends."""
    if settings.redis_url:
        return settings.redis_url
    from loopx.state.embedded.server import join

    return join(settings.home)


def connect(settings: Settings) -> redis.Redis:
    """A thread-safe client that connects on first use, replies in bytes and never retries."""
    pool = redis.ConnectionPool(**pool_options(server_url(settings)), command_packer=_Packer())
    return redis.Redis.from_pool(pool)


class _Packer:
    """redis-py's own packer first copies each argument in Python, and a commit has dozens."""

    def pack(self, command: str, *args: Any) -> list[bytes]:
        words: Any = (*command.split(), *args)
        return [hiredis.pack_command(words)]


def pool_options(url: str) -> dict[str, Any]:
    """The one reading of a URL, shared by the ledger, the broker and the result backend."""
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
    """Refusals never quote the URL: in a malformed one, any part may be the password."""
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
    return re.sub(r"(?s)^(\w+://)?([^:@/]*:)?.*@", r"\1\2***@", url)


def unavailable(error: redis.RedisError, url: str) -> Unavailable:
    return Unavailable(f"Redis at {safe_url(url)} {_diagnose(error)}")


def _diagnose(error: redis.RedisError) -> str:
    """Chooses among fixed texts where it can, as a server's reply may quote the command."""
    text = " ".join(str(error).split())
    errors = redis.exceptions
    if isinstance(error, errors.AuthenticationError) or re.search("AUTH|WRONGPASS", text):
        return "refused the sign-in. Check the user and password in LOOPX_REDIS_URL."
    if isinstance(error, errors.NoPermissionError):
        return "denied a command. Give its ACL user access to LoopX's keys, channels and commands."
    if isinstance(error, errors.BusyLoadingError):
        return "is still loading its data. Try again in a moment."
    if isinstance(error, errors.OutOfMemoryError) or "maxmemory" in text:
        return "is out of memory. Raise its maxmemory, or remove finished goals."
    if isinstance(error, errors.ReadOnlyError) or "read only replica" in text:
        return "is a read-only replica. Point LOOPX_REDIS_URL at the primary."
    if "MISCONF" in text:
        return "cannot write to its disk. Free some space there, and read its log."
    if isinstance(error, errors.TimeoutError):
        return "did not answer in time. Check that it is running, and that the network reaches it."
    if re.search("SSL|certificate", text):
        return "failed the TLS handshake. Check the host name, and ssl_ca_certs in LOOPX_REDIS_URL."
    if isinstance(error, errors.ConnectionError):
        return f"cannot be reached ({text.rstrip('.')}). Start it, or correct LOOPX_REDIS_URL."
    return f"refused a command ({text[:200]}). Check that it is Redis 7 or later, and read its log."
