"""A check of everything that a fleet needs. Each problem comes with its fix."""

import shutil
from collections.abc import Iterator
from typing import Literal

import redis
from msgspec import Struct

from loopx.control_plane.goals.document import Document
from loopx.errors import Unavailable
from loopx.model.action import Standing
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.process.sandbox.bubblewrap import sandbox_obstacle
from loopx.service import views
from loopx.service.forge import checks as forge_checks
from loopx.service.worker.programs import check_programs
from loopx.settings import Settings
from loopx.state import fleet
from loopx.state.connection import safe_url, server_url, unavailable
from loopx.state.ledger import Ledger
from loopx.state.store import Store, as_obstacle, write_obstacle

_NEARLY_FULL = 0.9
_MOST_HOSTS = 20
_PERSIST = "and put that in the server's configuration"


class Finding(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "problem"]
    """A warning is something that could not be checked, or that may not matter."""
    detail: str
    fix: str = ""


def examine(settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    try:
        store = Store(settings)
        with store.redis:
            findings.extend(_server(store))
            findings.extend(_fleet(Ledger(store)))
    except (Unavailable, redis.RedisError) as error:
        known = (
            error if isinstance(error, Unavailable) else unavailable(error, server_url(settings))
        )
        obstacle = as_obstacle(known)
        findings.append(Finding("redis", "problem", obstacle.problem, obstacle.fix))
    return [*findings, _git(), _sandbox(settings)]


def _server(store: Store) -> Iterator[Finding]:
    url = store.settings.redis_url
    where = safe_url(url) if url else f"embedded in {store.settings.home}"
    store.now()  # It refuses a server of the wrong kind.
    try:
        info = store.redis.info()
    except redis.ResponseError:
        info = {}
    if "redis_version" not in info:
        yield Finding("redis", "warning", f"{where}, which denies INFO", "Allow its user +info")
    else:
        yield Finding("redis", "ok", f"{_product(info)}, {where}")
    yield _durability(store, info)
    yield _eviction(info.get("maxmemory_policy") or _configured(store, "maxmemory-policy"))
    if info.get("maxmemory") and (share := info["used_memory"] / info["maxmemory"]) > _NEARLY_FULL:
        fix = "Raise maxmemory, or remove finished goals"
        yield Finding("memory", "problem", f"Redis has used {share:.0%} of its maxmemory", fix)
    elif obstacle := write_obstacle(store):
        yield Finding("writes", "problem", obstacle.problem, obstacle.fix)
    if store.sentinels:
        yield from _failover(store, store.sentinels.primary().replicas)
    elif info.get("connected_slaves"):
        detail = "the primary has replicas, but a failover to one can lose the last writes"
        yield Finding("replicas", "warning", detail, "Use Sentinel, with a redis+sentinel:// URL")


def _failover(store: Store, replicas: int) -> Iterator[Finding]:
    if replicas:
        yield Finding("replicas", "ok", f"{replicas} in step with the primary, {store.primary()}")
    else:
        detail = f"none is in step with the primary, {store.primary()}, so it cannot fail over"
        yield Finding("replicas", "problem", detail, "Start a replica, or mend its link")
    name = "min-replicas-to-write"
    if (least := _configured(store, name)) is None:
        fix = f"See for yourself that {name} is 1, or allow its user +config|get"
        yield Finding(name, "warning", "unknown: the server denies CONFIG GET", fix)
    elif least == "0":
        detail = f"{name} is 0, so a primary that is cut off takes writes that it then loses"
        fix = f"With two replicas, run CONFIG SET {name} 1 on each server, {_PERSIST}"
        yield Finding(name, "problem", detail, fix)
    else:
        yield Finding(name, "ok", least)


def _product(info: Document) -> str:
    valkey = info.get("valkey_version")
    return f"Valkey {valkey}" if valkey else str(info["redis_version"])


def _configured(store: Store, name: str) -> str | None:
    """A setting of the server. None if it will not say, as with an ACL."""
    try:
        value = store.redis.config_get(name).get(name)
    except redis.ResponseError:
        return None
    return None if value is None else str(value)


def _durability(store: Store, info: Document) -> Finding:
    if info.get("aof_enabled") == 0 or _configured(store, "appendonly") == "no":
        detail = "appendonly is off, so a restart of Redis loses goals and charges"
        fix = f"Run CONFIG SET appendonly yes appendfsync always, {_PERSIST}"
        return Finding("durability", "problem", detail, fix)
    if (fsync := _configured(store, "appendfsync")) is None:
        fix = "See for yourself that appendfsync is always, or allow its user +config|get"
        return Finding("durability", "warning", "unknown: the server denies CONFIG GET", fix)
    if fsync != "always":
        detail = f"appendfsync is {fsync}, so a power cut can lose acknowledged charges"
        fix = f"Run CONFIG SET appendfsync always, {_PERSIST}"
        return Finding("durability", "problem", detail, fix)
    return Finding("durability", "ok", "every write is on disk before it is acknowledged")


def _eviction(policy: str | None) -> Finding:
    if policy is None:
        fix = "See for yourself that maxmemory-policy is noeviction"
        return Finding("eviction", "warning", "unknown: the server denies INFO and CONFIG GET", fix)
    if policy != "noeviction":
        detail = f"maxmemory-policy is {policy}, so a full Redis drops keys in silence"
        fix = f"Run CONFIG SET maxmemory-policy noeviction, {_PERSIST}"
        return Finding("eviction", "problem", detail, fix)
    return Finding("eviction", "ok", "noeviction")


def _fleet(ledger: Ledger) -> Iterator[Finding]:
    overview = views.overview(ledger)
    if workers := overview["workers"]:
        slots = sum(worker["slots"] for worker in workers)
        yield Finding("workers", "ok", f"{len(workers)} live, with {slots} slots")
    else:
        fix = "Start one with `loopx up` or `celery -A loopx worker`. `loopx run` brings its own"
        yield Finding("workers", "problem", "no worker is running", fix)
    if overview["beat"]["alive"]:
        yield Finding("beat", "ok", "ticking")
    else:
        fix = "Start it with `loopx up` or `celery -A loopx beat`. Its ticks need a worker too"
        yield Finding("beat", "problem", "no beat is ticking", fix)
    yield from _hosts(ledger, bool(workers))
    if waiting := overview["undelivered_notices"]:
        fix = "Check LOOPX_NOTIFY and LOOPX_LARK_WEBHOOK on the workers, and read their logs"
        if workers:
            yield Finding("notices", "problem", f"{waiting:,} undelivered", fix)
        else:
            yield Finding("notices", "warning", f"{waiting:,} undelivered", "Start a worker")
    else:
        yield Finding("notices", "ok", "none undelivered")
    yield from (Finding("forge", *each) for each in forge_checks.findings(ledger))


def _hosts(ledger: Ledger, has_workers: bool) -> Iterator[Finding]:
    """What workers have found, and what this machine says of the hosts of the other goals."""
    ended = (Standing.COMPLETE, Standing.CANCELLED)
    ids = [i for each in Standing if each not in ended for i in fleet.goal_ids(ledger.store, each)]
    obstructed: dict[tuple[Obstacle, bool], list[str]] = {}
    checked: dict[str, Obstacle | None] = {}
    for goal in filter(None, (snapshot.goal for snapshot in ledger.read_many(ids))):
        if mark := goal.state.health:
            obstructed.setdefault((mark.obstacle, True), []).append(goal.id)
        elif obstacle := _check_here(ledger.store.settings, goal, checked):
            obstructed.setdefault((obstacle, not has_workers), []).append(goal.id)
    for (obstacle, is_certain), goal_ids in list(obstructed.items())[:_MOST_HOSTS]:
        who = goal_ids[0] + (f" and {len(goal_ids) - 1} more" if len(goal_ids) > 1 else "")
        if is_certain:
            yield Finding("hosts", "problem", f"{who}: {obstacle.problem}", obstacle.fix)
        else:
            detail = f"{who}, on this machine: {obstacle.problem}"
            yield Finding("hosts", "warning", detail, f"Unless a worker has it: {obstacle.fix}")
    if not obstructed:
        yield Finding("hosts", "ok", f"no obstacle found (goals under way: {len(ids):,})")


def _check_here(
    settings: Settings, goal: Goal, checked: dict[str, Obstacle | None]
) -> Obstacle | None:
    host = goal.spec.host
    if host.kind == "python":
        return None  # To check it is to import it, which is for workers to do.
    if (key := repr(host)) not in checked:
        checked[key] = check_programs(settings, goal, host)
    return checked[key]


def _sandbox(settings: Settings) -> Finding:
    if (obstacle := sandbox_obstacle()) is None:
        return Finding("sandbox", "ok", "goals can be sandboxed on this machine")
    if settings.sandbox:
        return Finding("sandbox", "problem", obstacle.problem, obstacle.fix)
    return Finding("sandbox", "warning", obstacle.problem, f"If a goal needs one: {obstacle.fix}")


def _git() -> Finding:
    if path := shutil.which("git"):
        return Finding("git", "ok", path)
    return Finding(
        "git", "problem", "git is not on PATH", "Install it: goals in repositories need it"
    )
