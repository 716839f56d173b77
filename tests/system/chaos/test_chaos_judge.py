"""Each of the judge's rules can fail."""

import pytest

from tests.system.chaos.judge import Evidence, Injection, judge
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
    return Evidence(
        submitted=[{"id": "g", "quota": {"turns": 9, "pool": "team"}}],
        pool_turns=9,
        injections=[],
        journal=[entry("start"), entry("work"), entry("end", "2-b", "accept")],
        goals={"g": {"status": "complete", "spent": {"turns": 1, "tokens": 100}, "todos": [todo]}},
        receipts={"g": [receipt()]},
        reasons={"g": "a reason"},
        files={"g": ["g.t0.done"]},
        pool={"spent": {"turns": 1, "tokens": 100}, "reserved": {"turns": 0}},
        keys=["{loopx}:counters"],
    )


def charge_unstarted(evidence, turns=1):
    for number in range(turns):
        evidence.receipts["g"].append(receipt(f"lost-{number}", "host_failure", 0))
        evidence.goals["g"]["spent"]["turns"] += 1
        evidence.pool["spent"]["turns"] += 1


@pytest.mark.parametrize(
    ("rule", "harm"),
    [
        ("overlap", lambda e: e.journal.append(entry("overlap"))),
        ("start_past_a_budget", lambda e: e.submitted[0]["quota"].update(turns=0)),
        ("start_past_a_budget", lambda e: setattr(e, "pool_turns", 0)),
        ("wrong_charge", lambda e: e.journal.append(entry("start"))),
        ("wrong_charge", lambda e: e.journal.insert(0, entry("start", "0-free"))),
        ("wrong_charge", lambda e: e.receipts["g"].append(receipt())),
        ("wrong_charge", lambda e: e.receipts["g"][0].update(usage={"tokens": 200})),
        ("wrong_total", lambda e: e.pool["spent"].update(turns=2)),
        ("wrong_total", lambda e: e.pool["reserved"].update(turns=1)),
        ("charge_with_no_start", charge_unstarted),
        ("done_without_work", lambda e: e.journal.remove(entry("work"))),
        ("done_without_work", lambda e: e.files["g"].clear()),
        ("done_without_work", lambda e: e.journal.append(entry("start", "3-c"))),
        ("unfinished", lambda e: e.goals.clear()),
        ("unfinished", lambda e: e.journal.pop()),
        ("unfinished", lambda e: e.goals["g"].update(status="active")),
        ("unasked_exit", lambda e: e.exited_unasked.append("worker")),
        ("leak", lambda e: e.keys.append("{loopx}:waiting:pool/team")),
        ("leak", lambda e: e.processes.append("sleep")),
        ("leak", lambda e: e.temporary.append("loopx-turn-x")),
    ],
)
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
