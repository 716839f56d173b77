"""Pruning: what goes, what stays, and on which sites."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from loopx import Client
from loopx.service import pruning
from loopx.state.ledger import Ledger
from loopx.state.store import Store
from tests.service.test_branches import by_todo, repository, worker
from tests.support.waiting import wait_for
from tests.system.journeys.repository import FIX
from tests.web.goals import a_goal, gated

__all__ = ["repository", "worker"]


def folders(settings):
    found = (settings.home / "workspaces" / settings.namespace).glob("*")
    return sorted(folder.name.rpartition("-")[0] for folder in found)


def listed(client):
    return sorted(row["id"] for row in client.goals(brief=True)["goals"])


def test_only_goals_that_ended_long_enough_ago_go_and_they_still_satisfy_after(worker, settings):
    client = worker.client
    for goal in (a_goal("done"), gated("asking"), a_goal("given-up", monitors=[{"id": "ci"}])):
        client.submit(goal)
    client.monitor_poll("given-up", todo_id="ci", execute=True)
    client.cancel("given-up")
    worker.drain()
    runs = settings.runtime_root / "goals" / "given-up"
    assert client.prune()["pruned"] == []

    foreseen = client.prune(0, dry_run=True)
    assert (len(listed(client)), runs.exists(), folders(settings)) == (3, True, ["asking", "done"])
    assert client.prune(0) == {**foreseen, "dry_run": False}

    assert foreseen["pruned"] == ["done", "given-up"]
    assert (listed(client), runs.exists(), folders(settings)) == (["asking"], False, ["asking"])
    assert worker.ledger.store.redis.keys(f"{worker.ledger.keys.prefix}*:done") == []
    client.submit(a_goal("next", after=["done"]))
    client.submit(a_goal("never", after=["given-up"]))
    worker.drain()
    assert [client.goal(each)["status"] for each in ("next", "never")] == ["complete", "active"]
    assert "cancelled" in client.should_run("never")["reason"]


@pytest.mark.parametrize("by_url", [False, True])
def test_a_branch_stays_and_so_does_work_on_none_until_forced(worker, repository, settings, by_url):
    client, scripts = worker.client, {"fix": FIX, "refused": "echo wrong > bad.txt"}
    goal = by_todo(repository, scripts, validate="test ! -e bad.txt", quota={"turns": 2})
    client.submit({**goal, "workspace": repository.path.as_uri()} if by_url else goal)
    client.submit(a_goal("loose", "echo precious > out.txt"))
    worker.drain()
    client.cancel("g")
    out = Path(client.goal("loose")["own_folder"], "work/out.txt")
    tip = repository.git("rev-parse", "loopx/g")
    repository.git("update-ref", "refs/loopx/g/aside/spare", tip)

    found = client.prune(0)

    kept = {each["goal_id"]: each for each in found["kept"]}
    assert (sorted(found["pruned"]), listed(client)) == (["g", "loose"], [])
    assert out.read_text() == "precious\n"
    assert str(out.parent) in kept["loose"]["reason"]
    assert repository.git("show", f"{kept['g']['what']}:bad.txt") == "wrong"
    assert "refs/loopx/g/aside/spare" in found["removed"]
    assert folders(settings) == ["loose"]

    assert client.prune(0, force=True)["kept"] == []
    assert folders(settings) == []
    assert repository.git("for-each-ref", "refs/loopx") == ""
    assert repository.git("rev-parse", "loopx/g") == tip
    assert repository.git("status", "--porcelain") == ""


def test_a_worker_applies_retention_in_bounded_batches(worker, settings, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    for number in range(3):
        worker.client.submit(a_goal(f"g{number}"))
    worker.drain()
    store = Store(replace(settings, retention=1))
    ended = store.now()
    wait_for(lambda: store.now() > ended + 2)
    assert pruning.Pruner(worker.ledger).step().pruned == []

    pruner = pruning.Pruner(Ledger(store))
    assert [len(pruner.step().pruned) for _ in range(3)] == [2, 1, 0]
    assert folders(settings) == []


def test_a_site_clears_what_was_pruned_elsewhere_and_spares_a_goal_added_again(
    worker, settings, tmp_path
):
    pruner = pruning.Pruner(worker.ledger)
    for goal_id in ("gone", "again"):
        worker.client.submit(a_goal(goal_id))
    worker.drain()
    pruner.step()
    with Client(settings.redis_url, namespace=settings.namespace, home=tmp_path / "far") as far:
        assert len(far.prune(0)["pruned"]) == 2
    worker.client.submit(gated("again"))
    worker.drain()

    wait_for(lambda: pruner.step() and folders(settings) == ["again"])

    assert Path(worker.client.goal("again")["own_folder"]).is_dir()


def test_a_real_worker_prunes_by_itself(fleet):
    fleet.start_worker(LOOPX_RETENTION="1s")
    fleet.client.submit(a_goal())
    wait_for(lambda: listed(fleet.client) == folders(fleet.settings) == [], 90)
    assert fleet.client.overview()["totals"]["turns"] == {"validated_completion": 1}
