"""Alarms: the due index, and the hints that it sends to workers. See lua/alarms.lua."""

from collections.abc import Sequence

from loopx.model.units import Millis
from loopx.settings import Settings
from loopx.state.codec import encode
from loopx.state.sites import site_id
from loopx.state.store import Batch, Store

LOST_AFTER: Millis = 500
"""A hint that is younger than this may just be on its way to a worker."""
TICK_STAMPS = {"turns": "turns_ticked_at", "monitors": "monitors_ticked_at"}
"""Fields of the fleet's hash: the last tick of each lane that saw the alarms of format 2."""


def queues(settings: Settings, lane: str) -> list[str]:
    """The queues of "turns" or "monitors" that a worker reads: of each format, and of its site."""
    site = site_id(settings)
    return [settings.queue(lane + end) for end in (f".v2.{site}", f".{site}", ".v2", "")]


def turn_alarm(goal_id: str) -> str:
    return f"turn/{goal_id}"


def poll_alarm(goal_id: str, monitor_id: str) -> str:
    return f"poll/{goal_id}/{monitor_id}"


def forge_alarm(goal_id: str) -> str:
    return f"forge/{goal_id}"


def trigger_alarm(trigger_id: str) -> str:
    return f"trigger/{trigger_id}"


def notice_alarm(notice_id: str) -> str:
    return f"notice/{notice_id}"


def ring_due_turns(store: Store, stamp: str) -> None:
    """`stamp` names the field of the fleet's hash that takes this tick's time."""
    batch = Batch().do("stamp", store.keys.fleet, stamp).do("top_up", LOST_AFTER)
    _ring(store, "turns", batch)


def ring_due_monitors(store: Store) -> None:
    _ring(store, "monitors", Batch().do("even_if_full"))


def ring(store: Store, alarm: str) -> None:
    store.run(Batch().do("alarm", alarm, 0))


def take(store: Store, alarm: str, within: Millis) -> bool:
    """Take an alarm that has rung. Unless it is reset `within` that time, it rings again."""
    return bool(store.run(Batch().do("take", alarm, within)).results[0])


def forward(store: Store, alarm: str, site: str, tried: Sequence[str]) -> None:
    """Pass a hint to the workers of one site. `tried` has the sites that could not serve it."""
    store.run(Batch().do("forward", alarm, site, encode({"tried": tried})))


def _ring(store: Store, lane: str, batch: Batch) -> None:
    batch.do("stamp", store.keys.fleet, TICK_STAMPS[lane])
    while store.run(batch.do("tick", lane)).results[0]:
        batch = Batch()
