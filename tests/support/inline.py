"""A worker inside the test's own process: the real ledger, hosts and workspaces, without Celery."""

import json
from collections import deque

from loopx import Client
from loopx.service.worker.background import Background
from loopx.service.worker.dispatch import dispatch
from loopx.service.worker.runtime import Runtime
from loopx.state import alarms
from loopx.state.fleet import BEAT_STAMP
from loopx.state.ledger import Ledger
from loopx.state.store import Store
from tests.support.waiting import wait_for


class InlineWorker:
    """A context manager. It takes turns only when a test tells it to."""

    def __init__(self, settings, name="inline"):
        self.settings = settings
        self.client = Client(settings.redis_url, namespace=settings.namespace, home=settings.home)
        self.ledger = Ledger(Store(settings))
        self.runtime = Runtime(self.ledger, name, slots=1)
        self._background = Background(self.runtime)
        self._queues = deque(alarms.queues(settings, "turns"))

    def step(self):
        """Tick, then answer one hint for a turn. Returns what Flower would show, or None."""
        store = self.ledger.store
        alarms.ring_due_turns(store, BEAT_STAMP)
        self._queues.rotate()  # As a real worker does, so that no queue starves.
        raw = next(filter(None, map(store.redis.rpop, list(self._queues))), None)
        if raw is None:
            return None
        args, kwargs, _ = json.loads(json.loads(raw)["body"])
        return dispatch(self.runtime, args[0], **kwargs, lease="".join(args[1:]))

    def drain(self):
        """Answer hints until none is left."""
        return list(iter(self.step, None))

    def run_until(self, condition, timeout=30):
        """Drain, through timers, until the condition holds."""
        return wait_for(lambda: (self.drain(), condition())[1], timeout)

    def results(self, goal_id):
        events = self.client.history(goal_id)
        return [event["result_kind"] for event in events if event["kind"] == "turn"]

    def __enter__(self):
        self._background.start()
        return self

    def __exit__(self, *_):
        self._background.stop()
        self.client.close()
