"""Which lane runs a task, and which queues feed that lane."""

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


def lane_of_task(task: object) -> str:
    return getattr(task, "lane", CONTROL)
