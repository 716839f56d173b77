"""Workers that are killed, frozen or told to stop."""

import os
import time

from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE
from tests.system.faults.stage import git, new_repository

PHASES = ("setup", "host", "validate", "publish", "accept")


def submit_parked_in(rig, phase, workspace):
    checks = {name: rig.stage.actor(name) for name in ("setup", "validate", "accept")}
    rig.submit(phase, "park", role=phase, workspace=workspace, **checks)


def commits(repository, goal_id):
    return int(git(repository, "rev-list", "--count", f"main..loopx/{goal_id}"))


def test_a_worker_killed_in_any_phase_leaves_no_process_and_one_charge_per_host(rig):
    repository = new_repository(rig.folder / "project")
    victim = rig.start_worker(slots=5, PATH=rig.path_with_slow_git())
    for phase in PHASES:
        submit_parked_in(rig, phase, str(repository))
    rig.stage.wait_until_parked(*PHASES)
    rig.start_worker(slots=5)
    doomed = rig.stage.entries()
    assert list(rig.temp.glob("loopx-turn-*"))
    # As git leaves it, if it is killed in the instant when it writes the ref.
    (lock := repository / ".git/refs/heads/loopx/publish.lock").touch()
    os.utime(lock, (0, 0))

    victim.kill()
    rig.wait_until_dead(doomed)
    rig.complete(*PHASES)

    # A verdict that reached the ledger is finished with no new host.
    hosts = {"setup": 1, "host": 2, "validate": 2, "publish": 1, "accept": 1}
    for phase, starts in hosts.items():
        rig.assert_charged_once_per_start(phase, starts)
        assert commits(repository, phase) == 1
    assert rig.client.goal("host")["spent"]["tokens"] == 200
    assert not list(rig.temp.glob("loopx-turn-*"))


def test_a_worker_killed_just_after_a_spawn_leaves_no_survivor_beside_the_retry(rig):
    victim = rig.start_worker(slots=4)
    goal_ids = [rig.submit(f"g{n}", "fork", seconds=1) for n in range(4)]
    wait_for(rig.stage.starts, PATIENCE)
    victim.kill()
    rig.start_worker(slots=4)
    rig.complete(*goal_ids)

    rig.wait_until_dead(rig.stage.entries())
    assert not rig.stage.entries("overlap")
    for goal_id in goal_ids:
        # A turn that was marked as started, and killed before its spawn, is charged too.
        charges = rig.client.goal(goal_id)["spent"]["turns"]
        assert 1 <= len(rig.stage.starts(goal_id)) <= charges <= 2


def test_a_frozen_workers_host_dies_first_and_its_settle_and_push_are_refused(rig):
    remote = new_repository(rig.folder / "remote")
    frozen = rig.start_worker(PATH=rig.path_with_slow_git(), home=rig.folder / "other-machine")
    for phase in ("host", "publish"):
        submit_parked_in(rig, phase, f"file://{remote}")
    rig.stage.wait_until_parked("host", "publish")
    successor = rig.start_worker()

    frozen.freeze()
    rig.complete("host", "publish")
    for phase in ("host", "publish"):
        rig.client.add_todo(phase, "More", id="more")
    wait_for(lambda: all(commits(remote, phase) == 2 for phase in ("host", "publish")), PATIENCE)
    rig.complete("host", "publish")

    def everything():
        histories = [rig.client.history(phase) for phase in ("host", "publish")]
        return histories, git(remote, "for-each-ref"), rig.stage.entries()

    before = everything()
    rig.stage.release("host")
    rig.stage.release("publish")
    frozen.thaw()
    wait_for(lambda: frozen.log.count("its result is refused") == 2, PATIENCE)

    assert everything() == before
    rig.assert_charged_once_per_start("host", 3)
    rig.assert_charged_once_per_start("publish", 2)
    successor.kill()
    rig.complete(rig.submit("afterwards"))


def test_a_terminated_worker_takes_nothing_new_and_hands_its_goals_back_after_the_grace(rig):
    # With this lease, a goal that was left to expire would time the test out.
    leaving = rig.start_worker(slots=3, LOOPX_SHUTDOWN_GRACE="3s", LOOPX_LEASE_TTL="10m")
    rig.submit("quick", "park", todos=2)
    rig.submit("slow", "park")
    rig.stage.wait_until_parked("quick", "slow")

    leaving.terminate()
    leaving.wait_for_log("Warm shutdown")
    rig.submit("late")
    rig.stage.release("quick")
    assert leaving.wait() == 0

    assert rig.results("quick") == ["validated_completion"]
    assert [r["summary"] for r in rig.receipts("slow")] == ["stopped: the worker shut down"]
    assert len(rig.stage.starts()) == 2
    assert all(rig.client.should_run(each)["should_run"] for each in ("quick", "slow", "late"))
    rig.start_worker()
    rig.complete("quick", "slow", "late")
    for goal_id, starts in {"quick": 2, "slow": 2, "late": 1}.items():
        rig.assert_charged_once_per_start(goal_id, starts)


def test_cancelled_timed_out_and_killed_turns_leave_no_lock_on_todo_folder_or_pool(rig):
    (folder := rig.folder / "one-folder").mkdir()
    rig.client.set_pool("team", turns=6)
    shared = {"workspace": str(folder), "quota": {"pool": "team"}}
    worker = rig.start_worker()

    rig.submit("cancelled", "park", **shared)
    rig.stage.wait_until_parked("cancelled")
    rig.client.cancel("cancelled")
    rig.complete(rig.submit("timed-out", "hang", timeout="2s", **shared))
    rig.submit("killed", "park", **shared)
    rig.stage.wait_until_parked("killed")
    worker.kill()
    rig.start_worker()
    rig.complete("killed")
    rig.complete(rig.submit("last", **shared))

    for goal_id, starts in {"cancelled": 1, "timed-out": 2, "killed": 2, "last": 1}.items():
        rig.assert_charged_once_per_start(goal_id, starts)
    (pool,) = rig.client.pools()
    assert (pool["spent"]["turns"], pool["reserved"]["turns"]) == (6, 0)


def test_a_turn_that_outlasts_its_lease_and_the_visibility_timeout_has_one_host(rig):
    rig.start_workers(2)
    rig.submit("long", "park")
    rig.stage.wait_until_parked("long")
    time.sleep(21)  # The broker restores a message after 15 s, and looks for one every 5 s.
    rig.stage.release("long")
    rig.complete("long")
    rig.assert_charged_once_per_start("long", 1)
