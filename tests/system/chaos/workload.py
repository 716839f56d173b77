"""The goals of a run, and the misbehaviour of their hosts."""

import itertools

from tests.system.faults.stage import new_repository

POOL = "team"
KINDS = (
    *("plain", "folder", "pooled", "tight", "monitored", "gated", "git", "follower", "pooled"),
    *("plain", "folder", "pooled", "tight", "monitored", "gated", "plain", "plain", "folder"),
    *("pooled", "tight"),
)
MISBEHAVIOURS = ("lie", "crash", "hang", "fork", "flood 16")
SHARED_FOLDERS = 4
HOST_TIMEOUT = 20


class Workload:
    def __init__(self, rig, rng, size, most_todos):
        self._rig, self._rng, self._most_todos = rig, rng, most_todos
        self.repository = new_repository(rig.folder / "project")
        self.goals = []
        for number, kind in zip(range(size), itertools.cycle(KINDS)):
            self.goals.append(self._goal(f"{kind}-{number}", kind))
        # Too small for all of its goals, so that they contend for its last turns.
        self.pool_turns = sum(len(goal["todos"]) for goal in self.pooled) * 3 // 4 + 1

    @property
    def pooled(self):
        return [goal for goal in self.goals if goal["quota"].get("pool")]

    def _goal(self, goal_id, kind):
        rng, stage = self._rng, self._rig.stage
        todos, seconds = rng.randint(2, self._most_todos), rng.choice((0, 0.1, 0.3, 0.6, 1.5))
        goal = stage.goal(goal_id, todos, seconds, HOST_TIMEOUT, quota={"turns": 10 * todos + 20})
        goal["accept"] = stage.actor("accept")
        if rng.random() < 0.25:
            cue = rng.choice(MISBEHAVIOURS)
            stage.cue(goal_id, cue, todo=f"t{rng.randrange(todos)}")
            if cue == "hang":
                goal["host"]["timeout"] = 5
        if kind == "folder":
            folder = self._rig.folder / f"shared-{rng.randrange(SHARED_FOLDERS)}"
            folder.mkdir(exist_ok=True)
            goal |= {"workspace": str(folder), "setup": stage.actor("setup")}
        elif kind == "git":
            goal |= {"workspace": str(self.repository), "validate": stage.actor("validate")}
        elif kind == "pooled":
            goal["quota"]["pool"] = POOL
        elif kind == "tight":
            goal["quota"]["turns"] = rng.randint(1, todos)
        elif kind == "follower":
            goal["after"] = [self.goals[-1]["id"]]
        elif kind == "monitored":
            probe = ["grep", "-q", f"^work host {goal_id} t0 ", str(stage.folder / "journal")]
            goal["monitors"] = [{"id": "watch", "command": probe, "every": "1s"}]
            goal["todos"][-1]["after"] = ["watch"]
        elif kind == "gated":
            goal["gates"] = [{"id": "review", "text": "Go on?", "after": ["t0"]}]
            goal["todos"][-1]["after"] = ["review"]
        return goal
