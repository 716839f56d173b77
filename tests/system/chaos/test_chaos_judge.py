"""Each of the judge's rules can fail."""

import pytest

from tests.system.chaos.evidence import Delivery, Evidence, History, Injection
from tests.system.chaos.judge import RULES, judge
from tests.system.faults.stage import Entry


def entry(event, turn="1-a", role="host"):
    return Entry(event, role, "g", "t0", turn, 1, 0)


def receipt(turn="1-a", kind="validated_completion", tokens=100):
    timing = {"at": "1970-01-01T00:01:00+00:00", "seconds": 1, "worker": "w"}
    return {
        "turn_key": turn,
        "result_kind": kind,
        "charged": True,
        "usage": {"tokens": tokens},
    } | timing


def sound():
    todo = {"id": "t0", "kind": "work", "status": "done", "closed_by": "turn 1-a"}
    spent = {"turns": 1, "tokens": 100, "usd": 1}
    return Evidence(
        submitted=[{"id": "g", "host": {}, "quota": {"turns": 9, "usd": 2, "pool": "team"}}],
        pool_limits={"team": {"turns": 9}},
        injections=[],
        journal=[entry("start"), entry("work"), entry("end", "2-b", "accept")],
        goals={"g": {"status": "complete", "spent": dict(spent), "todos": [todo]}},
        receipts={"g": [receipt()]},
        reasons={"g": "a reason"},
        deliveries={"g": Delivery({"g.t0.done": "1-a"}, is_accepted=True)},
        pools={"team": {"spent": dict(spent), "reserved": {"turns": 0}}},
        histories=[History(tips=[("loopx/g", "abc", True)])],
        bills={"g": 1},
        pulls=["loopx/g"],
        comments=[("/owner/project/issues/1", "Started")],
        keys=["{loopx}:counters"],
    )


def charge_unstarted(evidence, turns=1):
    for number in range(turns):
        evidence.receipts["g"].append(receipt(f"lost-{number}", "host_failure", 0))
        evidence.goals["g"]["spent"]["turns"] += 1
        evidence.pools["team"]["spent"]["turns"] += 1


def add_goals(evidence, *goal_ids, called_for=True):
    for goal_id in goal_ids:
        evidence.goals[goal_id] = evidence.goals["g"] | {"status": "active", "standing": "ready"}
        evidence.reasons[goal_id], evidence.deliveries[goal_id] = "", Delivery({})
        if called_for:
            evidence.submitted.append({"id": goal_id, "host": {}, "quota": {}})


HARMS = [
    ("overlap", lambda e: e.journal.append(entry("overlap"))),
    ("start_past_a_budget", lambda e: e.submitted[0]["quota"].update(turns=0)),
    ("start_past_a_budget", lambda e: e.pool_limits["team"].update(turns=0)),
    ("bill_past_a_limit", lambda e: e.submitted[0]["quota"].update(usd=0.99)),
    ("bill_past_a_limit", lambda e: e.pool_limits["team"].update(usd=0.99)),
    ("bill_past_a_limit", lambda e: e.bills.update(g=1.5)),
    ("wrong_charge", lambda e: e.journal.append(entry("start"))),
    ("wrong_charge", lambda e: e.journal.insert(0, entry("start", "0-free"))),
    ("wrong_charge", lambda e: e.journal.append(entry("start", "0-free", "review"))),
    ("wrong_charge", lambda e: e.receipts["g"].append(receipt())),
    ("wrong_charge", lambda e: e.receipts["g"][0].update(usage={"tokens": 200})),
    ("wrong_total", lambda e: e.pools["team"]["spent"].update(turns=2)),
    ("wrong_total", lambda e: e.pools["team"]["reserved"].update(turns=1)),
    ("charge_with_no_start", charge_unstarted),
    ("done_without_work", lambda e: e.journal.remove(entry("work"))),
    ("done_without_work", lambda e: e.deliveries["g"].files.clear()),
    ("done_without_work", lambda e: e.journal.append(entry("start", "3-c"))),
    ("unreviewed_work", lambda e: e.submitted[0].update(review={"rounds": 1})),
    ("failing_tip", lambda e: e.histories[0].tips.append(("loopx/g", "def", False))),
    ("complete_without_proof", lambda e: e.journal.pop()),
    ("complete_without_proof", lambda e: setattr(e.deliveries["g"], "is_accepted", False)),
    ("complete_without_proof", lambda e: e.submitted[0].update(land="merge")),
    ("changed_repository", lambda e: e.histories[0].changes.append("refs/stash")),
    ("changed_repository", lambda e: e.histories[0].lost.append(("main", "abc"))),
    ("changed_repository", lambda e: e.histories[0].landed.add("g")),
    ("doubled", lambda e: add_goals(e, "issue-7", called_for=False)),
    ("doubled", lambda e: add_goals(e, "nightly-20310501T020000Z", "nightly-20310501T020001Z")),
    ("doubled", lambda e: e.pulls.append("loopx/g")),
    ("doubled", lambda e: e.comments.append(("/owner/project/issues/1", "Started"))),
    ("unfinished", lambda e: e.submitted.append({"id": "lost", "host": {}, "quota": {}})),
    ("unfinished", lambda e: e.goals["g"].update(status="active")),
    ("unasked_exit", lambda e: e.exited_unasked.append("worker")),
    ("leak", lambda e: e.keys.append("{loopx}:waiting:pool/team")),
    ("leak", lambda e: e.processes.append("sleep")),
    ("leak", lambda e: e.temporary.append("loopx-turn-x")),
]


def test_every_rule_is_tried():
    assert {rule for rule, _ in HARMS} == {rule.__name__ for rule in RULES}


@pytest.mark.parametrize(("rule", "harm"), HARMS)
def test_a_broken_promise_is_found(rule, harm):
    evidence = sound()
    assert not judge(evidence)
    harm(evidence)
    assert rule in judge(evidence)


@pytest.mark.parametrize(
    ("worker", "at", "turns", "excused"),
    [("w", 59, 4, True), ("w", 59, 5, False), ("other", 59, 1, False), ("w", 10, 1, False)],
)
def test_a_fault_excuses_only_the_turns_that_were_in_flight(worker, at, turns, excused):
    evidence = sound()
    evidence.injections.append(Injection("kill_worker", {worker}, at, at + 1))
    charge_unstarted(evidence, turns)
    assert list(judge(evidence)) == ([] if excused else ["charge_with_no_start"])
