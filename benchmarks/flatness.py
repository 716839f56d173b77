"""Costs that must not grow: with sleeping goals, with a goal's age, or with its todos."""

import itertools
import statistics
import time
import timeit

from benchmarks.figures import Figure, Target, alternate
from benchmarks.rig import Rig, cpu_seconds, goal
from loopx.state import alarms
from loopx.state.fleet import STAND_IN_STAMP
from loopx.state.store import Store

FEW_SLEEPERS = 100
TURNS_TIMED = 10
GOALS_TIMED = 10
COPIES_AT_ONCE = 2000

# Copies a goal's keys and its entries in the indexes. A million submissions would take 15 minutes.
_COPY = """for number = ARGV[1], ARGV[2] do
  local function renamed(name) return (name:gsub('sleeper%-0', 'sleeper-' .. number)) end
  for _, key in ipairs(KEYS) do redis.call('COPY', key, renamed(key)) end
  for i = 3, #ARGV, 3 do redis.call('ZADD', ARGV[i], ARGV[i + 1], renamed(ARGV[i + 2])) end
end"""

_numbers = itertools.count()


def sleeping_goals(size):
    with Rig() as few, Rig() as many:
        _put_to_sleep(few, FEW_SLEEPERS)
        each = _put_to_sleep(many, size.sleepers)
        few.start()
        many.start()
        rigs = {f"{FEW_SLEEPERS} asleep": few, f"{size.sleepers:,} asleep": many}
        for name, cost in (("Tick", _tick_cost), ("Turn", _new_goal_turn_cost)):
            measures = {f"{name}, {n}": lambda r=rig, c=cost: c(r) for n, rig in rigs.items()}
            small, large = alternate(size.repeats * 3, "ms", measures)
            yield from (small, large)
            yield Target(f"{name}, many over few", large.median / small.median, at_most=1.2)
        many.until_idle()
        pids = [many.server.pid, *(process.pid for process in many.fleet.processes)]
        before = cpu_seconds(*pids)
        time.sleep(size.idle_seconds)
        idle = (cpu_seconds(*pids) - before) / size.idle_seconds * 100
    yield Target("Idle worker, beat and Redis, in % of a core", idle, at_most=2)
    yield Target("Redis memory per sleeping goal of 5 todos, in KB", each / 1024, at_most=4)


def _put_to_sleep(rig, count):
    """Each waits on a monitor that has an alarm in the due index. Returns the bytes of one."""
    sleeper = goal("sleeper", 5, monitors=[{"id": "wait", "expires": "30 days"}])
    for todo in sleeper["todos"]:
        todo["after"] = ["wait"]
    redis = rig.server.client
    redis.config_set("appendonly", "no")  # Only while it is filled.
    rig.submit_copies(sleeper, 1)
    # As ten minutes later, when it has forgotten the id of its last commit.
    redis.delete(*redis.keys("*:operations:*"))
    own = redis.keys("*:sleeper-0")
    entries = [
        part
        for index in redis.scan_iter(_type="zset")
        for member, score in redis.zrange(index, 0, -1, withscores=True)
        for part in (index, int(score), member)
    ]
    before = redis.info("memory")["used_memory"]
    for first in range(1, count, COPIES_AT_ONCE):
        last = min(first + COPIES_AT_ONCE, count) - 1
        redis.eval(_COPY, len(own), *own, first, last, *entries)
    each = (redis.info("memory")["used_memory"] - before) / (count - 1)
    assert rig.client.overview()["standings"]["waiting"] == count
    assert rig.client.should_run(f"sleeper-{count - 1}")["standing"] == "waiting"
    redis.config_set("appendonly", "yes")
    while (info := redis.info())["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
        time.sleep(0.1)
    return each


def _tick_cost(rig):
    store = Store(rig.fleet.settings, rig.server.client)

    def tick():
        alarms.ring_due_turns(store, STAND_IN_STAMP)
        alarms.ring_due_monitors(store)

    return statistics.median(timeit.repeat(tick, number=1, repeat=200)) * 1000


def _new_goal_turn_cost(rig):
    costs = []
    for _ in range(GOALS_TIMED):
        rig.client.submit(rig.stamped(f"new-{next(_numbers)}", TURNS_TIMED))
        costs += _gaps(rig)
    return statistics.median(costs)


def _gaps(rig):
    """From one host's start to the next, in ms: a settle, a hint, a decision and a claim."""
    starts = [rig.next_stamp() for _ in range(TURNS_TIMED)]
    return [(later - earlier) * 1000 for earlier, later in itertools.pairwise(starts)]


def old_and_large_goals(size):
    with Rig() as rig:
        rig.start()
        _age(rig, "old", size.earlier_turns)
        rig.client.submit(rig.stamped("large", size.todos, quota={"turns": 0}))
        new, old, large = alternate(
            size.repeats * 3,
            "ms",
            {
                "Turn of a new small goal": lambda: _new_goal_turn_cost(rig),
                f"Turn after {size.earlier_turns:,} turns": lambda: _more_turns(rig, "old"),
                f"Turn with {size.todos:,} open todos": lambda: _more_turns(rig, "large"),
            },
        )
        left = sum(todo["status"] == "open" for todo in rig.client.goal("large")["todos"])
    yield from (new, old, large, Figure("Open todos of the large goal, at the end", "", [left]))
    yield Target("Old goal over new", old.median / new.median, at_most=1.2)
    yield Target("Large goal over small", large.median / new.median, at_most=2)


def _age(rig, goal_id, turns):
    for first in range(0, turns, 500):
        todos = [{"text": f"Earlier step {n}"} for n in range(first, min(first + 500, turns))]
        rig.client.submit({**goal(goal_id, 0), "todos": todos})
        rig.until_idle()
    rig.client.submit(rig.stamped(goal_id, 0, quota={"turns": turns}))


def _more_turns(rig, goal_id):
    """The budget holds the goal while todos are added, then lets just that many turns run."""
    costs = []
    for _ in range(3):
        rig.until_idle()
        for _ in range(TURNS_TIMED):
            rig.client.add_todo(goal_id, f"Later step {next(_numbers)}")
        (summary,) = rig.client.summaries([goal_id])
        rig.client.set_quota(goal_id, turns=summary["spent"]["turns"] + TURNS_TIMED)
        costs += _gaps(rig)
    return statistics.median(costs)
