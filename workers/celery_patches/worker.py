"""The defaults of `celery -A loopx worker`, and the flags that it refuses."""

import logging
import os
import socket
import sys
from typing import Any

from celery.apps import worker
from celery.concurrency import get_implementation

from loopx.errors import BadInput
from loopx.workers.celery_patches.pool import LanePool
from loopx.workers.outages import one_line_errors, refuse_unsuitable_server


class Worker(worker.Worker):
    def __init__(self, hostname: str | None = None, **options: Any) -> None:
        with one_line_errors():
            _check(options)
        refuse_unsuitable_server(self.app.settings)
        # Celery gives every worker of a machine the same name.
        if hostname in (None, f"celery@{socket.gethostname()}"):
            hostname = f"{self.app.settings.namespace}-{os.getpid()}@{socket.gethostname()}"
        # Workers share all their state through the ledger, and mingling costs a second.
        options.update(without_gossip=True, without_mingle=True)
        super().__init__(hostname=hostname, **options)

    def on_consumer_ready(self, consumer: Any) -> None:
        """Say that the worker is ready, which Celery logs only at INFO."""
        super().on_consumer_ready(consumer)
        if not self.quiet and not worker.logger.isEnabledFor(logging.INFO):
            print(f"{self.hostname} ready.", file=sys.__stdout__, flush=True)


def _check(options: dict[str, Any]) -> None:
    if get_implementation(options.get("pool") or LanePool) is not LanePool:
        raise BadInput.at("--pool", "LoopX has a pool of its own. Drop the flag; -c N runs N turns")
    if options.get("autoscale"):
        raise BadInput.at("--autoscale", "an idle slot costs nothing. Use -c with the maximum")
    if options.get("beat"):
        raise BadInput.at("--beat", "it would outlive a killed worker. Run `celery -A loopx beat`")
    if options.get("concurrency") == "auto":
        raise BadInput.at("--concurrency", "give the number of turns to run at once")
