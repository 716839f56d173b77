"""A ledger with one of everything in it."""

from loopx.control_plane.quota.should_run import decide
from loopx.service.explain import plans
from loopx.service.worker.lease import Lease
from loopx.state.store import Batch

SPENDER = """echo "café \u2028 at work"
echo '{"summary": "Did it", "usage": {"tokens": 1200, "usd": 0.02}}' > "$LOOPX_RESULT" """


def goal(goal_id, **fields):
    return {"id": goal_id, "objective": "Ship it", "host": {"command": SPENDER}, **fields}


def fill(worker):
    client, two = worker.client, [{"id": "one", "text": "First"}, {"id": "two", "text": "Second"}]
    client.set_pool("team", turns=20, usd=5, turn_usd=0.5, window="3650d")
    client.submit(goal("finished", accept="true", todos=two, quota={"pool": "team"}))
    client.submit(goal("throttled", accept="true", todos=two, quota={"turns": 1}))
    gates = [{"id": "ship", "text": "Release it?", "after": ["one"]}]
    client.submit(goal("gated", accept="true", todos=two[:1], gates=gates))
    client.submit(goal("watching", monitors=[{"id": "ci", "on_change": "Fix CI"}]))
    client.submit(goal("later", accept="true", todos=two[:1], after=["gated"]))
    worker.drain()
    client.send_message("gated", "How is it going?")
    worker.drain()
    client.prefer("Keep commits small", source="the team")
    client.feedback("finished", "1", "Neat", good=True)
    client.submit(goal("in-a-turn", accept="true", todos=two[:1], quota={"pool": "team"}))
    snapshot = worker.ledger.read("in-a-turn")
    Lease(worker.runtime, snapshot, decide(plans(worker.ledger, [snapshot])[0]), Batch())


def finish(worker):
    """Lift what holds each goal of the sample, and see that they all carry on to their end."""
    client = worker.client
    worker.ledger.store.redis.hset(worker.ledger.keys.goal("in-a-turn"), "lease_until", 1)
    worker.ledger.store.redis.zadd(worker.ledger.keys.due, {"turn/in-a-turn": 1})
    client.set_quota("throttled", turns=2)
    client.approve("gated", "ship")
    turns = {"finished": 2, "throttled": 2, "gated": 2, "later": 1, "in-a-turn": 2}
    worker.run_until(lambda: all(client.goal(each)["status"] == "complete" for each in turns))
    assert {each: client.goal(each)["spent"]["turns"] for each in turns} == turns
    (pool,) = client.pools()
    assert (pool["used"]["turns"], pool["reserved"]["turns"]) == (4, 0)
    assert [each["text"] for each in client.inbox("gated")] == ["How is it going?", "Did it"]
    assert [each["text"] for each in client.preferences()] == ["Keep commits small", "Neat"]
    assert client.should_run("watching")["effective_action"] == "monitor_quiet_skip"
    assert "café" in client.logs("finished")["chunks"][0]["text"]


def keys_of(store):
    return sorted(key.decode() for key in store.redis.keys(f"{store.keys.prefix}*"))
