"""Random histories of the worker's own commits, checked against a model simple enough to trust."""

from contextlib import suppress
from dataclasses import dataclass, field

import fakeredis
import pytest
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from loopx.control_plane.goals import commands
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.should_run import decide
from loopx.inputs.goal import parse_goal
from loopx.model.action import Standing
from loopx.model.budget import Spend, Usage
from loopx.model.host import HostResult
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import MergeResult, Outcome
from loopx.model.workspace import Sealed
from loopx.service import lifecycle
from loopx.service.explain import plans
from loopx.service.transitions import Actor, apply
from loopx.service.worker.lease import Lease
from loopx.service.worker.runtime import Runtime
from loopx.state import pools
from loopx.state.fleet import goal_ids
from loopx.state.ledger import Ledger
from loopx.state.store import Batch, Conflict, Store
from tests.state.sample import keys_of
from tests.support.fleet import unique_namespace

ACTOR = Actor("test")
TODOS = ("t0", "t1", "t2", "t3")
IDS = st.sampled_from(["a", "b", "c"])


class Resending(Store):
    """Can send a commit twice, as a worker does when the first reply is lost."""

    resends = False

    def run(self, batch, patience=None):
        if self.resends and "once" in batch.checks:
            super().run(batch, patience)
        return super().run(batch, patience)


@dataclass
class ModelGoal:
    limit: int
    pooled: bool
    width: int
    reviewed: bool
    open_todos: set = field(default_factory=lambda: set(TODOS))
    queue: dict = field(default_factory=dict)
    """By todo: the key of its turn, and whether it waits for "review" or "merge"."""
    running: dict = field(default_factory=dict)
    turns: int = 0
    tokens: int = 0
    paused: bool = False

    @property
    def hosts(self):
        return [lease.claim.turn for lease in self.running.values() if not lease.claim.turn.chore]

    def waiting_for(self, step):
        return {todo for todo, (_, waits) in self.queue.items() if waits == step}


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.ledger = store, Ledger(store)
        self.runtime = Runtime(self.ledger, "test", 1)
        self.goals = {}
        self.pool_limit = self.pool_spent = 0
        self.delayed_claims, self.fenced_leases = [], []

    @initialize(limit=st.integers(1, 9), reviewed=st.booleans())
    def start(self, limit, reviewed):
        self.set_pool(limit)
        self.submit("a", 5, True, 1, False)
        self.submit("b", 2, False, 3, reviewed)

    @rule(
        goal_id=IDS,
        limit=st.integers(0, 9),
        pooled=st.booleans(),
        width=st.sampled_from([1, 3]),
        reviewed=st.booleans(),
    )
    def submit(self, goal_id, limit, pooled, width, reviewed):
        if goal_id in self.goals:
            return
        goal = {
            "id": goal_id,
            "objective": "Be modelled",
            "host": {"command": "true"},
            "quota": {"turns": limit, "pool": "shared" if pooled else None},
            "todos": [{"id": todo, "text": todo} for todo in TODOS],
        }
        if width > 1 or reviewed:
            goal |= {"workspace": "file:///never/opened.git", "parallel": width}
        if reviewed:
            goal["review"] = {"host": {"command": "true"}, "rounds": 50}
        lifecycle.submit(self.ledger, parse_goal(goal), ACTOR)
        self.goals[goal_id] = ModelGoal(limit, pooled, width, reviewed)

    @rule(limit=st.integers(0, 12))
    def set_pool(self, limit):
        pools.set_pool(self.store, "shared", {"turns": limit})
        self.pool_limit = limit

    @precondition(lambda self: self.goals)
    @rule(data=st.data(), limit=st.integers(0, 12))
    def set_quota(self, data, limit):
        goal_id = self._any_goal(data)
        self._apply(goal_id, lambda change: commands.set_quota(change, {"turns": limit}, "test"))
        self.goals[goal_id].limit = limit

    @precondition(lambda self: self.goals)
    @rule(data=st.data(), paused=st.booleans())
    def pause_or_resume(self, data, paused):
        goal_id, switch = self._any_goal(data), commands.pause if paused else commands.resume
        self._apply(goal_id, lambda change: switch(change, "test"))
        self.goals[goal_id].paused = paused

    @precondition(lambda self: self.goals)
    @rule(data=st.data(), times=st.integers(1, 3), sent_twice=st.booleans())
    def claim(self, data, times, sent_twice):
        goal_id, self.store.resends = self._any_goal(data), sent_twice
        for _ in range(times):
            claim = self._decide(goal_id)
            assert (claim is not None) == (self._next(goal_id) is not None)
            if claim:
                self._take(goal_id, claim)

    @precondition(lambda self: self.goals)
    @rule(data=st.data())
    def decide_and_dawdle(self, data):
        goal_id = self._any_goal(data)
        if claim := self._decide(goal_id):
            self.delayed_claims.append((goal_id, claim))

    @precondition(lambda self: self.delayed_claims)
    @rule()
    def claim_on_an_old_decision(self):
        with suppress(Conflict):
            self._take(*self.delayed_claims.pop(0))

    @precondition(lambda self: self._running())
    @rule(data=st.data(), good=st.booleans(), tokens=st.integers(0, 99), sent_twice=st.booleans())
    def settle(self, data, good, tokens, sent_twice):
        goal, lease = self._any_lease(data)
        turn, usage, self.store.resends = lease.claim.turn, Usage(tokens), sent_twice
        kind = Kind.VALIDATED_COMPLETION if good else Kind.VALIDATION_FAILED
        outcome = Outcome(kind, usage=usage)
        if turn.chore:
            merged = [goal.queue.pop(todo)[0] for todo in sorted(lease.batch)]
            goal.open_todos -= lease.batch
            outcome = replace(outcome, merges=tuple(MergeResult(key, "commit") for key in merged))
        elif turn.reviews:
            result = HostResult(verdict="approve" if good else "reject")
            kind = Kind.VALIDATED_PROGRESS if good else kind
            outcome, entry = (
                replace(outcome, kind=kind, result=result),
                goal.queue.pop(turn.todo_id),
            )
            goal.queue |= {turn.todo_id: (entry[0], "merge")} if good else {}
        elif good and (goal.width > 1 or goal.reviewed):
            outcome = replace(outcome, sealed=Sealed(turn.key, "tip"))
            goal.queue[turn.todo_id] = (turn.key, "review" if goal.reviewed else "merge")
        elif good:
            goal.open_todos.remove(turn.todo_id)
        assert lease.settle(outcome) != "lease_lost"
        self._end(goal, lease, tokens)

    @precondition(lambda self: self._running())
    @rule(data=st.data(), tokens=st.integers(0, 99), renewed_in_time=st.booleans())
    def lose_the_worker(self, data, tokens, renewed_in_time):
        goal, lease = self._any_lease(data)
        goal_id, turn = lease.claim.goal.id, lease.claim.turn
        self._renew(lease, 0, tokens)
        expired = self.ledger.read(goal_id)
        if renewed_in_time:
            self._renew(lease, 60_000, tokens)
            with suppress(Conflict):
                assert not lifecycle.recover(self.ledger, expired, turn)
            return
        assert lifecycle.recover(self.ledger, expired, turn)
        self._apply(goal_id, _forgive)
        self._end(goal, lease, tokens)

    @precondition(lambda self: any(self._next(goal_id) == "work" for goal_id in self.goals))
    @rule(data=st.data())
    def fail_over_to_before_a_claim(self, data):
        goal_id = data.draw(st.sampled_from([g for g in self.goals if self._next(g) == "work"]))
        redis = self.store.redis
        saved = {key: redis.dump(key) for key in keys_of(self.store)}
        self.fenced_leases.append(self._decide(goal_id)())
        revision = redis.hget(self.store.keys.goal(goal_id), "revision")
        redis.delete(*keys_of(self.store))
        for key, value in saved.items():
            redis.restore(key, 0, value)
        self._take(goal_id, self._decide(goal_id))
        redis.hset(
            self.store.keys.goal(goal_id), "revision", revision
        )  # As ill luck could have it.

    @precondition(lambda self: self.fenced_leases)
    @rule()
    def come_back_too_late(self):
        lease = self.fenced_leases.pop()
        assert self._renew(lease, 60_000, 1) is None
        self.store.resends = False
        assert lease.settle(Outcome(Kind.VALIDATED_COMPLETION)) == "lease_lost"

    @rule(goal_id=IDS)
    def remove(self, goal_id):
        if goal_id in self.goals and not self.goals[goal_id].running:
            lifecycle.remove(self.ledger, goal_id, ACTOR)
            del self.goals[goal_id]
            assert not [key for key in keys_of(self.store) if key.endswith(f":{goal_id}")]

    @invariant()
    def goals_match_the_model(self):
        assert sorted(goal_ids(self.store)) == sorted(self.goals)
        assert sorted(goal_ids(self.store, Standing.RUNNING)) == self._running()
        for snapshot in self.ledger.read_many(list(self.goals)):
            model, goal = self.goals[snapshot.goal_id], snapshot.goal
            assert goal.state.spent == Spend(model.turns, model.tokens)
            assert {work.id for work in goal.work} == model.open_todos
            assert {turn.key for turn in goal.turns} == set(model.running)
            assert {entry.turn.todo_id for entry in goal.state.queue} == set(model.queue)
            assert all(self.ledger.lease(goal.id, turn) for turn in goal.turns)

    @invariant()
    def no_todo_or_workspace_has_two_turns(self):
        for goal in self.goals.values():
            assert len({turn.todo_id for turn in goal.hosts}) == len(goal.hosts)
            assert len({lease.claim.turn.slot for lease in goal.running.values()}) == len(
                goal.running
            )

    @invariant()
    def the_pool_matches_the_model(self):
        (pool,) = pools.all_pools(self.store)
        assert (pool.spent.turns, pool.reserved.turns) == (self.pool_spent, self._reserved())

    @invariant()
    def no_goal_that_can_run_or_is_running_is_forgotten(self):
        keys, redis = self.store.keys, self.store.redis
        for goal_id, model in self.goals.items():
            if self._next(goal_id):
                assert redis.hexists(keys.hinted, f"turn/{goal_id}")
            for key, lease in model.running.items():
                alarm = f"turn/{goal_id}/{key}" if lease.claim.turn.beside else f"turn/{goal_id}"
                assert redis.zscore(keys.due, alarm) or redis.zscore(keys.due_v2, alarm)

    def _next(self, goal_id):
        """What the goal may start now: "merge", "review", "work" or None."""
        goal = self.goals.get(goal_id)
        if goal is None or goal.paused or (goal.width == 1 and goal.running):
            return None
        if goal.waiting_for("merge") and len(goal.hosts) == len(goal.running):
            return "merge"
        has_pool_room = self.pool_spent + self._reserved() < self.pool_limit or not goal.pooled
        has_room = goal.turns + len(goal.hosts) < goal.limit and len(goal.hosts) < goal.width
        busy = {turn.todo_id for turn in goal.hosts}
        if not (has_room and has_pool_room):
            return None
        if goal.waiting_for("review") - busy:
            return "review"
        return "work" if goal.open_todos - busy - set(goal.queue) else None

    def _decide(self, goal_id):
        """Decides now, and returns a function that claims later. None if nothing may start."""
        snapshot = self.ledger.read(goal_id)
        decision = decide(plans(self.ledger, [snapshot])[0])
        if decision.should_run or decision.chore:
            return lambda: Lease(self.runtime, snapshot, decision, Batch())
        return None

    def _take(self, goal_id, claim):
        expected, lease = self._next(goal_id), claim()
        goal, turn = self.goals[goal_id], lease.claim.turn
        assert expected == ("merge" if turn.chore else "review" if turn.reviews else "work")
        if not turn.chore:
            self.runtime.mark_started(lease.running)
        goal.running[turn.key], lease.batch = lease, goal.waiting_for("merge")

    def _end(self, goal, lease, tokens):
        turn = goal.running.pop(lease.claim.turn.key).claim.turn
        self.fenced_leases.append(lease)
        if not turn.chore:
            goal.turns, goal.tokens = goal.turns + 1, goal.tokens + tokens
            self.pool_spent += goal.pooled

    def _renew(self, lease, millis, tokens):
        goal_id, key = lease.claim.goal.id, lease.claim.turn.key
        renewal = Batch().do("renew", goal_id, key, millis, 0, f'{{"tokens":{tokens}}}')
        return self.store.run(renewal).results[0]

    def _running(self):
        return sorted(goal_id for goal_id, goal in self.goals.items() if goal.running)

    def _reserved(self):
        return sum(len(goal.hosts) for goal in self.goals.values() if goal.pooled)

    def _any_goal(self, data):
        return data.draw(st.sampled_from(sorted(self.goals)))

    def _any_lease(self, data):
        goal = self.goals[data.draw(st.sampled_from(self._running()))]
        return goal, list(goal.running.values())[data.draw(st.integers(0, len(goal.running) - 1))]

    def _apply(self, goal_id, transition):
        apply(self.ledger, goal_id, ACTOR.operation(), lambda change, _: transition(change))


def _forgive(change):
    """Skip the back-off after a lost worker, and keep lost reviews from reaching a person."""
    commands.retry(change, "test")
    for entry in change.goal.state.queue:
        entry.failed_reviews = 0


def search(settings, server, examples):
    patient = replace(settings, stall_misses=10**6, stall_turns=10**6, lease_ttl=10**6)

    def machine():
        client = fakeredis.FakeRedis(protocol=2) if server == "fakeredis" else None
        return LedgerMachine(Resending(replace(patient, namespace=unique_namespace()), client))

    run_state_machine_as_test(
        machine,
        settings=hypothesis_settings(
            max_examples=examples,
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize(("server", "examples"), [("real", 60), ("fakeredis", 6)])
def test_any_history_leaves_the_ledger_as_the_model_says(settings, server, examples):
    search(settings, server, examples)


def test_the_model_notices_when_running_turns_reserve_nothing_in_their_goal(settings, monkeypatch):
    monkeypatch.setattr(budget, "reserved", lambda goal: Spend())

    with pytest.raises(AssertionError):
        search(settings, "real", 60)
