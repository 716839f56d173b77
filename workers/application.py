"""The Celery application and its configuration. Importing it opens no connection."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import click
from celery import Celery, signals
from kombu import Queue

from loopx.beat_schedule import beat_schedule
from loopx.errors import BadInput, LoopXError
from loopx.settings import Settings
from loopx.state.connection import pool_options, server_url
from loopx.workers.broker import Backend, connection_class, tls_options
from loopx.workers.routing import CONTROL, queue_names


@contextmanager
def one_line_errors() -> Iterator[None]:
    """The `celery` command answers any exception with a traceback, so exit before it can."""
    try:
        yield
    except LoopXError as error:
        context = click.get_current_context(silent=True)
        if context is None or context.find_root().command.name != "celery":
            raise
        print(f"loopx: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)


class Application(Celery):
    """Broker and results are always the ledger's Redis, whatever CELERY_* variables say."""

    def __init__(self, settings: Settings, imports: Sequence[str]) -> None:
        super().__init__(
            "loopx", task_cls="loopx.workers.routing:LaneTask", events="loopx.workers.events:Events"
        )
        self.settings = settings
        self.conf.update(_configuration(settings), imports=imports)
        signals.after_setup_logger.connect(self._set_log_level, weak=False)
        _set_flower_defaults()

    @cached_property
    def redis_url(self) -> str:
        with one_line_errors():
            return server_url(self.settings)

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self("loopx.workers.worker:Worker")

    @cached_property
    def _connection_class(self) -> Any:
        return connection_class(self.redis_url)

    def _connection(self, url: str | None, **_: Any) -> Any:
        return self._connection_class(transport_options=self.conf.broker_transport_options)

    def _get_backend(self) -> Backend:
        return Backend(self, self.redis_url)

    def _set_log_level(self, logger: logging.Logger, **_: Any) -> None:
        """Lowers LoopX's own level only: Celery's would log every tick."""
        if self.settings.log_level:
            level = logging.getLevelNamesMapping()[self.settings.log_level]
            logging.getLogger("loopx").setLevel(level)
            if level > logging.WARNING:
                logger.setLevel(level)


def _configuration(settings: Settings) -> dict[str, Any]:
    prefix = settings.namespace
    return {
        "accept_content": ["json"],
        "task_queues": [Queue(name, routing_key=name) for name in queue_names(settings)],
        "task_default_queue": settings.queue(CONTROL),
        "worker_pool": "loopx.workers.lanes:LanePool",
        "worker_consumer": "loopx.workers.consumer:Consumer",
        "worker_concurrency": 4,
        "worker_disable_rate_limits": True,
        "worker_send_task_events": True,
        "beat_scheduler": "loopx.workers.scheduler:TickScheduler",
        "beat_schedule": beat_schedule,
        "beat_max_loop_interval": 1,
        "result_backend_thread_safe": True,
        # Nothing below is shared with another namespace, or another application, on this Redis.
        "control_exchange": prefix,
        "event_exchange": f"{prefix}.events",
        "event_queue_prefix": f"{prefix}.events",
        "broker_transport_options": {
            "unacked_key": f"{prefix}.unacked",
            "unacked_index_key": f"{prefix}.unacked_index",
            "unacked_mutex_key": f"{prefix}.unacked_mutex",
            # A killed worker's command goes to another after about this many seconds.
            "visibility_timeout": 15,
            "unacked_restore_interval": 5,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": 5,
            "health_check_interval": 5,
        },
        # Flower reads this to count queued messages over TLS.
        "broker_use_ssl": settings.redis_url and tls_options(pool_options(settings.redis_url)),
        # No outage ends a worker or cancels a task. Being out of memory is a "channel error".
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_enable_prefetch_count_reduction": False,
    }


def _set_flower_defaults() -> None:
    """Flower has no sign-in by default. Its --address and FLOWER_ADDRESS still override this."""
    if flower := sys.modules.get("flower.options"):
        flower.options.address = flower.options.address or "127.0.0.1"
        # Its own columns leave out the result, which has a turn's goal, todo and outcome.
        flower.options.tasks_columns = "name,state,args,result,received,runtime,worker,uuid"
