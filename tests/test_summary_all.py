"""Static gates, and the quota decision as programs and the command line see it."""

import copy
import importlib
import json
import re
import shlex

import pytest

from loopx.control_plane.quota.provider.static import StaticProvider, allow, deny
from loopx.control_plane.quota.should_run import build_quota_should_run
from tests.control_plane.bench import goal_file
from tests.control_plane.scripts import many
from tests.support.fleet import REPOSITORY
from tests.support.inline import InlineWorker

ELIGIBLE = {
    "ok": True,
    "mode": "should-run",
    "goal_id": "my-goal",
    "decision": "run",
    "should_run": True,
    "reason": "quota eligible and no blockers",
}
NAMES = {
    "quota.should_run": """build_quota_should_run _build_quota_plan_for_goal _quota_item_is_paused
        _resolve_quota_should_run_route _build_quota_should_run_payload""",
    "quota.should_run_prepare": """_prepare_quota_should_run_item _QuotaDecisionPreparation
        build_quota_work_lane_contract""",
    "quota.should_run_packet": "_execution_obligation selected_todo_projection",
    "quota.stall_repair": "apply_stall_repair_delivery_guard",
    "quota.goal_boundary": "goal_boundary",
    "quota.recent_runs": "recent_runs",
    "quota.monitor_poll": "",
    "quota.task_orchestration": "",
    "quota.cli": "",
    "quota.effect_program": "interpret_quota_should_run_packet QuotaDecision",
    "quota.turn_envelope": """build_turn_envelope decide_loop_disposition
        quota_action_signature_document""",
    "quota.provider.quota_service": "QuotaService",
    "turn_driver.driver": "LoopXTurnRoute _typed_route REPLAN_ACTIONS REPAIR_ACTIONS",
    "turn_driver.transaction": "LoopXTurnResultKind _result_kind TurnReceipt",
    "turn_driver.executor": "execute_turn",
}


def status(**quota):
    return {"goals": [{"id": "my-goal", "quota": quota, "todos": [{"text": "x"}]}]}


@pytest.mark.parametrize("module", NAMES)
def test_each_documented_name_is_in_its_module(module):
    found = vars(importlib.import_module(f"loopx.control_plane.{module}"))

    assert set(NAMES[module].split()) <= found.keys()


def test_a_bare_status_payload_is_decided_and_left_as_it_was():
    given = status()
    before = copy.deepcopy(given)

    payload = build_quota_should_run(
        status_payload=given, goal_id="my-goal", include_scheduler_detail=True
    )

    assert payload.items() >= ELIGIBLE.items()
    assert payload["scheduler"]["execution"] == "immediate"
    assert given == before


def test_no_compute_pauses_with_the_documented_reason():
    payload = build_quota_should_run(status(compute=0), goal_id="my-goal")

    assert payload["reason"] == "compute quota is 0; automatic agent turns are paused"
    assert "scheduler" not in payload


@pytest.mark.parametrize("state", ["paused", "blocked"])
def test_a_quota_state_other_than_eligible_holds_the_goal(state):
    assert build_quota_should_run(status(state=state), "my-goal")["decision"] == "skip"


@pytest.mark.parametrize(
    ("gate", "action", "route"),
    [
        (allow, "run_now", "ready_for_host"),
        (deny, "stop_until_explicit_resume", "blocked"),
        (StaticProvider(False, "change-freeze"), "change_freeze", "blocked"),
    ],
)
def test_a_static_gate_always_gives_its_answer(gate, action, route):
    payload = build_quota_should_run(status(), "my-goal", provider=gate)

    assert (payload["effective_action"], payload["route"]) == (action, route)


def test_a_goal_can_name_a_static_gate():
    named = status(provider="loopx.control_plane.quota.provider.static:deny")

    assert "a static gate is closed" in build_quota_should_run(named, "my-goal")["reason"]


@pytest.mark.parametrize("quota", [{"compute": 0}, {"turns": 0}])
def test_an_open_gate_grants_nothing(quota):
    assert not build_quota_should_run(status(**quota), "my-goal", provider=allow)["should_run"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def test_the_manuals_examples_run_as_printed():
    decision, envelope = examples("not-running.md")
    (provider,) = examples("budgets.md")
    names = {}
    for example in (decision, envelope, provider):
        exec(example, names)

    payload = build_quota_should_run(
        {"goals": [{"id": "trial-1"}]}, "trial-1", provider=names["check"]
    )

    assert payload["effective_action"] == "card_declined"


def printed(fleet, line):
    done = fleet.loopx(*shlex.split(line)[1:])
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_prints_the_decision_that_its_status_gives(fleet):
    fleet.client.submit(goal_file("my-goal"))
    ask = "loopx quota should-run --goal-id my-goal"

    plain = json.loads(printed(fleet, ask))
    detailed = json.loads(printed(fleet, f"{ask} --include-detail scheduler --format json"))
    payload = json.loads(printed(fleet, "loopx status --format json"))

    assert plain.items() >= ELIGIBLE.items()
    assert detailed["scheduler"]["execution"] == "immediate"
    assert detailed["signature"]["source_hash"] == fleet.client.goal("my-goal")["source_hash"]
    assert build_quota_should_run(payload, "my-goal") == plain
    assert len(fleet.client.history("my-goal")) == 1


def test_why_gives_the_verdict_first_and_commands_that_lift_every_blocker(fleet, settings):
    client = fleet.client
    client.set_pool("p", turns=1)
    host = {"command": """echo '{"usage": {"usd": 2}}' > "$LOOPX_RESULT" """}
    client.submit(goal_file(todos=many(2), host=host, quota={"turns": 1, "usd": 1, "pool": "p"}))
    with InlineWorker(settings) as worker:
        worker.drain()
        client.pause("g")
        blockers = client.should_run("g")["blockers"]

        why = printed(fleet, "loopx why g")
        for blocker in blockers:
            assert blocker["remedy"] in why
            printed(fleet, blocker["remedy"])
        worker.drain()

    assert [blocker["cause"] for blocker in blockers] == ["pause", "budget", "pool"]
    assert "paused" in why.splitlines()[0]
    assert len(why.splitlines()) <= 15
    assert client.goal("g")["status"] == "complete"
