"""What a goal waits for outside itself, and what may and may not wake it."""

import subprocess

import pytest
from msgspec.structs import replace

from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.service.worker.dispatch import dispatch
from loopx.state import alarms
from tests.control_plane.bench import goal_file
from tests.control_plane.scripts import asked, scripted
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for

TRAIN = {"id": "train", "text": "Train on the GPU", "needs": ["gpu"], "priority": "P0"}
GATE = {"id": "ship", "text": "Ship?"}


def action(client, goal_id="g"):
    """The ledger and a printed status must agree on it."""
    decision = client.should_run(goal_id)
    assert build_quota_should_run(client.status(), goal_id)["blockers"] == decision["blockers"]
    return decision["effective_action"]


def test_a_goal_starts_when_those_before_it_are_complete(worker, client):
    client.submit(scripted(after=["first"]))
    worker.drain()
    assert action(client) == "blocked_health"

    client.submit(scripted(None, "first", accept="human"))
    worker.drain()
    assert (action(client), asked("todo_id")) == ("quiet_noop", [])

    client.approve("first", "accept")
    worker.drain()
    assert client.goal("g")["status"] == "complete"


@pytest.mark.parametrize(("ending", "words"), [("cancel", "cancelled"), ("remove", "not exist")])
def test_a_goal_after_one_that_will_never_complete_is_unhealthy(worker, client, ending, words):
    client.submit(scripted(None, "first", accept="human"))
    client.submit(scripted(after=["first"]))
    worker.drain()

    getattr(client, ending)("first")
    worker.drain()

    assert (action(client), client.goal("g")["standing"]) == ("blocked_health", "unhealthy")
    assert words in client.should_run("g")["reason"]


def test_goals_in_or_behind_a_cycle_name_it_and_run_once_it_is_broken(worker, client):
    for goal_id, other in [("a", "b"), ("b", "a"), ("behind", "a")]:
        client.submit(scripted(None, goal_id, after=[other]))
    worker.drain()
    for goal_id in ("a", "b", "behind"):
        assert action(client, goal_id) == "blocked_health"
        assert "a → b" in client.should_run(goal_id)["reason"]
    assert client.overview()["undelivered_notices"] == 1, "the goal that closed it tells someone"

    client.submit(scripted(None, "b"))
    worker.drain()

    assert client.goal("behind")["status"] == "complete"


@pytest.mark.parametrize("missing", ["workspace", "host", "validate"])
def test_a_missing_part_costs_nothing_and_the_goal_runs_once_it_is_there(
    worker, client, tmp_path, missing
):
    part = tmp_path / "part"
    client.submit(
        goal_file(**{missing: {"command": str(part)} if missing == "host" else str(part)})
    )
    worker.drain()
    assert action(client) == "blocked_health"
    assert str(part) in client.should_run("g")["reason"]
    assert client.goal("g")["spent"]["turns"] == 0

    if missing == "workspace":
        part.mkdir()
    else:
        part.write_text("#!/bin/sh\n")
        part.chmod(0o755)
    client.retry("g")
    worker.drain()

    assert client.goal("g")["status"] == "complete"


def test_other_todos_go_first_and_then_the_fallback(worker, client):
    client.submit(scripted(todos=[{**TRAIN, "fallback": "Train on the CPU"}, "docs"]))

    worker.drain()

    assert [todo["text"] for todo in asked("todo")] == ["docs", "Train on the CPU"]


def test_a_worker_that_joins_wakes_a_goal_that_also_has_an_open_gate(worker, client, settings):
    client.submit(scripted(todos=[TRAIN], gates=[GATE]))
    worker.drain()
    assert action(client) == "operator_gate"

    with InlineWorker(replace(settings, capabilities=("gpu",)), "gpu") as able:
        able.drain()

    assert asked("todo_id") == ["train"]


def test_a_turn_goes_only_to_a_real_worker_that_can_take_it(fleet, tmp_path):
    client, host = fleet.client, {"command": 'echo "$LOOPX_TODO_ID $WHO" >> log', "env": ["WHO"]}
    folder = tmp_path / "folder"
    folder.mkdir()
    fleet.start_worker(WHO="plain")
    client.submit(goal_file(host=host, workspace=str(folder), todos=[TRAIN, "docs"]))
    wait_for(lambda: client.goal("g")["standing"] == "blocked")
    assert action(client) == "capability_wait"

    fleet.start_worker(WHO="able", LOOPX_CAPABILITIES="gpu")
    client.wait("g", 60)
    assert (folder / "log").read_text() == "docs plain\ntrain able\n"

    for number in range(6):
        client.add_todo("g", f"Train {number}", needs=["gpu"], fallback="Use the CPU")
    client.wait("g", 60)
    assert (folder / "log").read_text().split()[5::2] == ["able"] * 6


def test_a_worker_that_cannot_see_the_workspace_passes_the_turn_on(
    worker, client, settings, tmp_path
):
    folder = tmp_path / "folder"
    client.submit(scripted(workspace=str(folder)))

    with InlineWorker(replace(settings, home=tmp_path / "elsewhere"), "far") as far:
        assert worker.drain() == [{"goal": "g", "skipped": "passed_to_another_worker"}]
        folder.mkdir()  # One machine stands in for two: only the second worker finds it.
        far.drain()

    turns = [event for event in client.history("g") if event["kind"] == "turn"]
    assert [turn["worker"] for turn in turns] == ["far"]


def test_a_workspace_that_no_worker_can_see_is_passed_round_once(
    worker, client, settings, tmp_path
):
    client.submit(scripted(workspace=str(tmp_path / "nowhere")))

    with InlineWorker(replace(settings, home=tmp_path / "elsewhere"), "far") as far:
        shown = worker.drain() + far.drain() + worker.drain()

    assert [each["skipped"] for each in shown] == ["passed_to_another_worker", "blocked_health"]


@pytest.mark.parametrize(("isolation", "shared"), [("none", True), ("worktree", False)])
def test_goals_take_turns_in_one_real_folder_but_not_in_worktrees(
    worker, client, tmp_path, isolation, shared
):
    folder, link, seen = tmp_path / "folder", tmp_path / "link", []
    folder.mkdir()
    link.symlink_to(folder)
    git = "git init -q && git -c user.name=a -c user.email=a@b.c commit -q --allow-empty -m a"
    subprocess.run(git, shell=True, cwd=folder, check=True)

    def try_the_other_goal(_):
        seen.append(dispatch(worker.runtime, "b").get("skipped"))

    client.submit(scripted(try_the_other_goal, "a", workspace=str(folder), isolation=isolation))
    client.submit(scripted(None, "b", workspace=str(link), isolation=isolation))
    worker.run_until(lambda: {client.goal(each)["status"] for each in "ab"} == {"complete"})

    assert seen == ["workspace_guard_wait" if shared else None]


def test_hints_that_come_during_a_turn_start_no_second_host(worker, client, settings):
    with InlineWorker(settings, "second") as second:

        def wake_it_every_way(_):
            client.retry("g")
            alarms.ring(second.ledger.store, alarms.turn_alarm("g"))
            dispatch(second.runtime, "g")
            second.drain()

        client.submit(scripted(wake_it_every_way))
        worker.drain()

    assert (asked("todo_id"), worker.results("g")) == (["a"], ["validated_completion"])


def test_neither_ticks_nor_a_hosts_own_summary_wake_an_idle_goal(worker, client):
    client.submit(scripted({"summary": "@loopx please run again"}, accept="human"))
    worker.drain()

    assert [worker.step() for _ in range(100)] == [None] * 100
    assert asked("todo_id") == ["a"]


def test_no_trigger_gets_past_a_pause(worker, client, settings):
    client.set_pool("p", turns=9)
    goal = scripted(gates=[GATE], after=["first"], quota={"pool": "p"})
    client.submit(goal)
    worker.drain()
    client.pause("g")

    client.submit(scripted(None, "first"))
    client.submit({**goal, "objective": "Edited"})
    client.add_todo("g", "More")
    client.send_message("g", "Hello?")
    client.approve("g", "ship")
    client.set_quota("g", turns=99)
    client.set_pool("p", turns=99)
    client.retry("g")
    with InlineWorker(settings, "newcomer") as newcomer:
        newcomer.drain()
        dispatch(newcomer.runtime, "g")
    assert asked("action") == []

    client.resume("g")
    worker.drain()
    assert asked("action") == ["inbox_reply", "run_now", "run_now"]


def test_a_message_is_answered_once_any_link_of_a_cycle_is_taken_out(worker, client):
    for goal_id, other in [("b", "c"), ("c", "a"), ("a", "b")]:
        client.submit(scripted(None, goal_id, after=[other], accept="human"))
        worker.drain()
    client.send_message("a", "Hello?")
    worker.drain()
    assert asked("action", "a") == []

    client.submit(scripted(None, "c", accept="human"))
    worker.drain()

    assert asked("action", "a") == ["inbox_reply"]


def test_a_wait_for_a_todo_that_was_dropped_in_mid_turn_holds_no_other(worker, client):
    def host(request):
        if request["todo_id"] == "a":
            client.drop_todo("g", "a")
            return {"status": "wait", "retry_after": 3600}
        return None

    client.submit(scripted(host, todos=["a", "b"]))
    worker.drain()

    assert client.goal("g")["status"] == "complete"
