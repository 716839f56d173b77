"""The test's side of `actor.py`: goals that run it, cues for it, and the record that it keeps."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import wait_for

ACTOR = Path(__file__).with_name("actor.py")
HOST_TOKENS = 100
"""What every host reports."""


class Entry(NamedTuple):
    event: str
    role: str
    goal: str
    todo: str
    turn: str
    pid: int
    at: float


class Stage:
    def __init__(self, folder):
        self.folder = Path(folder)
        for name in ("cues", "parked", "locks", "frozen", "parallel"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "journal").touch()

    def actor(self, role, seconds=0):
        return [sys.executable, "-I", "-S", str(ACTOR), str(self.folder), role, str(seconds)]

    def goal(self, goal_id, todos=1, seconds=0, timeout="5m", **fields):
        """Its todos are t0, t1 and so on, and each is proved by the file that the host writes."""
        host = {"command": self.actor("host", seconds), "timeout": timeout, "env": ["STAGE_WORKER"]}
        if fields.get("parallel", 1) > 1:
            (self.folder / "parallel" / goal_id).touch()
        return {
            "id": goal_id,
            "objective": "Do each step",
            "host": {"kind": "command", **host},
            "accept": "true",
            "todos": [
                {
                    "id": f"t{n}",
                    "text": f"Step {n}",
                    "validate": f"test -s $LOOPX_GOAL_ID.t{n}.done",
                }
                for n in range(todos)
            ],
            **fields,
        }

    def cue(self, goal_id, cue, role="host", todo=None):
        (self.folder / "cues" / ".".join(filter(None, (goal_id, role, todo)))).write_text(cue)

    def wait_until_parked(self, *goal_ids):
        def parked():
            return {entry.goal for entry in self.entries("parked")} >= set(goal_ids)

        wait_for(parked, 90, f"{goal_ids} to park")

    def release(self, goal_id):
        (self.folder / "parked" / goal_id).unlink()

    def entries(self, event=None, goal=None, role=None):
        lines = (line.split() for line in (self.folder / "journal").read_text().split("\n")[:-1])
        return [
            entry
            for entry in (Entry(*words, int(pid), float(at)) for *words, pid, at in lines)
            if event in (None, entry.event)
            and goal in (None, entry.goal)
            and role in (None, entry.role)
        ]

    def starts(self, goal=None):
        return self.entries("start", goal, "host")


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    command = ["git", *identity, "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def new_repository(folder):
    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    git(folder, "commit", "--allow-empty", "--no-gpg-sign", "--message=Start")
    return folder
