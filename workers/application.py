"""The Celery application and its configuration. Importing it opens no connection."""

import logging
from collections.abc import Sequence
from typing import Any

from celery import signals
from kombu import Queue

from loopx.beat_schedule import beat_schedule
from loopx.settings import Settings
from loopx.workers.celery_patches.app import PatchedCelery
from loopx.workers.routing import CONTROL, queue_names


class Application(PatchedCelery):
    def __init__(self, settings: Settings, imports: Sequence[str]) -> None:
        super().__init__(settings)
        self.conf.update(_configuration(settings), imports=imports)
        signals.after_setup_logger.connect(self._set_log_level, weak=False)

    def _set_log_level(self, logger: logging.Logger, **_: Any) -> None:
        """Apply LOOPX_LOG_LEVEL. Celery's own level is never lowered: it would log every tick."""
        if self.settings.log_level:
            level = logging.getLevelNamesMapping()[self.settings.log_level]
            logging.getLogger("loopx").setLevel(level)
            if level > logging.WARNING:
                logger.setLevel(level)
        elif logger.level == logging.WARNING:  # Celery's default. Claims and settles still show.
            logging.getLogger("loopx.turns").setLevel(logging.INFO)


def _configuration(settings: Settings) -> dict[str, Any]:
    prefix = settings.namespace
    return {
        "accept_content": ["json"],
        "task_queues": [Queue(name, routing_key=name) for name in queue_names(settings)],
        "task_default_queue": settings.queue(CONTROL),
        "worker_concurrency": 4,
        "worker_disable_rate_limits": True,
        "worker_send_task_events": True,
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
        # No outage ends a worker or cancels a task. Being out of memory is a "channel error".
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_enable_prefetch_count_reduction": False,
    }
