"""What a decision tells a goal to do."""

from enum import StrEnum


class Action(StrEnum):
    UNKNOWN_GOAL = "unknown_goal"
    TERMINAL = "terminal_no_follow_up"
    PAUSED = "stop_until_explicit_resume"
    GUARD_WAIT = "workspace_guard_wait"
    UNHEALTHY = "blocked_health"
    REPLY = "inbox_reply"
    THROTTLED = "throttled_skip"
    PROVIDER_UNAVAILABLE = "provider_unavailable"
    QUIET = "quiet_noop"
    MONITOR_DUE = "monitor_due"
    STALL_REPAIR = "stall_repair"
    PROJECTION_REPAIR = "projection_repair"
    REPLAN = "autonomous_replan"
    RUN = "run_now"
    REVIEW = "review"
    GATE = "operator_gate"
    CAPABILITY_WAIT = "capability_wait"
    MONITOR_QUIET = "monitor_quiet_skip"


class Standing(StrEnum):
    """Where a goal stands, in one word. The ledger indexes goals by it."""

    RUNNING = "running"
    READY = "ready"
    WAITING = "waiting"
    GATED = "gated"
    THROTTLED = "throttled"
    UNHEALTHY = "unhealthy"
    BLOCKED = "blocked"
    PAUSED = "paused"
    COMPLETE = "complete"
    CANCELLED = "cancelled"


def normal_action(name: str) -> str:
    """Normalise an action's name: hyphens are underscores, and `run` is short for `run_now`."""
    plain = name.strip().lower().replace("-", "_")
    return Action.RUN.value if plain == "run" else plain
