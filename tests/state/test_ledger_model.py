"""Random histories of the ledger, checked against a model that is simple enough to trust."""

from dataclasses import dataclass

import fakeredis
import pytest
from hypothesis import HealthCheck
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
from loopx.errors import LeaseLost
from loopx.inputs.goal import parse_goal
from loopx.model.action import Standing
from loopx.model.budget import Spend, Usage
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome, Turn
from loopx.service import lifecycle
from loopx.service.transitions import Actor, apply
from loopx.state import pools
from loopx.state.fleet import goal_ids
from loopx.state.ledger import Ledger
from loopx.state.store import Batch, Conflict, Store
from tests.state.steps import keys_of, prepare_claim, prepare_settle
from tests.support.fleet import unique_namespace

ACTOR = Actor("test")
TODOS = 3
IDS = st.sampled_from(["a", "b", "c"])


@dataclass
class ModelGoal:
    limit: int
    pooled: bool
    open_todos: int = TODOS
    turns: int = 0
    tokens: int = 0
    paused: bool = False
    running: Turn | None = None


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.ledger = store, Ledger(store)
        self.goals = {}
        self.pool_limit = self.pool_spent = 0
        self.delayed_claims, self.fenced_turns = [], []

    @initialize(limit=st.integers(1, 6))
    def start(self, limit):
        self.set_pool(limit)
        self.submit("a", 5, True)
        self.submit("b", 2, True)

    @rule(goal_id=IDS, limit=st.integers(0, 5), pooled=st.booleans())
    def submit(self, goal_id, limit, pooled):
        if goal_id in self.goals:
            return
        goal = {
            "id": goal_id,
            "objective": "Be modelled",
            "host": {"command": "true"},
            "quota": {"turns": limit, "pool": "shared" if pooled else None},
            "todos": [{"text": f"Step {number}"} for number in range(TODOS)],
        }
        lifecycle.submit(self.ledger, parse_goal(goal), ACTOR)
        self.goals[goal_id] = ModelGoal(limit, pooled)

    @rule(limit=st.integers(0, 12))
    def set_pool(self, limit):
        pools.set_pool(self.store, "shared", {"turns": limit})
        self.pool_limit = limit

    @precondition(lambda self: self.goals)
    @rule(data=st.data(), limit=st.integers(0, 8))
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
    @rule(data=st.data(), sent_twice=st.booleans())
    def claim(self, data, sent_twice):
        goal_id = self._any_goal(data)
        commit = prepare_claim(self.ledger, goal_id)
        assert (commit is not None) == self._may_run(goal_id)
        if commit:
            self.goals[goal_id].running = commit()
            if sent_twice:
                commit()

    @precondition(lambda self: self.goals)
    @rule(data=st.data())
    def decide_and_dawdle(self, data):
        goal_id = self._any_goal(data)
        if commit := prepare_claim(self.ledger, goal_id):
            self.delayed_claims.append((goal_id, commit))

    @precondition(lambda self: self.delayed_claims)
    @rule()
    def claim_on_an_old_decision(self):
        goal_id, commit = self.delayed_claims.pop(0)
        try:
            turn = commit()
        except Conflict:
            return
        assert self._may_run(goal_id)
        self.goals[goal_id].running = turn

    @precondition(lambda self: self._running())
    @rule(data=st.data(), done=st.booleans(), tokens=st.integers(0, 99), sent_twice=st.booleans())
    def settle(self, data, done, tokens, sent_twice):
        goal_id = data.draw(st.sampled_from(self._running()))
        kind = Kind.VALIDATED_COMPLETION if done else Kind.VALIDATION_FAILED
        outcome = Outcome(kind, usage=Usage(tokens))
        commit = prepare_settle(self.ledger, goal_id, self.goals[goal_id].running, outcome)
        for _ in range(1 + sent_twice):
            commit()
        self.goals[goal_id].open_todos -= done
        self._charge(goal_id, tokens)

    @precondition(lambda self: self._running())
    @rule(data=st.data(), tokens=st.integers(0, 99), renewed_in_time=st.booleans())
    def lose_the_worker(self, data, tokens, renewed_in_time):
        goal_id = data.draw(st.sampled_from(self._running()))
        self._renew(goal_id, self.goals[goal_id].running, 0, tokens)
        expired = self.ledger.read(goal_id)
        if renewed_in_time:
            self._renew(goal_id, self.goals[goal_id].running, 60_000, tokens)
            with pytest.raises(Conflict):
                lifecycle.recover(self.ledger, expired)
            return
        lifecycle.recover(self.ledger, expired)
        self._apply(goal_id, lambda change: commands.retry(change, "test"))  # Skips the back-off.
        self._charge(goal_id, tokens)

    @precondition(lambda self: any(goal_id in self.goals for goal_id, _ in self.fenced_turns))
    @rule(data=st.data())
    def come_back_too_late(self, data):
        late = [fenced for fenced in self.fenced_turns if fenced[0] in self.goals]
        goal_id, turn = data.draw(st.sampled_from(late))
        assert self._renew(goal_id, turn, 60_000, 1) is None
        with pytest.raises(LeaseLost):
            prepare_settle(self.ledger, goal_id, turn, Outcome(Kind.VALIDATED_COMPLETION))

    @rule(goal_id=IDS)
    def remove(self, goal_id):
        if goal_id in self.goals and self.goals[goal_id].running is None:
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
            assert (len(goal.work), goal.state.turn) == (model.open_todos, model.running)
            assert (snapshot.lease is None) == (model.running is None)

    @invariant()
    def the_pool_matches_the_model(self):
        (pool,) = pools.all_pools(self.store)
        assert (pool.spent.turns, pool.reserved.turns) == (self.pool_spent, self._reserved())

    @invariant()
    def no_goal_that_can_run_or_is_running_is_forgotten(self):
        keys, redis = self.store.keys, self.store.redis
        for goal_id, model in self.goals.items():
            if self._may_run(goal_id):
                assert redis.hexists(keys.hinted, f"turn/{goal_id}")
            elif model.running:
                assert redis.zscore(keys.due, f"turn/{goal_id}")

    def _may_run(self, goal_id):
        goal = self.goals.get(goal_id)
        if goal is None or goal.paused or goal.running or not goal.open_todos:
            return False
        has_pool_room = self.pool_spent + self._reserved() < self.pool_limit
        return goal.turns < goal.limit and (has_pool_room or not goal.pooled)

    def _charge(self, goal_id, tokens):
        goal = self.goals[goal_id]
        self.fenced_turns.append((goal_id, goal.running))
        goal.turns, goal.tokens, goal.running = goal.turns + 1, goal.tokens + tokens, None
        self.pool_spent += goal.pooled

    def _renew(self, goal_id, turn, millis, tokens):
        renewal = Batch().do("renew", goal_id, turn.key, millis, 0, f'{{"tokens":{tokens}}}')
        return self.store.run(renewal).results[0]

    def _running(self):
        return sorted(goal_id for goal_id, goal in self.goals.items() if goal.running)

    def _reserved(self):
        return sum(self.goals[goal_id].pooled for goal_id in self._running())

    def _any_goal(self, data):
        return data.draw(st.sampled_from(sorted(self.goals)))

    def _apply(self, goal_id, transition):
        apply(self.ledger, goal_id, ACTOR.operation(), lambda change, _: transition(change))


@pytest.mark.parametrize(("server", "examples"), [("real", 60), ("fakeredis", 12)])
def test_any_history_leaves_the_ledger_as_the_model_says(settings, server, examples):
    def machine():
        client = fakeredis.FakeRedis(protocol=2) if server == "fakeredis" else None
        return LedgerMachine(Store(replace(settings, namespace=unique_namespace()), client))

    run_state_machine_as_test(
        machine,
        settings=hypothesis_settings(
            max_examples=examples,
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
