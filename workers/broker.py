"""Celery's broker and result backend, on the same connection options as the ledger.

Celery holds only a URL with no password, so that no log, reply or Flower page can show one.
"""

from contextlib import suppress
from functools import cached_property
from queue import Empty
from typing import Any
from urllib.parse import quote

import kombu
import redis
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as transport

from loopx.state.connection import pool_options, safe_url
from loopx.workers.messages import log_dropped


class QoS(transport.QoS):
    """Tracks commands until they are acknowledged. A full Redis refuses that bookkeeping."""

    def append(self, message: Any, delivery_tag: str) -> None:
        try:
            super().append(message, delivery_tag)
        except redis.RedisError:  # The message has left its queue: run it, or it is lost.
            self._quick_append(delivery_tag, message)

    def ack(self, delivery_tag: str) -> None:
        with suppress(redis.RedisError), self.channel.conn_or_acquire() as client:
            # No transaction, which a full Redis would refuse. At worst, the command runs again.
            self._remove_from_indices(delivery_tag, client.pipeline(transaction=False)).execute()
        self._quick_ack(delivery_tag)

    def restore_visible(self, *args: Any, **kwargs: Any) -> None:
        with suppress(redis.ResponseError):
            super().restore_visible(*args, **kwargs)


class Channel(transport.Channel):
    QoS = QoS

    def __init__(self, connection: Any, **kwargs: Any) -> None:
        self._options = pool_options(connection.redis_url())
        super().__init__(connection, **kwargs)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        options = {**self._options, "health_check_interval": self.health_check_interval}
        if not asynchronous:
            return options
        channel = self
        base: Any = options["connection_class"]

        class Watched(base):
            def disconnect(self, *args: Any, **kwargs: Any) -> None:
                super().disconnect(*args, **kwargs)
                if channel._registered:
                    channel._on_connection_disconnect(self)

        return {**options, "connection_class": Watched}

    def _queue_bind(self, *args: Any) -> None:
        with suppress(redis.OutOfMemoryError):  # Consuming needs no stored binding.
            super()._queue_bind(*args)

    def _brpop_read(self, **options: Any) -> Any:
        try:
            return super()._brpop_read(**options)
        except (Empty, redis.RedisError, OSError):
            raise
        except Exception as error:  # kombu trusts every envelope.
            log_dropped(error)
            raise Empty from None

    def _receive_one(self, client: Any) -> Any:
        try:
            return super()._receive_one(client)
        except (redis.RedisError, OSError):
            raise
        except Exception as error:
            log_dropped(error)
            return None

    def finish_fetch(self) -> None:
        """Waits out the pop in flight. With no consumer left, its message goes back."""
        if self._in_poll:
            with suppress(Empty, redis.RedisError, OSError):
                self._brpop_read()


def connection_class(url: str) -> Any:
    """kombu's pools copy a connection by its transport's name, so the URL rides on that."""

    class Transport(transport.Transport):
        Channel = Channel

        def redis_url(self) -> str:
            return url

    name = f"loopx-{len(TRANSPORT_ALIASES)}"
    TRANSPORT_ALIASES[name] = lambda: Transport

    class Connection(kombu.Connection):
        def __init__(self, **kwargs: Any) -> None:
            super().__init__(**{**kwargs, "hostname": "unused", "transport": name})

        def as_uri(self, include_password: bool = False, *_: Any, **__: Any) -> str:
            return _flower_url(pool_options(url)) if include_password else safe_url(url)

        def collect(self, socket_timeout: float | None = None) -> None:
            # After an outage, Celery 5.7.0 calls collect() and then close(). If a message is
            # unacknowledged, close() reconnects the half-closed channel, which can end the worker.
            try:
                super().collect(socket_timeout)
            finally:
                self._default_channel = None

    return Connection


def _flower_url(options: dict[str, Any]) -> str:
    """Flower makes its own client, from a URL in Celery's spelling."""
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    sign_in = f"{user}:{password}@" if password else ""
    if "path" in options:
        return f"redis+socket://{sign_in}{options['path']}"
    scheme = "rediss" if options["connection_class"] is redis.SSLConnection else "redis"
    host = f"[{options['host']}]" if ":" in options["host"] else options["host"]
    return f"{scheme}://{sign_in}{host}:{options.get('port', 6379)}/{options['db']}"


def tls_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name.startswith("ssl_")}


class Backend(RedisBackend):
    """Results keep Celery's own key names, so that a sender with no LoopX can read them."""

    def __init__(self, app: Any, url: str) -> None:
        super().__init__(app=app)
        self._options = pool_options(url)
        self.url = safe_url(url)

    @cached_property
    def client(self) -> redis.Redis:
        return redis.Redis.from_pool(redis.ConnectionPool(**self._options))

    def as_uri(self, include_password: bool = False) -> str:
        return self.url
