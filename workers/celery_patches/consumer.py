"""Takes messages in: commands through Celery's own channel, and hints through fetchers.

Celery has one prefetch count for all queues, so a worker with no free turn slot would hoard turns.
"""

import json
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis
from celery import bootsteps
from celery.worker import consumer, state
from celery.worker.control import inspect_command

from loopx.model.caching import cached_property
from loopx.model.text import one_line
from loopx.state.connection import connect
from loopx.state.fleet import record_refusal
from loopx.workers.celery_patches.broker import Hint
from loopx.workers.celery_patches.events import FLUSH_SECONDS
from loopx.workers.celery_patches.pool import CONTROL_SLOTS
from loopx.workers.fetcher import Fetcher
from loopx.workers.lifecycle import runtime
from loopx.workers.messages import check_call, log_dropped
from loopx.workers.outages import RETRY_SECONDS, OutageLog
from loopx.workers.routing import CONTROL, HINT_LANES, lane_of_queue, lane_of_task


class Lanes(bootsteps.StartStopStep):
    """Starts the fetchers. They run on through each reconnection, which restarts this step."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")

    def start(self, c: "Consumer") -> None:
        queues = c.task_consumer.queues
        c.task_consumer.queues = [queue for queue in queues if lane_of_queue(queue.name) == CONTROL]
        if c.pool.fetchers:
            return
        for lane in HINT_LANES:
            if names := [queue.name for queue in queues if lane_of_queue(queue.name) == lane]:
                fetcher = Fetcher(c.pool.lanes[lane], names, c.client, c.receive, c.outages)
                c.pool.fetchers.append(fetcher)
                fetcher.start()

    def register_with_event_loop(self, c: "Consumer", hub: Any) -> None:
        hub.call_repeatedly(FLUSH_SECONDS, c.event_dispatcher.flush)

    def close(self, c: "Consumer") -> None:
        """Stop fetching, or a command could sit unread in the socket while the last turns end."""
        if c.task_consumer:
            c.task_consumer.cancel()
            c.task_consumer.channel.finish_fetch()

    def shutdown(self, c: "Consumer") -> None:
        if c.event_dispatcher:
            c.event_dispatcher.flush()


class Consumer(consumer.Consumer):
    def __init__(self, *args: Any, app: Any, **kwargs: Any) -> None:
        app.steps["consumer"].add(Lanes)
        self.client = connect(app.settings)
        self.outages = OutageLog(app.redis_url)
        super().__init__(*args, app=app, **{**kwargs, "initial_prefetch_count": CONTROL_SLOTS})

    @cached_property
    def _run_task(self) -> Any:
        return super().create_task_handler()

    def create_task_handler(self) -> Callable[[Any], None]:
        return self._receive_command

    def _receive_command(self, message: Any) -> None:
        if self.pool.lanes[CONTROL].is_open:
            self.receive(message, CONTROL)
        else:  # It came between a stop signal and the event loop's next look at that.
            message.requeue()

    def on_invalid_task(self, body: object, message: Any, error: Exception) -> None:
        """Let `receive` log one line. Celery would log a traceback and the message's body."""
        raise error

    def receive(self, message: Any, lane: str) -> None:
        """Run a message, pass it to its lane, or drop it. None may raise, or keep its slot."""
        try:
            check_call(message)
            if (name := message.headers["task"]) not in self.strategies:
                raise ValueError(f"LoopX has no task named {name}")
            if (proper_lane := lane_of_task(self.app.tasks[name])) == lane:
                self._run_task(message)
            else:
                self.client.lpush(self.app.settings.queue(proper_lane), json.dumps(message._raw))
                message.ack()
        except Exception as error:
            log_dropped(error)
            message.ack()
            if not isinstance(message, Hint):
                self._tell_sender(message, error)

    def _tell_sender(self, message: Any, error: Exception) -> None:
        if isinstance(error, redis.RedisError):
            return
        with suppress(Exception):  # For a sender that is not listening for a result.
            task = one_line(str(message.headers.get("task") or "a message"))
            record_refusal(runtime().store, task, None, one_line(str(error), 200))
        with suppress(Exception):  # It may have no id to answer to.
            self.app.backend.store_result(message.headers["id"], error, "FAILURE")

    def call_soon_ack(self, acknowledge: Any, *args: Any, **kwargs: Any) -> None:
        """Acknowledge in the task's thread. Celery's event loop does not run in a shutdown."""
        acknowledge(*args, **kwargs)
        if not isinstance(acknowledge.__self__, Hint):
            self.call_soon(_wake_up)  # The loop may now fetch another command.

    def on_connection_error_after_connected(self, error: Exception) -> None:
        """Pause before reconnecting. Celery spins on a full Redis, which takes each connection."""
        # Here, because Celery's logging set-up overrides a filter that is added at start.
        warnings.filterwarnings("ignore", message=r"\s*In Celery 5.1 we introduced")
        super().on_connection_error_after_connected(error)
        time.sleep(2 * RETRY_SECONDS)

    def ensure_connected(self, connection: Any) -> Any:
        """Try four times a second. Celery's own waits grow to 30 s."""
        while True:
            try:
                connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            except (redis.RedisError, OSError) as error:
                self.outages.failed(error)
                state.maybe_shutdown()
                time.sleep(RETRY_SECONDS)
            else:
                return connection


def _wake_up() -> None:
    pass


@inspect_command()
def active_queues(state: Any) -> list[dict[str, Any]]:
    """Lists the queues of every lane. Celery's own command knows only the control lane's."""
    return [queue.as_dict(recurse=True) for queue in state.app.amqp.queues.consume_from.values()]
