import random

import pytest

from loopx.control_plane.quota import budget
from loopx.errors import BadInput
from loopx.model.budget import Allowance, Usage
from loopx.model.host import HostResult, HostStatus, Obstacle
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import HOUR, MINUTE, SECOND
from loopx.service.worker.turn import TurnPorts
from loopx.state import codec
from tests.control_plane.bench import START, Bench, goal_file, limits_in
from tests.control_plane.scripts import asked, many, scripted

LIMITED = HostResult(HostStatus.LIMITED)


def test_a_turn_is_allowed_its_cap_or_else_all_that_is_left():
    bench = Bench(quota={"tokens": 1000, "usd": 5, "turn_usd": 1}).turn(tokens=300)

    assert bench.decide().allowance == Allowance(tokens=700, micros=1_000_000)


def test_with_no_cap_a_turn_starts_only_if_the_last_ones_cost_fits():
    assert Bench(quota={"tokens": 1000}).turn(tokens=500).decide().should_run
    assert not Bench(quota={"tokens": 1000}).turn(tokens=501).decide().should_run


def test_a_reply_is_allowed_a_tenth_and_leaves_the_limits_alone():
    bench = Bench(quota={"turns": 1, "tokens": 1000, "replies": 1}).message()
    assert bench.decide().allowance == Allowance(tokens=100)

    bench.turn(tokens=90).message()

    assert (bench.decide().action, bench.decide().allowance) == ("run_now", Allowance(1000))
    assert bench.goal.state.spent.tokens == 90


def test_the_remedy_makes_room_even_after_a_turn_that_cost_more_than_the_whole_limit():
    bench = Bench(quota={"tokens": 100}).turn(tokens=1000)

    bench.set_quota(**limits_in(bench.decide().blockers[0].remedy.command))

    assert bench.decide().should_run


def test_a_window_frees_each_charge_when_it_is_that_old():
    bench = Bench(quota={"turns": 2, "window": "1h"}).turn().later(10 * MINUTE).turn()

    assert bench.decide().wake.at == bench.decide().blockers[0].lifts_at == START + HOUR
    assert not bench.later(50 * MINUTE - 1).decide().should_run
    assert bench.later(1).turn().decide().wake.at == START + HOUR + 10 * MINUTE


def test_compaction_never_frees_budget_early_and_holds_little_back():
    bench, chance, charges = Bench(quota={"window": "1h"}), random.Random(1), []
    for _ in range(1500):
        bench.later(chance.choice([1, SECOND, 10 * SECOND, 40 * SECOND]))
        charges.append((bench.now, chance.randrange(100)))
        budget.charge(bench.goal, Usage(charges[-1][1]), bench.now, is_reply=False)
        asked_at = bench.now + chance.randrange(HOUR)

        least, most = (
            sum(tokens for at, tokens in charges if at + span > asked_at)
            for span in (HOUR, HOUR + 5 * MINUTE)
        )
        assert least <= budget.used(bench.goal, asked_at).tokens <= most


def test_a_window_that_is_set_later_counts_what_was_just_spent():
    bench = Bench(quota={"turns": 30})
    for _ in range(30):
        budget.charge(bench.goal, Usage(), bench.later(SECOND).now, is_reply=False)

    assert not bench.set_quota(window="1h").decide().should_run
    assert bench.later(HOUR).decide().should_run


@pytest.mark.parametrize("window", ["total", "1h"])
def test_what_a_decision_reads_does_not_grow_with_past_turns(window):
    bench = Bench(quota={"turns": "unlimited", "window": window})
    for _ in range(10_000):
        budget.charge(bench.goal, Usage(1000, 1000), bench.later(MINUTE).now, is_reply=False)

    assert bench.goal.state.spent.turns == 10_000
    assert sum(map(len, codec.encode_goal(bench.goal).values())) < 4000


@pytest.mark.parametrize(
    ("kind", "facts", "turns"),
    [
        (Kind.HOST_FAILURE, {}, 1),
        (Kind.WAIT, {"result": HostResult(HostStatus.WAIT)}, 1),
        (Kind.WAIT, {"result": LIMITED}, 0),
        (Kind.WAIT, {"result": LIMITED, "tokens": 5}, 1),
        (Kind.HOST_FAILURE, {"obstacle": Obstacle("not logged in", "Log in")}, 0),
    ],
)
def test_only_a_turn_that_was_not_served_is_refunded(kind, facts, turns):
    assert Bench().turn(kind, **facts).goal.state.spent.turns == turns


def test_a_turn_that_reached_its_host_is_charged_even_if_the_worker_then_crashes(
    worker, client, monkeypatch
):
    def crash(*_):
        raise RuntimeError("a fault in the worker")

    monkeypatch.setattr(TurnPorts, "check", crash)
    client.submit(scripted(validate="true"))

    worker.step()

    assert worker.results("g") == ["host_failure"]
    assert client.goal("g")["spent"]["turns"] == 1


def test_compute_scales_the_limits_at_once(worker, client):
    client.submit(scripted(todos=many(20), quota={"turns": 10, "compute": 0}))
    for compute, turns in [(0, 0), (0.35, 3), (1, 10)]:
        client.set_quota("g", compute=compute)
        worker.drain()
        assert len(asked("todo_id")) == turns


def test_quota_set_outlasts_a_submission_until_the_file_changes_that_limit(worker, client):
    goal = scripted(todos=many(9), quota={"turns": 1})
    client.submit(goal)
    client.set_quota("g", turns=3)

    client.submit(goal)
    client.submit({**goal, "quota": {"turns": 1, "tokens": 500}})
    worker.drain()
    assert client.goal("g")["spent"]["turns"] == 3

    client.submit({**goal, "quota": {"turns": 5}})
    worker.drain()
    assert client.goal("g")["spent"]["turns"] == 5


def test_a_throttled_goal_wakes_by_itself_when_its_window_has_room(worker, client):
    client.submit(scripted(todos=many(2), quota={"turns": 1, "window": "500ms"}))

    worker.run_until(lambda: client.goal("g")["status"] == "complete")

    kinds = [event["kind"] for event in client.history("g")]
    assert kinds == ["submitted", "turn", "throttled", "turn", "completed"]


def test_a_goal_that_spends_its_last_turn_still_completes(worker, client):
    client.submit(scripted({"usage": {"usd": 0.1}}, todos=many(3), quota={"turns": 3, "usd": 0.3}))

    worker.drain()

    assert client.goal("g")["status"] == "complete"
    assert client.goal("g")["spent"] == {"turns": 3, "tokens": 0, "usd": 0.3}


def test_tokens_with_no_price_still_trip_the_token_limit(worker, client):
    quota = {"tokens": 1000, "usd": 5}
    client.submit(scripted({"usage": {"tokens": 400}}, todos=many(9), quota=quota))

    worker.drain()

    assert client.goal("g")["spent"] == {"turns": 2, "tokens": 800, "usd": 0}
    assert client.should_run("g")["effective_action"] == "throttled_skip"


@pytest.mark.parametrize(
    ("cap", "usage"),
    [({"turn_tokens": 100}, '{"tokens": 150}'), ({"turn_usd": 1}, '{"usd": 1.5}')],
)
def test_a_running_host_is_stopped_past_its_cap_and_charged_what_it_used(
    worker, client, cap, usage
):
    command = f"""echo '{{"usage": {usage}}}' > "$LOOPX_RESULT"; sleep 100"""
    client.submit(goal_file(host={"command": command}, quota={"turns": 1, **cap}))

    worker.drain()

    goal = client.goal("g")
    assert worker.results("g") == ["quota_spend_failed"]
    assert (goal["spent"]["tokens"], goal["spent"]["usd"]) in [(150, 0), (0, 1.5)]
    assert goal["todos"][0]["status"] == "open"


def test_a_host_that_ends_by_itself_past_its_cap_is_validated_and_charged(worker, client):
    client.submit(scripted({"usage": {"tokens": 900}}, validate="true", quota={"turn_tokens": 9}))

    worker.drain()

    assert worker.results("g") == ["validated_completion"]
    assert client.goal("g")["spent"]["tokens"] == 900


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "lots", True])
@pytest.mark.parametrize("name", ["turns", "tokens", "usd", "turn_usd", "window", "compute"])
def test_a_limit_that_is_no_amount_is_refused_everywhere(client, name, amount):
    client.submit(scripted())
    for attempt in (
        lambda: client.submit(scripted(quota={name: amount})),
        lambda: client.set_quota("g", **{name: amount}),
        lambda: client.set_pool("p", **{name: amount}),
    ):
        with pytest.raises(BadInput, match=name):
            attempt()
    assert (client.pools(), len(client.history("g"))) == ([], 1)
