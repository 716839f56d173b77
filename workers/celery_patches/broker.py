"""Celery's broker and result backend, on the same connection options as the ledger.

kombu and Celery each read a URL their own way, and neither takes all of redis-py's. Celery is given
only a URL with no password, so that no log, reply or Flower page can show one.
"""

import base64
import json
from contextlib import suppress
from queue import Empty
from typing import Any

import kombu
import redis
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as transport

from loopx.model.caching import cached_property
from loopx.state.connection import make_pool, pool_options, safe_url
from loopx.workers.messages import log_dropped


class Hint(kombu.Message):
    """A message that was taken off its queue for good. kombu's own needs a channel."""

    def __init__(self, raw: bytes) -> None:
        self._raw = envelope = json.loads(raw)
        properties = envelope.get("properties", {})
        is_encoded = properties.get("body_encoding") == "base64"
        super().__init__(
            body=base64.b64decode(envelope["body"]) if is_encoded else envelope["body"].encode(),
            content_type=envelope["content-type"],
            content_encoding="utf-8",
            headers=envelope["headers"],
            properties=properties,
            delivery_info=properties.get("delivery_info", {}),
        )

    def ack(self, multiple: bool = False) -> None:
        """Do nothing: Redis has kept no copy."""

    def reject(self, requeue: bool = False) -> None:
        """Do nothing, for the same reason."""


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
        self._url = connection.redis_url()
        self._options = pool_options(self._url)
        super().__init__(connection, **kwargs)

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=self._options["db"])
        watched = {"connection_class": self._watched_class()} if asynchronous else {}
        return make_pool(self._url, health_check_interval=self.health_check_interval, **watched)

    def _watched_class(self) -> type:
        """The event loop must hear when one of its connections closes, as in kombu's own pool."""
        channel = self
        base: Any = self._options["connection_class"]

        class Watched(base):
            def disconnect(self, *args: Any, **kwargs: Any) -> None:
                super().disconnect(*args, **kwargs)
                if channel._registered:
                    channel._on_connection_disconnect(self)

        return Watched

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
        """Wait out the pop in flight, whose message kombu would leave unread in the socket."""
        if self._in_poll:
            with suppress(Empty, redis.RedisError, OSError):
                self._brpop_read()


def connection_class(url: str) -> Any:
    """Make the class of connections to a URL.

    kombu's pools copy a connection by its transport's name, so the URL rides on that.
    """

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
            return safe_url(url)

        def collect(self, socket_timeout: float | None = None) -> None:
            # After an outage, Celery 5.7.0 calls collect() and then close(). If a message is
            # unacknowledged, close() reconnects the half-closed channel, which can end the worker.
            try:
                super().collect(socket_timeout)
            finally:
                self._default_channel = None

    return Connection


class Backend(RedisBackend):
    """The result backend. It keeps Celery's key names, for senders that have no LoopX."""

    def __init__(self, app: Any, url: str) -> None:
        super().__init__(app=app)
        self._url = url
        self.url = safe_url(url)

    @cached_property
    def client(self) -> redis.Redis:
        return redis.Redis.from_pool(make_pool(self._url))

    def as_uri(self, include_password: bool = False) -> str:
        return self.url
