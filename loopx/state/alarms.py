"""Alarms: the due index, and the hints that it sends to workers. See lua/alarms.lua."""

from collections.abc import Sequence

from loopx.model.units import Millis
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

LOST_AFTER: Millis = 500
"""A hint that is younger than this may just be on its way to a worker."""


def turn_alarm(goal_id: str) -> str:
    return f"turn/{goal_id}"


def poll_alarm(goal_id: str, monitor_id: str) -> str:
    return f"poll/{goal_id}/{monitor_id}"


def notice_alarm(notice_id: str) -> str:
    return f"notice/{notice_id}"


def ring_due_turns(store: Store, stamp: str) -> None:
    """`stamp` names the field of the fleet's hash that takes this tick's time."""
    batch = Batch().do("stamp", store.keys.fleet, stamp).do("top_up", LOST_AFTER)
    _ring(store, store.keys.due, batch)


def ring_due_monitors(store: Store) -> None:
    _ring(store, store.keys.due_monitors, Batch())


def ring(store: Store, alarm: str) -> None:
    store.run(Batch().do("alarm", alarm, 0))


def take(store: Store, alarm: str, hold: Millis) -> bool:
    """Take an alarm that has rung. Unless it is reset within `hold`, it rings again."""
    return bool(store.run(Batch().do("take", alarm, hold)).results[0])


def forward(store: Store, alarm: str, site: str, tried: Sequence[str]) -> None:
    """Pass a hint to the workers of one site. `tried` has the sites that could not serve it."""
    store.run(Batch().do("forward", alarm, site, encode({"tried": tried})))


def _ring(store: Store, index: str, batch: Batch) -> None:
    while store.run(batch.do("tick", index)).results[0]:
        batch = Batch()
