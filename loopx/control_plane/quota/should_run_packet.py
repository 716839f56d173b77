"""A decision as JSON."""

from typing import Any

from loopx.control_plane.quota import budget
from loopx.control_plane.quota.decision import Blocker, Cause, Decision
from loopx.control_plane.quota.goal_boundary import goal_boundary
from loopx.control_plane.quota.recent_runs import recent_runs
from loopx.control_plane.scheduler.monitor_todo import is_due
from loopx.model.action import Action
from loopx.model.budget import Allowance, Spend
from loopx.model.goal import Goal
from loopx.model.units import Millis, format_time, usd

_LANES = {
    Action.REPLY: "inbox",
    Action.STALL_REPAIR: "repair",
    Action.PROJECTION_REPAIR: "repair",
    Action.REPLAN: "replan",
    Action.RUN: "work",
    Action.REVIEW: "review",
}
_HEARTBEAT_MODES: dict[str, str] = {
    Action.MONITOR_QUIET: "monitor_quiet_until_material_transition",
    Action.MONITOR_DUE: "poll_due_monitor",
    Action.TERMINAL: "stop",
    Action.UNKNOWN_GOAL: "stop",
}


def _build_quota_should_run_payload(
    decision: Decision, include_scheduler_detail: bool = False
) -> dict[str, Any]:
    plan, action = decision.plan, decision.action
    blockers = [blocker_document(blocker) for blocker in decision.blockers]
    payload = {
        "ok": plan.goal is not None,
        "mode": "should-run",
        "goal_id": plan.goal_id,
        "decision": "run" if decision.should_run else "skip",
        "should_run": decision.should_run,
        "reason": decision.reason,
        "state": decision.state,
        "standing": decision.standing.value,
        "effective_action": action,
        "route": decision.route.value,
        "selected_todo_id": decision.lane.todo_id if decision.lane else None,
        "signature": signature_of(decision),
        "blockers": blockers,
        "budget": budget_of(decision),
        "execution_obligation": _execution_obligation(decision),
        "interaction_contract": _interaction_contract(decision),
        "scheduler_hint": _scheduler_hint(decision),
        "heartbeat_recommendation": _heartbeat_recommendation(decision),
    }
    if plan.goal is not None:
        payload |= _contracts(decision, plan.goal)
    if include_scheduler_detail:
        payload["scheduler"] = _scheduler_detail(decision)
    return payload


def signature_of(decision: Decision) -> dict[str, str]:
    return {"source_hash": decision.plan.source_hash, "gate_id": str(decision.cause or "default")}


def budget_of(decision: Decision) -> dict[str, Any]:
    """What a claim on this decision reserves."""
    return {"turns": int(decision.should_run), **allowance_document(decision.allowance)}


def allowance_document(allowance: Allowance) -> dict[str, Any]:
    micros = allowance.micros
    return {"tokens": allowance.tokens, "usd": None if micros is None else usd(micros)}


def spend_document(spend: Spend) -> dict[str, Any]:
    return {"turns": spend.turns, "tokens": spend.tokens, "usd": usd(spend.micros)}


def selected_todo_projection(decision: Decision, goal: Goal) -> dict[str, Any]:
    """The todo that the guard is on. While a turn runs, no change of priority can move it."""
    turn, lane = next(iter(goal.turns), None), decision.lane
    boundary = goal_boundary(goal)
    return {
        "todo_id": turn.todo_id if turn else lane.todo_id if lane else None,
        "workspace_guard": {"held": turn is not None, "turn_key": turn.key if turn else None},
        "goal_boundary": {
            "workspace": boundary.workspace,
            "protected_paths": list(boundary.protected_paths),
            "memory_scopes": list(boundary.memory_scopes),
        },
    }


def _contracts(decision: Decision, goal: Goal) -> dict[str, Any]:
    lane, now = decision.lane, decision.plan.now
    name = _LANES[lane.action] if lane else None
    monitoring = decision.cause in (Cause.MONITOR, Cause.MONITOR_DEBT)
    return {
        "goal_health_ok": all(blocker.cause is not Cause.HEALTH for blocker in decision.blockers),
        "normal_delivery_allowed": name == "work",
        "recovery_allowed": name in ("repair", "replan"),
        "self_repair_allowed": name == "repair",
        "used": spend_document(budget.used(goal, now)),
        "agent_lane_next_action": lane.action.value if lane else None,
        "work_lane_contract": {
            "lane": name or ("monitor" if monitoring else None),
            "todo_id": lane.todo_id if lane else None,
            "uses_fallback": bool(lane and lane.uses_fallback),
            "recent_runs": [kind.value for kind in recent_runs(goal, lane.todo_id)] if lane else [],
            "due_monitor_ids": [monitor.id for monitor in goal.monitors if is_due(monitor, now)],
            "external_monitor_ids": [m.id for m in goal.monitors if not m.spec.has_probe],
        },
        "task_orchestration_contract": {
            "needs": list(lane.needs) if lane else [],
            "after_goals": list(goal.spec.after),
            "pool": goal.spec.quota.pool,
        },
        "selected_todo": selected_todo_projection(decision, goal),
        "notes": [
            *goal.journal.denials,
            *filter(None, [goal.state.branch and goal.state.branch.note]),
        ],
    }


def _execution_obligation(decision: Decision) -> dict[str, Any]:
    chore = decision.chore
    return {
        "should_run": decision.should_run,
        "must": "run_host" if decision.should_run else chore.value if chore else "nothing",
        "spends_quota": decision.should_run,
    }


def _interaction_contract(decision: Decision) -> dict[str, Any]:
    goal = decision.plan.goal
    live = goal if goal is not None and not goal.state.status.has_ended else None
    short = live and live.state.unanswered and budget.reply_shortfall(live, decision.plan.now)
    return {
        "user_action_required": bool(live) and any(b.needs_person for b in decision.blockers),
        "open_gate_ids": [gate.id for gate in live.open_gates] if live else [],
        "unanswered_messages": live.state.unanswered if live else 0,
        "exhausted_reply_limit": short.limit if short else None,
    }


def _scheduler_hint(decision: Decision) -> dict[str, Any]:
    at = decision.wake.at
    immediate = at is not None and at <= decision.plan.now
    return {
        "execution": "immediate" if immediate else "deferred",
        "wake_at": None if immediate else _time(at),
        "wake_on": list(decision.wake.topics),
    }


def _heartbeat_recommendation(decision: Decision) -> dict[str, str]:
    if decision.should_run or decision.chore:
        return {"recommended_mode": "run_now"}
    asleep = "sleep_until_change" if decision.wake.at is None else "sleep_until_due"
    return {"recommended_mode": _HEARTBEAT_MODES.get(decision.action, asleep)}


def _scheduler_detail(decision: Decision) -> dict[str, Any]:
    plan = decision.plan
    monitors = plan.goal.monitors if plan.goal else []
    return {
        **_scheduler_hint(decision),
        "now": format_time(plan.now),
        "hard_gate": not decision.should_run and decision.blockers[0].needs_person,
        "live_workers": len(plan.around.workers) if plan.around else 0,
        "monitors": [
            {"id": m.id, "next_due_at": _time(m.due_at), "errors": m.errors, "error": m.error}
            for m in monitors
        ],
    }


def blocker_document(blocker: Blocker) -> dict[str, Any]:
    remedy = blocker.remedy
    return {
        "cause": blocker.cause.value,
        "action": blocker.action,
        "state": blocker.state,
        "reason": blocker.reason,
        "remedy": remedy.command,
        "remedy_action": remedy.action and {"name": remedy.action, "arguments": remedy.arguments},
        "lifts_at": _time(blocker.lifts_at),
        "lifts_when": blocker.lifts_when or None,
        "rechecked_at": _time(blocker.wake.at) if blocker.lifts_at is None else None,
        "needs_person": blocker.needs_person,
    }


def _time(moment: Millis | None) -> str | None:
    return None if moment is None else format_time(moment)
