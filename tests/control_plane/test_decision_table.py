"""Each row of the table in docs/not-running.md, and the order between rows."""

import pytest

from loopx.control_plane.goals import ending, marks
from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.control_plane.quota.turn_envelope import build_turn_envelope
from loopx.control_plane.turn_driver.driver import _typed_route
from loopx.model.budget import Limits, Pool, Spend
from loopx.model.fleet import Worker
from loopx.model.goal import GoalStatus, Veto
from loopx.model.host import HostResult, HostStatus, Obstacle
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import MINUTE, SECOND
from tests.control_plane.bench import START, Bench

CI = {"id": "ci", "command": "false", "every": "1m"}
GATE = {"id": "ship", "text": "Ship?"}
GPU = {"id": "train", "text": "Train", "needs": ["gpu"]}
FULL_POOL = Pool("p", Limits(turns=1), used=Spend(1))
ASKED_TO_WAIT = HostResult(HostStatus.WAIT)


def refused(times):
    bench = Bench()
    for _ in range(times):
        bench.turn(Kind.VALIDATION_FAILED)
    return bench


def vetoed(action, **fields):
    return Bench(**fields).apply(marks.mark_vetoed, Veto(action, "no", START), None)


def in_pool(pool):
    return Bench(quota={"pool": "p"}).surround(pool=pool)


def after(status, **facts):
    return Bench(after=["first"]).surround(dependencies={"first": status}, **facts)


ROWS = {
    (2, False, "terminal", "terminal_no_follow_up", "wait"): {
        "complete": lambda: Bench().apply(ending.complete, ""),
        "cancelled": lambda: Bench().message().apply(ending.cancel, "ann"),
    },
    (3, False, "paused", "stop_until_explicit_resume", "wait"): {
        "paused": lambda: Bench().pause(),
        "no compute": lambda: Bench(quota={"compute": 0}),
        "over a running turn": lambda: Bench().claim().pause(),
    },
    (4, False, "blocked", "workspace_guard_wait", "wait"): {
        "own turn": lambda: Bench().claim().message(),
        "another's turn": lambda: Bench().surround(folder_holder="other"),
        "over health": lambda: in_pool(None).surround(folder_holder="other"),
    },
    (5, False, "blocked", "blocked_health", "blocked"): {
        "trouble": lambda: Bench().apply(marks.mark_unhealthy, Obstacle("gone", "mend"), None),
        "no pool": lambda: in_pool(None),
        "pool with no cap": lambda: in_pool(Pool("p", Limits(micros=5))),
        "cap over pool": lambda: in_pool(Pool("p", Limits(tokens=5, turn_tokens=6))),
        "cap over limit": lambda: Bench(quota={"usd": 1, "turn_usd": 1, "compute": 0.5}),
        "missing goal": lambda: Bench(after=["first"]),
        "cancelled goal": lambda: after(GoalStatus.CANCELLED),
        "cycle": lambda: after(GoalStatus.ACTIVE, cycle=("g", "first", "g")),
        "over a reply": lambda: in_pool(None).message(),
    },
    (6, True, "eligible", "inbox_reply", "ready_for_host"): {
        "over work": lambda: Bench().message(),
        "over a budget": lambda: Bench(quota={"turns": 0}).message(),
        "over a pool": lambda: in_pool(FULL_POOL).message(),
        "over a provider": lambda: vetoed("billing").message(),
        "over a gate": lambda: Bench(todos=[], gates=[GATE]).message(),
        "over a wait": lambda: Bench().turn(Kind.WAIT, result=ASKED_TO_WAIT).message(),
    },
    (7, False, "paused", "throttled_skip", "wait"): {
        "turns": lambda: Bench(quota={"turns": 1}).turn(),
        "tokens": lambda: Bench(quota={"tokens": 100}).turn(tokens=60),
        "money": lambda: Bench(quota={"usd": 1, "turn_usd": 0.6}).turn(micros=500_000),
        "pool": lambda: in_pool(FULL_POOL),
        "no replies left": lambda: Bench(quota={"turns": 0, "replies": 0}).message(),
        "over a repair": lambda: refused(3).set_quota(turns=3),
        "over a plan": lambda: Bench(todos=[], quota={"turns": 0}),
        "over a provider": lambda: vetoed("billing", quota={"turns": 0}),
    },
    (8, False, "blocked", "provider_unavailable", "blocked"): {
        "failed": lambda: vetoed("provider_unavailable"),
    },
    (8, False, "blocked", "quiet_noop", "blocked"): {"own action": lambda: vetoed("quiet_noop")},
    (9, False, "blocked", "quiet_noop", "wait"): {
        "back-off": lambda: Bench().turn(Kind.HOST_FAILURE),
        "back-off over a reply": lambda: Bench().turn(Kind.HOST_FAILURE).message(),
        "unfinished goal": lambda: after(GoalStatus.PAUSED),
        "writeback": lambda: Bench().turn(writeback_error="push refused"),
        "acceptance": lambda: Bench(quota={"turns": 1}).turn(Kind.VALIDATED_COMPLETION),
    },
    (10, False, "eligible", "monitor_due", "wait"): {
        "debt": lambda: Bench(monitors=[CI]).later(MINUTE + 1),
    },
    (11, True, "eligible", "stall_repair", "repair_required"): {
        "stalled": lambda: refused(3),
        "asked": lambda: Bench().turn(Kind.REPAIR_REQUIRED),
    },
    (11, True, "eligible", "projection_repair", "repair_required"): {
        "gap": lambda: (
            Bench().turn(Kind.VALIDATED_COMPLETION).turn(Kind.VALIDATION_FAILED, accepted=False)
        ),
    },
    (12, True, "eligible", "autonomous_replan", "replan_required"): {
        "repair did not help": lambda: refused(4),
        "asked": lambda: Bench().turn(Kind.REPLAN_REQUIRED),
        "no plan": lambda: Bench(todos=[]),
    },
    (13, True, "eligible", "run_now", "ready_for_host"): {
        "a todo": Bench,
        "beside a gate": lambda: Bench(gates=[GATE]),
        "after back-off": lambda: Bench().turn(Kind.HOST_FAILURE).later(SECOND),
        "after a goal": lambda: after(GoalStatus.COMPLETE),
        "served": lambda: Bench(todos=[GPU]).surround(workers=(Worker("w", "", ("gpu",)),)),
        "lesser debt": lambda: Bench(monitors=[{**CI, "priority": "P3"}]).later(9 * MINUTE),
    },
    (14, False, "blocked", "operator_gate", "user_action_required"): {
        "planned": lambda: Bench(todos=[], gates=[GATE], quota={"turns": 0}),
        "stall": lambda: refused(5),
        "over a capability": lambda: Bench(todos=[GPU], gates=[GATE]),
    },
    (15, False, "blocked", "capability_wait", "blocked"): {
        "unserved": lambda: Bench(todos=[GPU]).surround(workers=(Worker("w"),)),
        "over monitors": lambda: Bench(todos=[GPU], monitors=[CI]),
    },
    (16, False, "eligible", "monitor_quiet_skip", "wait"): {
        "quiet": lambda: Bench(todos=[], monitors=[{"id": "fed"}]),
    },
    (16, False, "eligible", "monitor_due", "wait"): {"due": lambda: Bench(todos=[], monitors=[CI])},
}


def verdict(payload):
    route = _typed_route(build_turn_envelope(payload, "1-a"))
    assert payload["route"] == route
    assert payload["decision"] == ("run" if payload["should_run"] else "skip")
    assert payload["execution_obligation"]["should_run"] is payload["should_run"]
    return payload["should_run"], payload["state"], payload["effective_action"], route


def test_row_1_an_unknown_goal_is_blocked():
    payload = build_quota_should_run({"goals": []}, "nobody")

    assert verdict(payload) == (False, "blocked", "unknown_goal", "blocked")
    assert payload["ok"] is False


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        pytest.param(build, tuple(expected), id=f"row {row}: {name}")
        for (row, *expected), cases in ROWS.items()
        for name, build in cases.items()
    ],
)
def test_the_first_row_that_holds_decides(build, expected):
    assert verdict(build().payload()) == expected


def test_blockers_lists_every_row_that_holds_in_order():
    bench = Bench(quota={"turns": 1}).turn(Kind.HOST_FAILURE).pause()
    bench.surround(folder_holder="other", obstacle=Obstacle("gone", "mend"))

    causes = [blocker["cause"] for blocker in bench.payload()["blockers"]]

    assert causes == ["pause", "folder", "health", "budget", "backoff"]


def test_the_scheduler_block_tells_a_wait_from_a_hard_gate():
    waiting = Bench().turn(Kind.HOST_FAILURE).payload()["scheduler"]
    stopped = Bench().pause().payload()["scheduler"]

    assert Bench().payload()["scheduler"]["execution"] == "immediate"
    assert (waiting["execution"], waiting["hard_gate"]) == ("deferred", False)
    assert waiting["wake_at"] == "2027-01-15T08:00:01.000+00:00"
    assert (stopped["hard_gate"], stopped["wake_at"]) == (True, None)


def test_repair_turns_off_normal_delivery():
    flags = ("normal_delivery_allowed", "recovery_allowed", "self_repair_allowed")

    assert [Bench().payload()[flag] for flag in flags] == [True, False, False]
    assert [refused(3).payload()[flag] for flag in flags] == [False, True, True]


def test_the_guard_keeps_the_selected_todo_when_priorities_change():
    bench = Bench(todos=["a", "b"]).claim()
    bench.file["todos"][1]["priority"] = "P0"

    selected = bench.submit().payload()["selected_todo"]

    assert (selected["todo_id"], selected["workspace_guard"]["held"]) == ("a", True)
    assert bench.settle().payload()["selected_todo_id"] == "b"
