"""A worker's start and end: joining the fleet, and handing its goals back."""

import signal
import sys
import threading
from typing import Any

from celery import signals

from loopx.model.units import SECOND
from loopx.process.runner import hide_environment
from loopx.service.notices import channels
from loopx.service.worker.background import Background
from loopx.service.worker.runtime import Runtime
from loopx.settings import load_settings
from loopx.state.ledger import Ledger
from loopx.state.store import Store
from loopx.workers.health import mark_healthy
from loopx.workers.outages import one_line_errors

_joined: list[tuple[Runtime, Background]] = []


def runtime() -> Runtime:
    """This worker's runtime, for its tasks."""
    return _joined[0][0]


def join_fleet(sender: str, instance: Any, **_: object) -> None:
    hide_environment()
    with one_line_errors():
        channels.configured(load_settings())  # A bad URL is refused now, and not at a notice.
    joining = Runtime(Ledger(Store(load_settings())), sender, instance.concurrency)
    background = Background(joining)
    _joined.append((joining, background))
    sys.path += joining.settings.module_path
    # Finish the running turns, however long they take, and claim no more.
    signal.signal(signal.SIGUSR2, lambda *_: joining.leaving.set())
    background.start()


def report_health(**_: object) -> None:
    """Touch the health file. Celery's heartbeat comes only while its consumer is connected."""
    mark_healthy(runtime().settings)


def start_grace_period(**_: object) -> None:
    """Take nothing new. Turns that outlast the grace are stopped, and settle at once."""
    for leaving, _background in _joined:
        leaving.leaving.set()
        timer = threading.Timer(leaving.settings.shutdown_grace / SECOND, leaving.stop_turns)
        timer.daemon = True
        timer.start()


def leave_fleet(**_: object) -> None:
    for _runtime, background in _joined:
        background.stop()


signals.celeryd_after_setup.connect(join_fleet)
signals.heartbeat_sent.connect(report_health)
signals.worker_shutting_down.connect(start_grace_period)
signals.worker_shutdown.connect(leave_fleet)
