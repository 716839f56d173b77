"""The goals and triggers of a run, and the misbehaviour of their hosts."""

import itertools
import re
import shlex
import sys

from tests.support.model_server import PRICES
from tests.system.chaos.forge import TEMPLATE
from tests.system.chaos.projects import PROGRAMS, Checkout

SCHEDULE, PERIOD = "nightly", 15
KINDS = (
    *("plain", "folder", "pooled", "tight", "monitored", "gated", "git", "follower", "pooled"),
    *("git parallel", "plain", "metered", "folder", "git sync land", "pooled", "tight"),
    *("git parallel tight", "monitored", "git review sandbox", "gated", "plain", "folder"),
    *("metered sandbox pooled", "git parallel review sync", "pooled", "tight", "plain"),
    *("git land", "folder", "git parallel metered sandbox", "plain", "git parallel pooled"),
)
"""A kind is a list of traits, each a method of Workload."""
LISTED = re.compile(r"t\d+")
"""The id of a todo that a goal starts with."""
MISBEHAVIOURS = ("lie", "crash", "hang", "fork", "flood 16")
SHARED_FOLDERS = 4
GOALS_IN_A_PROJECT = 8
HOST_TIMEOUT = 20
TURN_DOLLARS = 0.046


class Workload:
    def __init__(self, rig, forge, rng, size, most_todos, kinds):
        self._rig, self._stage, self._rng = rig, rig.stage, rng
        self.goals, self.projects, self.project_of = [], [], {}
        for number, kind in zip(range(size), itertools.cycle(kinds)):
            # A turn in git is several times the work of one in a folder.
            todos = rng.randint(2, max(most_todos // 2, 4) if "git" in kind else most_todos)
            self.goals.append(self._goal(f"{kind.replace(' ', '-')}-{number}", kind, todos))
        # Too small for all of their goals, so that those contend for the last of them.
        self.pools = {
            "team": {"turns": self._todos_in("team") * 3 // 4 + 1},
            "spenders": {
                "usd": round((self._todos_in("spenders") * 3 // 4 + 2) * TURN_DOLLARS, 2),
                "turn_usd": 0.06,
            },
        }
        self.templates = {
            SCHEDULE: self._goal(SCHEDULE, "git", 2) | {"trigger": {"every": f"{PERIOD}s"}},
            TEMPLATE: self._goal(TEMPLATE, "git", 2)
            | {"workspace": forge.url, "land": "pr", "trigger": {"label": "loopx"}},
        }
        self.project_of[TEMPLATE] = forge.project

    def _todos_in(self, pool):
        return sum(len(goal["todos"]) for goal in self.goals if goal["quota"].get("pool") == pool)

    def _goal(self, goal_id, kind, todos):
        rng, stage = self._rng, self._stage
        fields = {"quota": {"turns": 10 * todos + 20}, "accept": stage.actor("accept")}
        if "parallel" in kind:
            fields["parallel"] = 4
        seconds = rng.choice((0, 0.1, 0.3, 0.6, 1.5))
        goal = stage.goal(goal_id, todos, seconds, HOST_TIMEOUT, **fields)
        if rng.random() < 0.25:
            cue = rng.choice(MISBEHAVIOURS)
            stage.cue(goal_id, cue, todo=f"t{rng.randrange(todos)}")
            if cue == "hang":
                goal["host"]["timeout"] = 8
        for trait in kind.split():
            if trait not in ("plain", "parallel"):
                getattr(self, f"_{trait}")(goal)
        return goal

    def _folder(self, goal):
        folder = self._rig.folder / f"shared-{self._rng.randrange(SHARED_FOLDERS)}"
        folder.mkdir(exist_ok=True)
        goal |= {"workspace": str(folder), "setup": self._stage.actor("setup")}

    def _pooled(self, goal):
        goal["quota"]["pool"] = "spenders" if goal["host"].get("meter") else "team"

    def _tight(self, goal):
        goal["quota"]["turns"] = self._rng.randint(1, len(goal["todos"]) - 1)

    def _follower(self, goal):
        goal["after"] = [self.goals[-1]["id"]]

    def _monitored(self, goal):
        probe = ["grep", "-q", f"^work host {goal['id']} t0 ", str(self._stage.folder / "journal")]
        goal["monitors"] = [{"id": "watch", "command": probe, "every": "1s"}]
        goal["todos"][-1]["after"] = ["watch"]

    def _gated(self, goal):
        goal["gates"] = [{"id": "review", "text": "Go on?", "after": ["t0"]}]
        goal["todos"][-1]["after"] = ["review"]

    def _git(self, goal):
        """In every other project, the user has the base checked out."""
        if len(self.project_of) % GOALS_IN_A_PROJECT == 0:
            number = len(self.projects)
            self.projects.append(Checkout(self._rig.folder / f"project-{number}", number % 2))
        project = self.project_of[goal["id"]] = self.projects[-1]
        goal["host"]["command"] += _shell("coder.sh")
        goal["accept"] += _shell("accept.sh", len(goal["todos"]))
        goal |= {
            "workspace": str(project.folder),
            "base": "main",
            "validate": self._stage.actor("validate") + _shell("check.sh"),
            "protect_existing": ["*.t[0-9]*.done"],
        }

    def _sync(self, goal):
        goal["sync"] = True

    def _land(self, goal):
        goal["land"] = "merge"

    def _review(self, goal):
        command = self._stage.actor("review") + _shell("reviewer.sh", self._stage.folder)
        host = {"command": command, "env": goal["host"]["env"]}
        goal["review"] = {"host": host, "rounds": 20}  # Then a person could overrule it.

    def _sandbox(self, goal):
        goal["sandbox"] = {"write": [str(self._stage.folder)], "read": [str(PROGRAMS.parents[1])]}

    def _metered(self, goal):
        spend = shlex.join([sys.executable, "-I", "-S", str(PROGRAMS / "spender.py")])
        actor, rest = goal["host"]["command"][:7], goal["host"]["command"][7:]
        command = [*actor, "sh", "-c", f"{spend} && {shlex.join(rest) or ':'}"]
        goal["host"] |= {"command": command, "meter": True, "prices": PRICES}
        dollars = len(goal["todos"]) * TURN_DOLLARS * self._rng.uniform(0.5, 2.5)
        goal["quota"]["usd"] = round(dollars, 2)


def _shell(program, *arguments):
    return ["sh", str(PROGRAMS / program), *map(str, arguments)]
