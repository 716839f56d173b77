"""One goal and the pure transitions, on a clock that the test sets. No Redis, and no host."""

import shlex

from msgspec.structs import replace

from loopx.control_plane.goals import commands, submission
from loopx.control_plane.goals.reconcile import reconcile
from loopx.control_plane.quota.cli import should_run_document
from loopx.control_plane.quota.decision import QuotaPlan
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.stall_repair import StallLimits
from loopx.control_plane.todos import gates
from loopx.control_plane.turn_driver.claim import Claimant, claim
from loopx.control_plane.turn_driver.settlement import settle
from loopx.inputs.commands import parse_limits
from loopx.inputs.goal import parse_goal
from loopx.model.budget import Usage
from loopx.model.change import Change
from loopx.model.fleet import Outside
from loopx.model.goal import Archive
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.turn import Outcome

START = 1_800_000_000_000


def goal_file(goal_id="g", todos=("a",), **fields):
    """A todo that is given as text has that text as its id too."""
    listed = [{"id": todo, "text": todo} if isinstance(todo, str) else todo for todo in todos]
    usual = {"objective": "Ship it", "host": {"command": "true"}, "accept": "true"}
    return {"id": goal_id, **usual, "todos": listed, **fields}


def limits_in(remedy):
    """The flags of a `loopx quota set` or `loopx pool set` command, as keyword arguments."""
    words = shlex.split(remedy)[4:]
    flags = [flag.removeprefix("--").replace("-", "_") for flag in words[::2]]
    return dict(zip(flags, words[1::2], strict=True))


class Bench:
    def __init__(self, **fields):
        self.now, self.archive, self.around = START, Archive(), Outside()
        self.file = goal_file(**fields)
        self.goal = submission.new_goal(parse_goal(self.file), self.now)
        self.submit()

    def apply(self, transition, *args):
        change = Change(self.goal, self.now)
        transition(change, *args)
        reconcile(change)
        for todo_id in change.reopened:
            self.archive.closures.pop(todo_id, None)
        self.archive.definitions |= change.archive.definitions
        self.archive.closures |= change.archive.closures
        return self

    def submit(self):
        return self.apply(submission.submit, self.archive, parse_goal(self.file), "ann")

    def pause(self):
        return self.apply(commands.pause, "ann")

    def message(self):
        return self.apply(commands.send_message, "How is it going?", "ann")

    def approve(self, note=""):
        return self.apply(gates.approve, self.archive, self.goal.open_gates[0].id, "ann", note)

    def set_quota(self, **limits):
        return self.apply(commands.set_quota, parse_limits(limits), "ann")

    def surround(self, **facts):
        self.around = replace(self.around, **facts)
        return self

    def later(self, millis):
        self.now += millis
        return self

    def decide(self):
        return decide(QuotaPlan(self.goal.id, self.goal, self.now, self.around, "sha256:bench"))

    def payload(self):
        return should_run_document(self.decide(), ["scheduler"])

    def claim(self):
        return self.apply(claim, self.decide(), "sha256:bench", Claimant("worker", "site", "n"))

    def settle(self, kind=Kind.VALIDATED_PROGRESS, tokens=0, micros=0, **facts):
        outcome = Outcome(kind, usage=Usage(tokens, micros), **facts)
        return self.apply(settle, self.goal.state.turn, outcome, StallLimits())

    def turn(self, *args, **facts):
        return self.claim().settle(*args, **facts)
