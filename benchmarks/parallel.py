"""One goal's todos side by side, against the same goal one at a time."""

import time

from benchmarks.figures import Figure, Target
from benchmarks.rig import LONG_ENOUGH, Rig, goal
from tests.system.faults.stage import git, new_repository

TODOS, WIDTH = 16, 8


def speed_up(size):
    seconds = size.host_seconds
    with Rig() as rig:
        rig.start(slots=WIDTH + 1)  # The merge queue takes a slot too.
        for check, least in ((0, 5), (seconds * 0.4, 4)):
            host = f"sleep {seconds}; touch $LOOPX_TODO_ID"
            serial, wide = (_run(rig, host, f"sleep {check}", width)[0] for width in (1, WIDTH))
            with_check = f"a check of {check:g} s"
            yield Figure(
                f"{TODOS} todos of {seconds:g} s, {with_check}: one at a time", "s", [serial]
            )
            yield Figure(f"The same, {WIDTH} at a time", "s", [wide])
            yield Target(f"Times as fast, with {with_check}", serial / wide, at_least=least)
        # Every fourth todo adds a line at the end of one file, and mends any conflict there.
        add = "grep -qx $LOOPX_TODO_ID shared || echo $LOOPX_TODO_ID >>shared"
        edit = f"sed -i '/^[<=>|]/d' shared; {add}"
        host = f"sleep {seconds}; touch $LOOPX_TODO_ID; case $LOOPX_TODO_ID in *-0) {edit};; esac"
        took, turns = _run(rig, host, "true", WIDTH)
    yield Figure("With a quarter of the todos in one file", "s", [took])
    yield Figure("Turns lost to conflicts", "", [turns - TODOS])


def _run(rig, host, validate, width):
    """Returns the seconds until the goal is complete, and its turns."""
    name = f"wide-{rig.client.goals()['total']}"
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
