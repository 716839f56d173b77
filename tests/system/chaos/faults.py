"""Each fault is a generator. It yields what to wait for: seconds, or a condition.

So several can be under way at once, in one thread. Each holds its target until it has healed.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from redis import ResponseError

from tests.support.sentinel import NAME
from tests.system.faults import messages
from tests.system.faults.rig import LEASE


def kill_worker(cluster, rng, seat):
    worker = cluster.workers[seat]
    cluster.note_descendants(worker)
    worker.kill()
    yield from _replace(cluster, seat)


def terminate_worker(cluster, rng, seat):
    worker = cluster.workers[seat]
    cluster.note_descendants(worker)
    worker.terminate()
    yield lambda: not worker.alive
    yield from _replace(cluster, seat)


def swap_release(cluster, rng, seat):
    """Put a worker of the first release in the seat, until the next swap."""
    cluster.older_seat = seat
    yield from terminate_worker(cluster, rng, seat)


def stall_worker(cluster, rng, seat):
    """Around the length of the runner and of the lease, where the races are."""
    worker = cluster.workers[seat]
    worker.freeze()
    yield rng.uniform(0.3, 1.2) * LEASE
    worker.thaw()


def freeze_worker(cluster, rng, seat):
    """While it has an actor that will not end by itself, and until its goals are recovered."""
    worker, rig = cluster.workers[seat], cluster.rig
    marker = rig.stage.folder / "frozen" / worker.name
    noticed = marker.with_name(f"{worker.name}.noticed")

    def recovered():
        rows = rig.client.goals(standing="running", limit=100)["goals"]
        return f"{worker.name}@" not in str([row["running"] for row in rows])

    marker.touch()
    yield _at_most(LEASE, noticed.exists)
    worker.freeze()
    yield LEASE
    yield _at_most(3 * LEASE, recovered)
    yield rng.uniform(1, 2)
    worker.thaw()
    marker.unlink()
    noticed.unlink(missing_ok=True)


def _at_most(seconds, condition):
    give_up_at = time.monotonic() + seconds
    return lambda: time.monotonic() > give_up_at or condition()


def _replace(cluster, seat):
    worker = cluster.start_worker(seat)
    yield lambda: " ready." in worker.log or not worker.alive


def kill_redis(cluster, rng, _):
    cluster.redis.primary.kill()
    yield rng.choice((0, 0.5, 1, LEASE + 1))
    cluster.redis.primary.start()
    yield 1


def freeze_redis(cluster, rng, _):
    (primary := cluster.redis.primary).freeze()
    yield rng.choice((0.5, 1, 2.5, LEASE + 1))
    primary.thaw()
    yield from _recover(cluster.redis)


def fail_over(cluster, rng, _):
    """Planned, so the old primary takes writes for a while."""
    group = cluster.redis.group
    old = group.primary

    def is_asked():
        with suppress(ResponseError):  # The sentinels are still busy with the last one.
            return group.sentinel().execute_command("SENTINEL", "FAILOVER", NAME)

    yield is_asked
    yield _at_most(10, lambda: group.primary != old)
    yield from _recover(cluster.redis)


def kill_primary(cluster, rng, _):
    """It comes back in the belief that it is still the primary."""
    (old := cluster.redis.primary).kill()
    yield lambda: cluster.redis.primary is not old
    old.start()
    yield from _recover(cluster.redis)


def _recover(redis):
    yield redis.is_whole
    yield 1


def fill_redis(cluster, rng, _):
    (client := cluster.redis.client).config_set("maxmemory", 1)
    yield rng.uniform(0.5, 2)
    client.config_set("maxmemory", 0)
    yield 1


def disconnect(cluster, rng, _):
    for _ in range(rng.randint(1, 4)):
        for kind in ("normal", "pubsub"):
            cluster.redis.client.client_kill_filter(_type=kind, skipme=True)
        yield 0.2


def lose_replies(cluster, rng, _):
    cluster.redis.proxy.lose_next(*rng.choices(("claim", "settle", "commit"), k=4))
    yield 0


def drop_messages(cluster, rng, _):
    for _ in range(5):
        messages.drop_hints(cluster.redis, cluster.rig.settings)
        yield 0.1


def double_messages(cluster, rng, _):
    recent = {entry.goal for entry in cluster.rig.stage.starts()[-20:]}
    messages.double_hints(cluster.redis, cluster.rig.settings, recent)
    yield 0


def malformed_messages(cluster, rng, _):
    messages.send_malformed(cluster.redis, cluster.rig.settings)
    yield 0


def kill_beat(cluster, rng, _):
    cluster.expect_alive(cluster.beat)
    cluster.beat.kill()
    yield rng.uniform(2, 8)
    cluster.beat = cluster.start_beat()


def double_beat(cluster, rng, _):
    second = cluster.start_beat()
    yield lambda: "is starting." in second.log or not second.alive
    yield rng.uniform(2, 6)
    cluster.expect_alive(second)
    second.kill()


def forge_outage(cluster, rng, _):
    cluster.forge.proxy.is_down = True
    yield rng.uniform(1, 6)
    cluster.forge.proxy.is_down = False
    yield 2


def lose_forge_replies(cluster, rng, _):
    cluster.forge.proxy.lose_next(*rng.sample(list(cluster.forge.proxy.WRITES), 2))
    yield 0


def model_outage(cluster, rng, _):
    cluster.model.outage = rng.choice(("refuses", "hangs up"))
    yield rng.uniform(1, 4)
    cluster.model.outage = None
    yield 2


class Kind(NamedTuple):
    inject: Callable
    target: str
    weight: int
    interrupts_turns: bool = False
    """Whether it can come between the ledger's start mark and a host's first instruction."""
    failover: bool | None = None
    """Whether it needs a run with Sentinel, or one without. None: either."""


KINDS = {
    kind.inject.__name__: kind
    for kind in (
        Kind(kill_worker, "worker", 4, interrupts_turns=True),
        Kind(terminate_worker, "worker", 2, interrupts_turns=True),
        Kind(stall_worker, "worker", 3, interrupts_turns=True),
        Kind(freeze_worker, "worker", 3, interrupts_turns=True),
        Kind(swap_release, "worker", 1, interrupts_turns=True, failover=False),
        Kind(kill_redis, "redis", 2, interrupts_turns=True, failover=False),
        Kind(fail_over, "redis", 1, interrupts_turns=True, failover=True),
        Kind(kill_primary, "redis", 1, interrupts_turns=True, failover=True),
        Kind(freeze_redis, "redis", 2, interrupts_turns=True),
        Kind(fill_redis, "redis", 1),
        Kind(disconnect, "redis", 2),
        Kind(drop_messages, "redis", 2),
        Kind(double_messages, "redis", 2),
        Kind(malformed_messages, "redis", 1),
        Kind(lose_replies, "proxy", 3, failover=False),
        Kind(forge_outage, "forge", 1),
        Kind(lose_forge_replies, "forge", 1),
        Kind(model_outage, "model", 1),
        Kind(kill_beat, "beat", 1),
        Kind(double_beat, "beat", 1),
    )
}


def deck(rng, names):
    """Shuffled decks, one after another, so that even a short run meets nearly every kind."""
    while True:
        cards = [name for name in names for _ in range(KINDS[name].weight)]
        rng.shuffle(cards)
        yield from sorted(set(cards), key=cards.index)
        yield from cards
