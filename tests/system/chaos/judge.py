"""Holds the ledger's account against the hosts' own. Each rule yields what it finds wrong."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from tests.system.chaos.cluster import SLOTS
from tests.system.faults.rig import LEASE
from tests.system.faults.stage import HOST_TOKENS

# What a fleet with no goals keeps: its pools, totals, roster, refusals and the broker's routing.
LASTING_KEYS = re.compile(
    r"\{[\w-]+\}:(pools|pool:.+|marks:.+|counters|fleet|workers|alive|sites|lanes|refusals)"
    r"|_kombu\.binding.+|[\w-]+\.ticks|[\w-]+\.unacked_mutex|celery-task-meta-made-up"
)


@dataclass
class Injection:
    kind: str
    interrupted: set[str]
    """The workers whose turns it could cut short."""
    at: float
    healed_at: float = math.inf


@dataclass
class Evidence:
    submitted: list
    pool_turns: int
    injections: list
    journal: list
    goals: dict
    receipts: dict
    reasons: dict
    files: dict
    pool: dict
    lost_replies: int = 0
    exited_unasked: list = field(default_factory=list)
    processes: list = field(default_factory=list)
    keys: list = field(default_factory=list)
    temporary: list = field(default_factory=list)

    def of_hosts(self, event):
        return [entry for entry in self.journal if (entry.event, entry.role) == (event, "host")]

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
        started = {(entry.goal, entry.turn) for entry in self.of_hosts("start")}
        return [(goal, r) for goal, r in self.charges if (goal, r["turn_key"]) not in started]

    @property
    def pooled(self):
        return {goal["id"] for goal in self.submitted if goal["quota"].get("pool")}


def overlap(evidence):
    for entry in dict.fromkeys(entry._replace(at=0) for entry in evidence.journal):
        if entry.event == "overlap":
            yield f"{entry.goal}: the {entry.role} of turn {entry.turn} found another one running"


def start_past_a_budget(evidence):
    starts = Counter(entry.goal for entry in evidence.of_hosts("start"))
    for goal in evidence.submitted:
        if starts[goal["id"]] > goal["quota"]["turns"]:
            yield f"{goal['id']}: {starts[goal['id']]} starts on a budget of {goal['quota']}"
    if (in_pool := sum(starts[goal_id] for goal_id in evidence.pooled)) > evidence.pool_turns:
        yield f"the pool: {in_pool} starts on a budget of {evidence.pool_turns}"


def wrong_charge(evidence):
    starts = Counter((entry.goal, entry.turn) for entry in evidence.of_hosts("start"))
    charges = Counter((goal_id, receipt["turn_key"]) for goal_id, receipt in evidence.charges)
    for goal_id, turn in starts | charges:
        started, charged = starts[goal_id, turn], charges[goal_id, turn]
        if started > 1 or charged != 1:
            yield f"{goal_id}: turn {turn} started {started} times, and was charged {charged}"
    for goal_id, receipt in evidence.charges:
        # A host that is cut off may not have been heard to report its usage.
        fair = {HOST_TOKENS} if receipt["result_kind"] != "host_failure" else {0, HOST_TOKENS}
        if receipt["usage"]["tokens"] not in fair:
            yield f"{goal_id}: turn {receipt['turn_key']} was charged {receipt['usage']}"


def wrong_total(evidence):
    accounts = [(goal_id, goal, {goal_id}) for goal_id, goal in evidence.goals.items()]
    charges = evidence.charges
    for name, account, members in [*accounts, ("the pool", evidence.pool, evidence.pooled)]:
        tokens = [receipt["usage"]["tokens"] for goal, receipt in charges if goal in members]
        if (account["spent"]["turns"], account["spent"]["tokens"]) != (len(tokens), sum(tokens)):
            yield f"{name}: spent {account['spent']}, with receipts for {len(tokens)} turns"
    if any(evidence.pool["reserved"].values()):
        yield f"the pool: {evidence.pool['reserved']} is still reserved"


def charge_with_no_start(evidence):
    """Only a failed turn that was in flight at a fault, and one for each slot that it hit."""
    excused = Counter()
    for goal_id, receipt in sorted(evidence.charges_with_no_start, key=lambda c: _span(c[1])):
        claimed_at, worker = _span(receipt)[0], receipt["worker"]
        causes = [
            (number, worker)
            for number, fault in enumerate(evidence.injections)
            if worker in fault.interrupted
            and fault.at - LEASE <= claimed_at <= fault.healed_at + 1
            and excused[number, worker] < SLOTS
        ]
        if causes and receipt["result_kind"] == "host_failure":
            excused[causes[0]] += 1
        else:
            yield f"{goal_id}: no fault explains the charge for turn {receipt['turn_key']}"


def _span(receipt):
    settled_at = datetime.fromisoformat(receipt["at"]).timestamp()
    return settled_at - receipt["seconds"], settled_at


def done_without_work(evidence):
    worked = {(entry.goal, entry.todo) for entry in evidence.of_hosts("work")}
    last_turn = {(entry.goal, entry.todo): entry.turn for entry in evidence.of_hosts("start")}
    for goal_id, goal in evidence.goals.items():
        for todo in goal["todos"]:
            if (todo["kind"], todo["status"]) != ("work", "done"):
                continue
            item = (goal_id, todo["id"])
            if item not in worked or f"{goal_id}.{todo['id']}.done" not in evidence.files[goal_id]:
                yield f"{goal_id}: {todo['id']} is done, and its work is missing"
            elif todo["closed_by"] != f"turn {last_turn[item]}":
                yield f"{goal_id}: {todo['id']} ran again after {todo['closed_by']} finished it"


def unfinished(evidence):
    accepted = {e.goal for e in evidence.journal if (e.event, e.role) == ("end", "accept")}
    pool_is_spent = evidence.pool["spent"]["turns"] == evidence.pool_turns
    for wanted in evidence.submitted:
        if (goal := evidence.goals.get(goal_id := wanted["id"])) is None:
            yield f"{goal_id}: the goal is lost"
            continue
        work_is_left = any(todo["status"] != "done" for todo in goal["todos"])
        if goal["status"] == "complete":
            if work_is_left or goal_id not in accepted:
                yield f"{goal_id}: complete, with work left or no acceptance"
        elif not work_is_left or not (
            goal["spent"]["turns"] == wanted["quota"]["turns"]
            or (goal_id in evidence.pooled and pool_is_spent)
        ):
            yield f"{goal_id}: stopped with budget left: {evidence.reasons[goal_id]}"


def unasked_exit(evidence):
    yield from evidence.exited_unasked


def leak(evidence):
    yield from (f"key {key}" for key in evidence.keys if not LASTING_KEYS.fullmatch(key))
    yield from (f"process {command}" for command in evidence.processes)
    yield from (f"temporary folder {name}" for name in evidence.temporary)


RULES = (
    *(overlap, start_past_a_budget, wrong_charge, wrong_total, charge_with_no_start),
    *(done_without_work, unfinished, unasked_exit, leak),
)


def judge(evidence):
    """The findings, by the name of the rule that they break."""
    return {rule.__name__: found for rule in RULES if (found := list(rule(evidence)))}
