"""Flower's defaults, and its own way to Redis."""

import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import redis

from loopx.state.connection import pool_options, sentinels_of


def patch_flower(redis_url: Callable[[], str]) -> None:
    """Does nothing in a process that has not loaded Flower."""
    if not (flower := sys.modules.get("flower.options")):
        return
    # It listens everywhere, with no sign-in. Its --address and FLOWER_ADDRESS still override this.
    flower.options.address = flower.options.address or "127.0.0.1"
    # Its columns leave out the result, which has a turn's goal, todo and outcome.
    flower.options.tasks_columns = "name,state,args,result,received,runtime,worker,uuid"
    # It counts queued messages with a client of its own, at an address that it keeps for ever.
    if app := sys.modules.get("flower.app"):
        app.Flower.broker_uri_with_password = property(lambda _: _primary_url(redis_url()))


def tls_options(url: str) -> dict[str, Any]:
    """Flower takes these from Celery's `broker_use_ssl`, and not from a URL."""
    return {name: value for name, value in pool_options(url).items() if name.startswith("ssl_")}


def _primary_url(url: str) -> str:
    """Where the primary is at present, in Celery's spelling."""
    options = pool_options(url)
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    sign_in = f"{user}:{password}@" if password else ""
    if "path" in options:
        return f"redis+socket://{sign_in}{options['path']}"
    if sentinels := sentinels_of(url):
        options["host"], options["port"] = sentinels.primary().address
    scheme = "rediss" if issubclass(options["connection_class"], redis.SSLConnection) else "redis"
    host = f"[{options['host']}]" if ":" in options["host"] else options["host"]
    return f"{scheme}://{sign_in}{host}:{options.get('port', 6379)}/{options['db']}"
