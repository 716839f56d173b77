"""The fleet's overview for Prometheus. No series is per goal, so their number stays fixed."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.registry import Collector

from loopx.model.action import Standing
from loopx.model.turn import LoopXTurnResultKind
from loopx.model.units import SECOND
from loopx.state.fleet import DELAY_BUCKETS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_CAUSES = {
    "gate": Standing.GATED,
    "budget": Standing.THROTTLED,
    "health": Standing.UNHEALTHY,
    "pause": Standing.PAUSED,
    "provider_or_capability": Standing.BLOCKED,
}


def exposition(overview: Mapping[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Fleet(overview))
    return generate_latest(registry)


class _Fleet(Collector):
    def __init__(self, overview: Mapping[str, Any]) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        yield from _spend(self._overview["totals"])
        yield from _goals(self._overview)
        yield _queue_delay(self._overview["totals"]["queue_delay_ms"])
        yield from _machinery(self._overview)


def _spend(totals: Mapping[str, Any]) -> Iterator[Metric]:
    turns = Counter("loopx_turns", "Settled turns, by result.", labels=["result"])
    for kind in LoopXTurnResultKind:
        turns.add_metric([kind.value], totals["turns"].get(kind, 0))
    yield turns
    yield Counter("loopx_spent_tokens", "Tokens charged.", totals["tokens"])
    yield Counter("loopx_spent_usd", "Dollars charged.", totals["usd"])


def _goals(overview: Mapping[str, Any]) -> Iterator[Metric]:
    goals = Gauge("loopx_goals", "Goals, by where they stand.", labels=["standing"])
    for standing, count in overview["standings"].items():
        goals.add_metric([standing], count)
    yield goals
    blocked = Gauge("loopx_goals_blocked", "Goals that cannot run, by cause.", labels=["cause"])
    for cause, standing in _CAUSES.items():
        blocked.add_metric([cause], overview["standings"][standing])
    yield blocked
    gated = overview["goals_with_open_gates"]
    yield Gauge("loopx_goals_with_open_gates", "Goals with a gate for a person to answer.", gated)


def _queue_delay(counts: Mapping[str, int]) -> Metric:
    bounds = [*(str(millis / SECOND) for millis in DELAY_BUCKETS), "+Inf"]
    so_far = accumulate(counts.get(str(bucket), 0) for bucket in (*DELAY_BUCKETS, "inf"))
    return Histogram(
        "loopx_queue_delay_seconds",
        "From a goal being ready to its turn starting.",
        buckets=list(zip(bounds, so_far, strict=True)),
        sum_value=counts.get("sum", 0) / SECOND,
    )


def _machinery(overview: Mapping[str, Any]) -> Iterator[Metric]:
    workers, age = overview["workers"], overview["beat"]["seconds_ago"]
    yield Gauge(
        "loopx_last_tick_age_seconds",
        "Since beat's last tick was handled. +Inf before the first.",
        float("inf") if age is None else age,
    )
    yield Gauge("loopx_workers", "Live workers.", len(workers))
    yield Gauge("loopx_slots", "Turns that can run at once.", sum(w["slots"] for w in workers))
    yield Gauge("loopx_slots_busy", "Slots in use.", sum(w["busy"] for w in workers))
    undelivered = overview["undelivered_notices"]
    yield Gauge("loopx_undelivered_notices", "Notices that have yet to be sent.", undelivered)
