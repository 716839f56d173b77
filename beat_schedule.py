"""The clock of the fleet. A commit sends its own hint, so ticks are the timer and safety net."""

TICK_SECONDS = 1.0

beat_schedule = {
    "heartbeat": {"task": "loopx.tick.heartbeat", "schedule": TICK_SECONDS},
    "due-monitors": {"task": "loopx.tick.due_monitors", "schedule": TICK_SECONDS},
}
