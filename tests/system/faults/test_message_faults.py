"""Messages are only hints, and beat is only a clock."""

import time

from tests.support.waiting import wait_for
from tests.system.faults import messages
from tests.system.faults.rig import PATIENCE


def test_dropped_doubled_and_malformed_messages_change_no_outcome(rig):
    goal_ids = [rig.submit(f"g{n}", todos=3, seconds=0.05) for n in range(6)]
    assert messages.drop_hints(rig.server, rig.settings)
    messages.send_malformed(rig.server, rig.settings)
    workers = rig.start_workers(2, LOOPX_LEASE_TTL="30s")
    wait_for(rig.stage.starts, PATIENCE)
    for _ in range(5):
        messages.double_hints(rig.server, rig.settings, goal_ids)
        messages.send_malformed(rig.server, rig.settings)
        time.sleep(0.1)
        messages.drop_hints(rig.server, rig.settings)
    rig.complete(*goal_ids)

    for goal_id in goal_ids:
        rig.assert_charged_once_per_start(goal_id, 3)
    assert all(worker.alive for worker in workers)


def test_a_tick_a_hint_and_a_manual_wake_together_start_one_host(rig):
    rig.start_workers(2, slots=4, LOOPX_LEASE_TTL="30s")
    rig.start_beat()
    rig.submit("g", "park", quota={"compute": 0})

    messages.double_hints(rig.server, rig.settings, ["g"] * 5)
    rig.client.set_quota("g", compute=1)
    for _ in range(5):
        messages.double_hints(rig.server, rig.settings, ["g"] * 4)
        rig.client.retry("g")
    rig.stage.wait_until_parked("g")
    wait_for(lambda: not rig.server.client.llen(rig.settings.queue("turns")), PATIENCE)
    rig.stage.release("g")
    rig.complete("g")

    rig.assert_charged_once_per_start("g", 1)


def test_two_beats_double_nothing_and_no_beat_stops_nothing(rig):
    def submit_waiting(goal_id):
        """Its todo runs after the second poll, which only a tick can bring."""
        polls = rig.folder / f"{goal_id}.polls"
        probe = f"echo >> {polls}; test $(wc -l < {polls}) -ge 2"
        goal = rig.stage.goal(goal_id, monitors=[{"id": "m", "command": probe, "every": "3s"}])
        goal["todos"][0]["after"] = ["m"]
        rig.client.submit(goal)
        return polls

    rig.start_worker()
    beats = [rig.start_beat(), rig.start_beat()]
    doubled = submit_waiting("doubled")
    rig.complete("doubled")
    for beat in beats:
        beat.kill()
    dead = submit_waiting("dead")
    rig.complete("dead")

    assert [polls.read_text() for polls in (doubled, dead)] == ["\n\n", "\n\n"]
    rig.assert_charged_once_per_start("doubled", 1)
    rig.assert_charged_once_per_start("dead", 1)
