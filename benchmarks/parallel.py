"""One goal's todos side by side, against the same goal one at a time."""

import itertools
import time
from functools import partial

from benchmarks.figures import Figure, Target
from benchmarks.rig import LONG_ENOUGH, Rig, goal, side_by_side
from tests.system.faults.stage import git, new_repository

TODOS, WIDTH = 16, 8
# Every fourth todo adds a line at the end of one file, and mends any conflict there.
EDIT_SHARED = """case $LOOPX_TODO_ID in *-0)
    sed -i '/^[<=>|]/d' shared
    grep -qx $LOOPX_TODO_ID shared || echo $LOOPX_TODO_ID >>shared
esac"""

_numbers = itertools.count()


def speed_up(size):
    seconds = size.host_seconds
    host = f"sleep {seconds}; touch $LOOPX_TODO_ID"
    least_gain = {0: 5, seconds * 0.4: 4}  # By the seconds that the check takes.
    with Rig() as rig:
        rig.start(slots=WIDTH + 1)  # The merge queue takes a slot too.
        serial = side_by_side(*(partial(_run, rig, host, check, 1) for check in least_gain))
        for (check, least), (slow, _) in zip(least_gain.items(), serial, strict=True):
            fast, _ = _run(rig, host, check, WIDTH)
            name = f"{TODOS} todos of {seconds:g} s, a check of {check:g} s"
            yield Figure(f"{name}: one at a time", "s", [slow])
            yield Figure(f"{name}: {WIDTH} at a time", "s", [fast])
            yield Target("Times as fast", slow / fast, at_least=least)
        took, turns = _run(rig, f"{host}; {EDIT_SHARED}", 0, WIDTH)
    yield Figure("With a quarter of the todos in one file", "s", [took])
    yield Figure("Turns lost to conflicts", "", [turns - TODOS])


def _run(rig, host, check_seconds, width):
    """Returns the seconds until the goal is complete, and its turns."""
    name, validate = f"goal-{next(_numbers)}", f"sleep {check_seconds}"
    project = new_repository(rig.folder / name)
    (project / "shared").write_text("The first line\n")
    git(project, "add", "shared")
    git(project, "commit", "-m", "Share a file")
    fields = {"host": {"command": host}, "validate": validate, "accept": "true", "parallel": width}
    todos = [{"id": f"t{n // 4}-{n % 4}", "text": f"Step {n}"} for n in range(TODOS)]
    began = time.monotonic()
    rig.client.submit(goal(name, 0, workspace=str(project), **fields) | {"todos": todos})
    turns = rig.client.wait(name, LONG_ENOUGH)["spent"]["turns"]
    took = time.monotonic() - began
    assert len(git(project, "ls-tree", "--name-only", f"loopx/{name}").split()) == TODOS + 1
    return took, turns
