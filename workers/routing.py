"""Which lane runs a task, and which queues feed that lane."""

from typing import Any

from celery import Task

from loopx.settings import Settings
from loopx.state import alarms

CONTROL, TICKS, TURNS, MONITORS = "control", "ticks", "turns", "monitors"
HINT_LANES = (TICKS, TURNS, MONITORS)
"""Their messages are hints, which a later tick makes good. They need no acknowledgement."""


def queue_names(settings: Settings) -> list[str]:
    hinted = [*alarms.queues(settings, TURNS), *alarms.queues(settings, MONITORS)]
    return [settings.queue(CONTROL), settings.queue(TICKS), *hinted]


def lane_of_queue(queue: str) -> str:
    lane = queue.partition(".")[2].partition(".")[0]
    return lane if lane in HINT_LANES else CONTROL


class LaneTask(Task):
    """The option `lane` sets a task's defaults. Tasks named `loopx.tick.*` are ticks."""

    def __init_subclass__(cls) -> None:
        options = vars(cls)
        is_tick = options.get("name", "").startswith("loopx.tick.")
        lane = options.get("lane", TICKS if is_tick else CONTROL)
        defaults = {
            "lane": lane,
            "acks_late": lane == CONTROL,
            "ignore_result": lane != CONTROL,
            "send_events": lane != TICKS,
        }
        for name in defaults.keys() - options.keys():
            setattr(cls, name, defaults[name])

    @classmethod
    def on_bound(cls, app: Any) -> None:
        cls.queue = app.settings.queue(lane_of_task(cls))


def lane_of_task(task: object) -> str:
    return getattr(task, "lane", CONTROL)
