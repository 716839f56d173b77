"""The fleet's own tasks. Each message is a hint, which is safe to lose and safe to repeat."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from loopx.celery import app
from loopx.errors import LoopXError, Unavailable
from loopx.service import arguments
from loopx.service.notices.delivery import deliver
from loopx.service.worker.dispatch import dispatch
from loopx.service.worker.poll import poll as poll_monitor
from loopx.state import alarms
from loopx.state.fleet import BEAT_STAMP

from .lifecycle import runtime


def turn(goal_id: str, lease: str | None = None, tried: Sequence[str] = ()) -> dict[str, Any]:
    """`lease` is the key of a turn whose lease has run out, for a goal that runs several."""
    if lease:
        return dispatch(runtime(), arguments.an_id(goal_id), tried, lease=lease)
    return dispatch(runtime(), arguments.an_id(goal_id), tried)


def forge(goal_id: str, tried: Sequence[str] = ()) -> None:
    from loopx.service.forge.visit import visit

    visit(runtime(), arguments.an_id(goal_id), tried)


def trigger(trigger_id: str, tried: Sequence[str] = ()) -> None:
    from loopx.service.triggers import fire

    fire(runtime(), arguments.an_id(trigger_id, "trigger_id"), tried)


def notice(notice_id: str) -> None:
    with suppress(Unavailable):  # Its alarm rings again.
        deliver(runtime().ledger, arguments.an_id(notice_id, "notice_id"))


def poll(goal_id: str, monitor_id: str, tried: Sequence[str] = ()) -> str:
    goal_id, monitor_id = arguments.an_id(goal_id), arguments.an_id(monitor_id, "monitor_id")
    return poll_monitor(runtime(), goal_id, monitor_id, tried)


def heartbeat() -> None:
    with suppress(Unavailable):  # The worker reports an outage once, and not on every tick.
        alarms.ring_due_turns(runtime().store, BEAT_STAMP)


def due_monitors() -> None:
    with suppress(Unavailable):
        alarms.ring_due_monitors(runtime().store)


app.task(turn, name="loopx.turn", lane="turns", throws=(LoopXError,))
# Without events, so that Flower's list is left to turns and commands.
app.task(notice, name="loopx.notice", lane="monitors", send_events=False)
for _task in (poll, forge, trigger):
    _name = f"loopx.{_task.__name__}"
    app.task(_task, name=_name, lane="monitors", send_events=False, throws=(LoopXError,))
app.task(heartbeat, name="loopx.tick.heartbeat", send_events=False)
app.task(due_monitors, name="loopx.tick.due_monitors", send_events=False)
