"""What a goal may touch, and which memories it may recall."""

from msgspec import Struct

from loopx.model.goal import Goal

EVERYWHERE = "all"


class GoalBoundary(Struct, frozen=True):
    workspace: str | None
    protected_paths: tuple[str, ...]
    memory_scopes: tuple[str, ...]
    """Narrowest first."""


def goal_scope(goal_id: str) -> str:
    return f"goal:{goal_id}"


def workspace_scope(workspace: str) -> str:
    return f"workspace:{workspace.rstrip('/')}"


def goal_boundary(goal: Goal) -> GoalBoundary:
    workspace = goal.spec.workspace
    shared = (workspace_scope(workspace),) if workspace else ()
    return GoalBoundary(workspace, goal.spec.protect, (goal_scope(goal.id), *shared, EVERYWHERE))
