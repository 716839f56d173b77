"""One scripted task, with a crash, a long wait and a false "done", under loops and under LoopX."""

import shlex
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import scripted_host
from benchmarks.figures import Figure
from benchmarks.rig import LONG_ENOUGH, Rig, side_by_side
from tests.support.waiting import wait_for

HOST = shlex.join([sys.executable, scripted_host.__file__])
CHECK = "grep -qs right release"
LOOPS = {
    "Loop until it says done": f'until [ "$({HOST})" = done ]; do sleep 1; done',
    "Loop until the check passes": f"until {CHECK}; do {HOST}; sleep 1; done",
}


def compare(size):
    loops = (partial(_in_a_loop, size, *each) for each in LOOPS.items())
    for figures in side_by_side(*loops, partial(_in_loopx, size)):
        yield from figures


def _in_a_loop(size, name, loop):
    with Rig() as rig:
        folder = _workspace(rig)
        start = partial(rig.fleet.start, ["sh", "-c", loop], cwd=folder)
        return list(_story(name, folder, size, start, lambda driver: driver.wait(LONG_ENOUGH)))


def _in_loopx(size):
    with Rig(LOOPX_LEASE_TTL=size.lease) as rig:
        folder, start = _workspace(rig), rig.fleet.start_worker
        rig.fleet.start_beat()
        rig.client.submit(_goal(folder))
        return list(
            _story("LoopX", folder, size, start, lambda _: rig.client.wait("task", LONG_ENOUGH))
        )


def _story(name, folder, size, start, finish):
    """The driver is killed in the host's first run, and started again at once."""
    began = time.monotonic()
    driver = start()
    wait_for((folder / "runs").exists)
    driver.kill()
    driver = start()
    wait_for((folder / "feature").exists, LONG_ENOUGH)
    time.sleep(size.wait_seconds)
    (folder / "ci-is-green").touch()
    finish(driver)
    seconds = time.monotonic() - began
    events = [line.split() for line in (folder / "runs").read_text().splitlines()]
    runs = sum(event == "start" for event, _ in events)
    yield Figure(f"{name}: host runs", "", [runs])
    yield Figure(f"{name}: tokens", "", [runs * scripted_host.TOKENS_A_RUN])
    yield Figure(f"{name}: time to finish", "s", [seconds])
    yield Figure(f"{name}: runs that overlapped another", "", [_overlaps(events)])
    is_right = (folder / "release").read_text() == "right"
    yield Figure(f"{name}: the result is right (1) or wrong (0)", "", [int(is_right)])


def _overlaps(events):
    """Runs that ended after a later one had started."""
    latest, count = None, 0
    for event, pid in events:
        latest = pid if event == "start" else latest
        count += event == "end" and pid != latest
    return count


def _workspace(rig):
    (folder := Path(rig.folder, "task")).mkdir()
    return folder


def _goal(folder):
    return {
        "id": "task",
        "objective": "Write the feature, and release it once CI is green",
        "workspace": str(folder),
        "host": {"command": HOST},
        "accept": CHECK,
        "todos": [
            {"id": "feature", "text": "Write the feature", "validate": "test -f feature"},
            {"id": "release", "text": "Release it", "after": ["ci"], "validate": CHECK},
        ],
        "monitors": [{"id": "ci", "file": "ci-is-green", "every": "1s", "after": ["feature"]}],
    }
