import pytest

from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.service.worker.dispatch import dispatch
from tests.control_plane.bench import goal_file, limits_in
from tests.control_plane.scripts import asked, many, scripted
from tests.support.waiting import wait_for

GOALS = ("a", "b", "c")


def share(client, behaviour=None, **quota):
    for goal_id in GOALS:
        client.submit(scripted(behaviour, goal_id, todos=many(9), quota={"pool": "p", **quota}))


def turns_taken():
    return [len(asked("todo_id", goal_id)) for goal_id in GOALS]


@pytest.mark.parametrize(
    "limits",
    [{"turns": 6}, {"tokens": 690, "turn_tokens": 100}, {"usd": 0.69, "turn_usd": 0.1}],
)
def test_goals_share_a_pool_evenly_and_never_pass_it(worker, client, limits):
    client.set_pool("p", **limits)
    share(client, {"usage": {"tokens": 100, "usd": 0.1}})

    worker.drain()

    (pool,) = client.pools()
    assert turns_taken() == [2, 2, 2]
    assert pool["used"] == {"turns": 6, "tokens": 600, "usd": 0.6}
    assert pool["reserved"] == {"turns": 0, "tokens": 0, "usd": 0}

    client.set_pool("p", **limits_in(client.should_run("a")["blockers"][0]["remedy"]))
    worker.drain()
    assert min(turns_taken()) == 3


def test_room_that_comes_one_turn_at_a_time_goes_round(worker, client):
    client.set_pool("p", turns=0)
    share(client)
    worker.drain()

    for limit in range(1, 8):
        client.set_pool("p", turns=limit)
        worker.drain()
        assert sum(turns_taken()) == limit
        assert max(turns_taken()) - min(turns_taken()) <= 1


def test_a_pools_window_renews_by_itself_and_no_goal_starves(worker, client):
    client.set_pool("p", turns=1, window="200ms")
    share(client)

    worker.run_until(lambda: min(turns_taken()) >= 2)

    assert max(turns_taken()) - min(turns_taken()) <= 2


def test_room_that_is_only_reserved_is_a_wait_that_ends_with_the_turn(worker, client):
    seen = []

    def look_at_the_other_goal(_):
        seen.append(dispatch(worker.runtime, "b")["skipped"])
        seen.append(client.should_run("b")["blockers"][0]["needs_person"])
        return {"usage": {"tokens": 10}}

    client.set_pool("p", tokens=150, turn_tokens=100)
    client.submit(scripted(look_at_the_other_goal, "a", quota={"pool": "p"}))
    client.submit(scripted(None, "b", quota={"pool": "p"}))

    worker.drain()

    assert seen == ["throttled_skip", False]
    assert client.goal("b")["status"] == "complete"


def test_a_goal_waits_for_its_pool_to_exist_and_to_have_a_cap(worker, client):
    client.submit(scripted(quota={"pool": "p"}))
    worker.drain()
    assert client.should_run("g")["reason"] == "the pool p does not exist"

    client.set_pool("p", usd=5)
    worker.drain()
    (blocker,) = client.should_run("g")["blockers"]
    assert (blocker["action"], asked("allowance")) == ("blocked_health", [])

    client.set_pool("p", **limits_in(blocker["remedy"]))
    worker.drain()
    assert asked("allowance") == [{"tokens": None, "usd": 0.5}]


def test_a_pools_tighter_cap_lets_in_a_goal_whose_own_cap_could_never_fit(worker, client):
    client.set_pool("p", turn_tokens=10)
    quota = {"pool": "p", "tokens": 100, "turn_tokens": 80, "compute": 0.5}
    client.submit(scripted(quota=quota))
    assert client.should_run("g")["should_run"]

    worker.drain()

    assert client.goal("g")["status"] == "complete"


def test_a_refunded_turn_gives_its_room_back(worker, client):
    client.set_pool("p", turns=1)
    client.submit(scripted({"status": "limited"}, "a", quota={"pool": "p"}))
    client.submit(scripted(None, "b", quota={"pool": "p"}))

    worker.drain()

    assert (worker.results("a"), worker.results("b")) == (["wait"], ["validated_completion"])


def test_four_workers_and_200_goals_start_exactly_the_pools_50_hosts(fleet, tmp_path):
    client, started = fleet.client, tmp_path / "started"
    client.set_pool("p", turns=0)
    for number in range(200):
        host = {"command": f'echo "$LOOPX_GOAL_ID" >> {started}'}
        client.submit(goal_file(f"g{number}", host=host, quota={"pool": "p"}))
    for _ in range(4):
        fleet.start_worker(slots=4)

    client.set_pool("p", turns=50)

    def standings():
        return {name: count for name, count in client.overview()["standings"].items() if count}

    wait_for(lambda: standings() == {"complete": 50, "throttled": 150}, 60)
    hosts = started.read_text().split()
    assert len(hosts) == len(set(hosts)) == 50
    assert (client.pools()[0]["spent"]["turns"], client.pools()[0]["reserved"]["turns"]) == (50, 0)


def test_a_goal_that_waited_for_reserved_room_is_throttled_once_that_is_spent(worker, client):
    client.set_pool("p", turns=1)
    client.submit(
        scripted(lambda _: dispatch(worker.runtime, "b") and None, "a", quota={"pool": "p"})
    )
    client.submit(scripted(None, "b", quota={"pool": "p"}))

    worker.drain()

    assert [event["kind"] for event in client.history("b")] == ["submitted", "throttled"]
    assert client.goal("b")["standing"] == "throttled"


def test_small_turns_cannot_keep_a_renewing_pool_too_full_for_a_large_one(worker, client):
    def small_turn(request):
        request.wait_for_stop(0.02)  # So that its charges leave the window one by one.
        return {"usage": {"tokens": 20}}

    client.set_pool("p", tokens=100, window="500ms")
    quota = {"pool": "p", "turn_tokens": 20}
    client.submit(scripted(small_turn, "small", todos=many(40), quota=quota))
    client.submit(scripted(None, "large", quota={**quota, "turn_tokens": 100}))

    wait_for(lambda: (worker.step(), asked("todo_id", "large"))[1])

    assert len(asked("todo_id", "small")) < 10


def test_room_that_is_kept_for_a_goal_is_explained_and_freed_when_that_goal_leaves(worker, client):
    client.set_pool("p", tokens=100, window="1h")
    quota, usage = {"pool": "p", "turn_tokens": 20}, {"usage": {"tokens": 20}}
    client.submit(scripted(usage, "small", todos=many(2), quota=quota))
    client.submit(scripted(None, "large", quota={**quota, "turn_tokens": 100}))
    worker.drain()

    decision = client.should_run("small")
    assert decision["reason"] == "pool p is keeping its room for large, which has waited longer"
    assert decision["blockers"][0]["remedy"] == "loopx pool set p --tokens 150"
    assert build_quota_should_run(client.status(), "small") == decision

    client.pause("large")
    worker.run_until(lambda: client.goal("small")["status"] == "complete")


def test_no_room_is_kept_for_a_goal_that_waits_for_another(worker, client):
    client.set_pool("p", tokens=100, window="1h")
    quota, usage = {"pool": "p", "turn_tokens": 20}, {"usage": {"tokens": 20}}
    client.submit(scripted(usage, "first", todos=many(3), quota=quota))
    worker.step()
    client.submit(scripted(None, "then", after=["first"], quota={**quota, "turn_tokens": 90}))

    worker.drain()

    assert client.goal("first")["status"] == "complete"
    assert client.should_run("then")["blockers"][0]["cause"] == "pool"


def test_a_goal_that_waits_for_another_is_not_throttled_once_its_pool_is_raised(worker, client):
    client.set_pool("p", turns=0)
    client.submit(scripted(None, "first", accept="human"))
    client.submit(scripted(None, "then", after=["first"], quota={"pool": "p"}))
    worker.drain()

    client.set_pool("p", turns=1)
    worker.drain()

    assert client.goal("then")["standing"] == "waiting"


def test_small_turns_that_overlap_cannot_starve_a_large_one(worker, client):
    seen = []

    def meanwhile(_):
        seen.append(dispatch(worker.runtime, "large")["skipped"])
        seen.append(client.should_run("late")["reason"])
        dispatch(worker.runtime, "late")
        return {"usage": {"tokens": 1}}

    client.set_pool("p", tokens=100)
    quota = {"pool": "p", "turn_tokens": 30}
    client.submit(scripted(meanwhile, "early", quota=quota))
    client.submit(scripted(None, "large", quota={**quota, "turn_tokens": 80}))
    client.submit(scripted(None, "late", quota=quota))

    worker.run_until(lambda: client.overview()["standings"]["complete"] == 3)

    kept = "pool p is keeping its room for large, which has waited longer"
    assert seen == ["throttled_skip", kept]
