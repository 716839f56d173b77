"""Holds the ledger's account against the witnesses'. Each rule yields what it finds wrong."""

import re
from collections import Counter
from datetime import datetime
from itertools import pairwise

from tests.system.chaos.cluster import SLOTS
from tests.system.chaos.workload import LISTED, PERIOD, SCHEDULE
from tests.system.faults.rig import LEASE
from tests.system.faults.stage import HOST_TOKENS

# What a fleet with no goals keeps: its pools, totals, roster, refusals and the broker's routing.
LASTING_KEYS = re.compile(
    r"\{[\w-]+\}:(pools|pool:.+|marks:.+|counters|fleet|workers|alive|sites|lanes(:v2)?|refusals)"
    r"|_kombu\.binding.+|[\w-]+\.ticks|[\w-]+\.unacked_mutex"
)
ROUNDING = 1e-9
ONE_REQUEST = 0.02
"""Dollars that pay for any request of the run."""


def overlap(evidence):
    for entry in dict.fromkeys(entry._replace(at=0) for entry in evidence.journal):
        if entry.event == "overlap":
            yield f"{entry.goal}: the {entry.role} of turn {entry.turn} found another one running"


def start_past_a_budget(evidence):
    starts = Counter(entry.goal for entry in evidence.starts)
    for name, limits, members in _budgets(evidence):
        if (count := sum(starts[each] for each in members)) > limits.get("turns", count):
            yield f"{name}: {count} starts on a budget of {limits}"


def bill_past_a_limit(evidence):
    for name, limits, members in _budgets(evidence):
        bill = sum(evidence.bills.get(each, 0) for each in members)
        if bill > limits.get("usd", bill) + ROUNDING:
            yield f"{name}: the model billed ${bill:.6f} on a budget of {limits}"
    for goal_id, bill in evidence.bills.items():
        if bill > (spent := evidence.goals[goal_id]["spent"]["usd"]) + ROUNDING:
            yield f"{goal_id}: the model billed ${bill:.6f}, and the ledger has ${spent}"


def _budgets(evidence):
    yield from ((goal["id"], goal["quota"], {goal["id"]}) for goal in evidence.submitted)
    for pool, limits in evidence.pool_limits.items():
        yield f"the pool {pool}", limits, evidence.members(pool)


def wrong_charge(evidence):
    starts = Counter((entry.goal, entry.turn) for entry in evidence.starts)
    charges = Counter((goal_id, receipt["turn_key"]) for goal_id, receipt in evidence.charges)
    for goal_id, turn in starts | charges:
        started, charged = starts[goal_id, turn], charges[goal_id, turn]
        if started > 1 or charged != 1:
            yield f"{goal_id}: turn {turn} started {started} times, and was charged {charged}"
    metered = {goal["id"] for goal in evidence.submitted if goal["host"].get("meter")}
    for goal_id, receipt in evidence.charges:
        # A host that is cut off may not have been heard to report its usage.
        fair = {HOST_TOKENS} if receipt["result_kind"] != "host_failure" else {0, HOST_TOKENS}
        if receipt["usage"]["tokens"] not in fair and goal_id not in metered:
            yield f"{goal_id}: turn {receipt['turn_key']} was charged {receipt['usage']}"


def wrong_total(evidence):
    accounts = [(goal_id, goal, {goal_id}) for goal_id, goal in evidence.goals.items()]
    charges = evidence.charges
    for name, pool in evidence.pools.items():
        accounts.append((f"the pool {name}", pool, evidence.members(name)))
        if any(pool["reserved"].values()):
            yield f"the pool {name}: {pool['reserved']} is still reserved"
    for name, account, members in accounts:
        tokens = [receipt["usage"]["tokens"] for goal, receipt in charges if goal in members]
        if (account["spent"]["turns"], account["spent"]["tokens"]) != (len(tokens), sum(tokens)):
            yield f"{name}: spent {account['spent']}, with receipts for {len(tokens)} turns"


def charge_with_no_start(evidence):
    """Only a failed turn that was in flight at a fault, and one for each slot that it hit."""
    excused = Counter()
    for goal_id, receipt in sorted(evidence.charges_with_no_start, key=lambda c: _span(c[1])):
        (claimed_at, settled_at), worker = _span(receipt), receipt["worker"]
        causes = [
            (number, worker)
            for number, fault in enumerate(evidence.injections)
            if worker in fault.interrupted
            and claimed_at <= fault.healed_at + 1
            and fault.at <= max(settled_at, claimed_at + LEASE)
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
    worked = {(entry.goal, entry.todo) for entry in evidence.entries("work", "host")}
    last_turn = {(e.goal, e.todo): e.turn for e in evidence.entries("start", "host")}
    for goal_id, goal in evidence.goals.items():
        for todo in goal["todos"]:
            if (todo["kind"], todo["status"]) != ("work", "done"):
                continue
            item, files = (goal_id, todo["id"]), evidence.deliveries[goal_id].files
            is_listed = LISTED.fullmatch(todo["id"])  # A later turn may delete another's file.
            if item not in worked or (is_listed and not files.get(f"{goal_id}.{todo['id']}.done")):
                yield f"{goal_id}: {todo['id']} is done, and its work is missing"
            elif todo["closed_by"] != f"turn {last_turn[item]}":
                yield f"{goal_id}: {todo['id']} ran again after {todo['closed_by']} finished it"


def unreviewed_work(evidence):
    approved = {(entry.goal, entry.turn) for entry in evidence.entries("approve", "review")}
    for goal_id in evidence.having("review").keys() & evidence.deliveries.keys():
        for name, turn in evidence.deliveries[goal_id].files.items():
            if re.fullmatch(rf"{goal_id}\.t\d+\.done", name) and (goal_id, turn) not in approved:
                yield f"{goal_id}: the branch has the work of turn {turn}, which nobody approved"


def failing_tip(evidence):
    for history in evidence.histories:
        yield from (f"{branch} was at {tip}" for branch, tip, passes in history.tips if not passes)


def complete_without_proof(evidence):
    accepted = {entry.goal for entry in evidence.entries("end", "accept")}
    landed = set().union(*(history.landed for history in evidence.histories))
    for goal_id, goal in evidence.goals.items():
        if goal["status"] != "complete":
            continue
        if goal_id not in accepted or any(todo["status"] != "done" for todo in goal["todos"]):
            yield f"{goal_id}: complete, with work left or no acceptance"
        elif not evidence.deliveries[goal_id].is_accepted:
            yield f"{goal_id}: complete, and fails `accept` in a fresh clone"
        elif goal_id in evidence.having("land") and goal_id not in landed:
            yield f"{goal_id}: complete, and the base lacks its work"


def changed_repository(evidence):
    for history in evidence.histories:
        yield from (f"came or went: {change}" for change in history.changes)
        yield from (f"{branch} has lost {commit}" for branch, commit in history.lost)
        for goal_id in history.landed - evidence.having("land").keys():
            yield f"the base has the work of {goal_id}, which nobody asked to land"


def doubled(evidence):
    for goal_id in evidence.goals.keys() - {goal["id"] for goal in evidence.submitted}:
        yield f"the goal {goal_id}, which nothing called for"
    runs = sorted(goal_id for goal_id in evidence.goals if goal_id.startswith(f"{SCHEDULE}-"))
    for run, later in pairwise(runs):
        first, second = (datetime.fromisoformat(each.partition("-")[2]) for each in (run, later))
        if (second - first).total_seconds() < PERIOD:
            yield f"{run} and {later} are runs of one period"
    triggered = evidence.having("trigger")
    numbers = [(e.goal, e.turn.partition("-")[0]) for e in evidence.starts if e.goal in triggered]
    for what, all_of_them in (
        ("the goal, as a turn's number is used again", numbers),
        ("the pull request", evidence.pulls),
        ("the comment", evidence.comments),
    ):
        yield from (f"{what}: {each}" for each, count in Counter(all_of_them).items() if count > 1)


def unfinished(evidence):
    for wanted in evidence.submitted:
        if (goal := evidence.goals.get(goal_id := wanted["id"])) is None:
            yield f"{goal_id}: the goal is lost"
            continue
        budgets = [(wanted["quota"], goal["spent"])]
        if pool := wanted["quota"].get("pool"):
            budgets.append((evidence.pool_limits[pool], evidence.pools[pool]["spent"]))
        is_spent = any(_is_spent(*budget) for budget in budgets)
        if goal["status"] != "complete" and not (is_spent and goal["standing"] == "throttled"):
            yield f"{goal_id}: stopped before its budget did: {evidence.reasons[goal_id]}"


def _is_spent(limits, spent):
    least = limits.get("turn_usd") or max(ONE_REQUEST, limits.get("usd", 0) / 10)
    is_poor = "usd" in limits and limits["usd"] - spent["usd"] < least
    return is_poor or spent["turns"] == limits.get("turns")


def unasked_exit(evidence):
    yield from evidence.exited_unasked


def leak(evidence):
    yield from (f"key {key}" for key in evidence.keys if not LASTING_KEYS.fullmatch(key))
    yield from (f"process {command}" for command in evidence.processes)
    yield from (f"temporary folder {name}" for name in evidence.temporary)


RULES = (
    *(overlap, start_past_a_budget, bill_past_a_limit, wrong_charge, wrong_total),
    *(charge_with_no_start, done_without_work, unreviewed_work, failing_tip),
    *(complete_without_proof, changed_repository, doubled, unfinished, unasked_exit, leak),
)


def judge(evidence):
    """The findings, by the name of the rule that they break."""
    return {rule.__name__: found for rule in RULES if (found := list(rule(evidence)))}
