"""Two `loopx run` on one home, with the embedded server."""

import json
import os
from contextlib import suppress

import psutil

from tests.hosts.support import is_alive
from tests.support.fleet import PROGRAMS
from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE, Rig


def working_in(folder):
    """The embedded server and its keeper leave their starter's tree, but not their folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == os.path.realpath(folder):
                found.append(process)
    return found


def test_two_runs_at_once_share_one_server_and_killing_one_harms_nothing(tmp_path):
    with Rig(tmp_path, None) as rig:
        for goal_id in ("one", "two"):
            (tmp_path / f"{goal_id}.json").write_text(json.dumps(rig.stage.goal(goal_id, todos=2)))
            rig.stage.cue(goal_id, "park")
        command = [PROGRAMS / "loopx", "run", "one.json", "two.json", "--concurrency", "2"]
        killed, survivor = rig.start(command), rig.start(command)
        rig.stage.wait_until_parked("one", "two")  # On either run's worker.
        embedded = working_in(rig.settings.home / "redis")
        assert len([each for each in embedded if each.name().endswith("-server")]) == 1
        trees = [psutil.Process(run.pid).children(recursive=True) for run in (killed, survivor)]
        parked = {entry.pid for entry in rig.stage.entries("parked")}
        if not parked & {each.pid for each in trees[0]}:  # The one that dies must have work.
            killed, survivor, trees = survivor, killed, trees[::-1]
        cut_short = len(parked & {each.pid for each in trees[0]})

        killed.kill()
        wait_for(lambda: not any(is_alive(each.pid) for each in trees[0]), PATIENCE)
        rig.stage.release("one")
        rig.stage.release("two")
        assert survivor.wait(PATIENCE) == 0

        wait_for(lambda: not any(is_alive(each.pid) for each in embedded + trees[1]), PATIENCE)
        assert not rig.stage.entries("overlap")
        assert len(rig.stage.starts()) == 4 + cut_short
        for goal in json.loads(rig.loopx("status", "--format", "json").stdout)["goals"]:
            assert goal["status"] == "complete"
            assert goal["spent"]["turns"] == len(rig.stage.starts(goal["id"]))
        wait_for(lambda: not working_in(rig.settings.home / "redis"), PATIENCE)
