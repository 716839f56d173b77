"""What a run leaves for the judge: the ledger's account, and that of each outside witness."""

import math
from dataclasses import dataclass, field


@dataclass
class Injection:
    kind: str
    interrupted: set[str]
    """The workers whose turns it could cut short."""
    at: float
    healed_at: float = math.inf


@dataclass
class Delivery:
    """The work that a goal has to show: in a fresh clone of its branch, or in its folder."""

    files: dict[str, str]
    """Each file that a host wrote for a todo, with the turn that wrote it."""
    is_accepted: bool = False

    @classmethod
    def of(cls, folder, is_accepted):
        return cls({path.name: path.read_text() for path in folder.rglob("*.done")}, is_accepted)


@dataclass
class History:
    """What one repository shows."""

    tips: list = field(default_factory=list)
    """Each branch and commit that no person published, and whether it passes the check."""
    lost: list = field(default_factory=list)
    """Each branch and commit that it once had, and must still have, and lacks."""
    landed: set = field(default_factory=set)
    """The goals whose work is on the base."""
    changes: list = field(default_factory=list)
    """What has come or gone among the user's own refs, settings and files."""


@dataclass
class Evidence:
    submitted: list
    """The goals that people submitted, and those that their triggers called for."""
    pool_limits: dict
    injections: list
    journal: list
    goals: dict
    receipts: dict
    reasons: dict
    deliveries: dict
    pools: dict
    histories: list = field(default_factory=list)
    bills: dict = field(default_factory=dict)
    """The model server's own, in dollars, by goal."""
    pulls: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    lost_replies: int = 0
    exited_unasked: list = field(default_factory=list)
    processes: list = field(default_factory=list)
    keys: list = field(default_factory=list)
    temporary: list = field(default_factory=list)

    def entries(self, event, *roles):
        return [entry for entry in self.journal if entry.event == event and entry.role in roles]

    @property
    def starts(self):
        """Of the programs that are paid for."""
        return self.entries("start", "host", "review")

    @property
    def charges(self):
        return [
            (goal_id, receipt)
            for goal_id, receipts in self.receipts.items()
            for receipt in receipts
            if receipt["charged"]
        ]

    @property
    def charges_with_no_start(self):
        started = {(entry.goal, entry.turn) for entry in self.starts}
        return [(goal, r) for goal, r in self.charges if (goal, r["turn_key"]) not in started]

    def members(self, pool):
        return {goal["id"] for goal in self.submitted if goal["quota"].get("pool") == pool}

    def having(self, name):
        """The goals that have this field, by id."""
        return {goal["id"]: goal for goal in self.submitted if goal.get(name)}
