"""A ledger with one of everything that format 2 adds."""

from msgspec.structs import replace

from loopx.control_plane.quota.should_run import decide
from loopx.model.trigger import STARTED
from loopx.service.explain import plans
from loopx.service.worker.lease import Lease
from loopx.state import triggers
from loopx.state.store import Batch
from tests.state.sample import goal
from tests.system.faults.stage import git

APPROVER = """echo '{"verdict": "approve"}' >"$LOOPX_RESULT" """
GUARDS = {
    "sandbox": {"network": ["example.com"]},
    "host": {"kind": "acp", "command": "agent", "meter": True},
    "protect_existing": ["tests/**"],
    "monitors": [{"id": "ci", "secret": "CI_SECRET"}],
}


def fill(worker, project):
    client, store = worker.client, worker.ledger.store
    client.submit(goal("pruned", accept="true", todos=["Work"]))
    worker.run_until(lambda: client.prune(older_than=0.001)["removed"])
    client.submit(goal("guarded", quota={"compute": 0}, **GUARDS))
    metric = {"command": "echo 7", "better": "lower", "patience": 2}
    client.submit(goal("scored", metric=metric, quota={"turns": 1}, after=["pruned"]))
    worker.drain()

    client.submit(goal("nightly", trigger={"cron": "0 2 * * *", "timezone": "Europe/Berlin"}))
    forge = {"workspace": "https://example.com/you/app.git", "land": "pr"}
    client.submit(goal("issues", trigger={"label": "loopx"}, **forge))
    for trigger in client.triggers():
        client.pause_trigger(trigger["id"])
    seen = replace(triggers.read(store, "issues").trigger, issues={"7": STARTED})
    store.run(triggers.write(Batch(), store, seen))

    wide = {"workspace": str(project), "parallel": 2, "sync": True, "land": "merge"}
    programs = {
        "host": {"command": "touch $LOOPX_TODO_ID"},
        "review": {"host": {"command": APPROVER}},
    }
    todos = [{"id": name, "text": "Work"} for name in ("one", "two")]
    client.submit(goal("wide", accept="true", todos=todos, **wide, **programs))
    for _ in todos:
        snapshot = worker.ledger.read("wide")
        Lease(worker.runtime, snapshot, decide(plans(worker.ledger, [snapshot])[0]), Batch())


def finish(worker, project):
    """See that nothing was lost, and that the goals carry on to their end."""
    client, redis, keys = worker.client, worker.ledger.store.redis, worker.ledger.keys
    assert len(client.goal("wide")["running_turns"]) == 2
    for field in redis.hkeys(keys.goal("wide")):
        if field.startswith(b"lease_until"):
            redis.hset(keys.goal("wide"), field, 1)
    for alarm in redis.zrange(keys.due_v2, 0, -1):
        redis.zadd(keys.due_v2, {alarm: 1})
    client.set_quota("scored", turns=5)
    worker.run_until(lambda: {client.goal(g)["status"] for g in ("wide", "scored")} == {"complete"})

    assert git(project, "ls-tree", "--name-only", "main").split() == ["one", "two"]
    scored = client.goal("scored")
    assert (scored["metric"]["baseline"], scored["spent"]["turns"]) == (7, 2)
    spec = worker.ledger.read("guarded").goal.spec
    assert (spec.sandbox.network, spec.host.meter) == (("example.com",), True)
    issues, nightly = (triggers.read(worker.ledger.store, n).trigger for n in ("issues", "nightly"))
    assert (issues.issues, nightly.paused) == ({"7": STARTED}, True)
