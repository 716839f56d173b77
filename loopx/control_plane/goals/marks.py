"""Marks that a worker leaves on a goal, for what only a worker can find out."""

from msgspec.structs import replace

from loopx.control_plane.scheduler.backoff import doubling
from loopx.model.change import Change
from loopx.model.goal import HealthMark, Veto
from loopx.model.host import Obstacle
from loopx.model.text import one_line
from loopx.model.units import MINUTE, SECOND


def mark_unhealthy(change: Change, obstacle: Obstacle, earlier: HealthMark | None) -> None:
    """Stop the goal for an obstacle. A worker looks again by itself, less and less often."""
    obstacle = Obstacle(one_line(obstacle.problem, 600), one_line(obstacle.fix, 400))
    streak = earlier.streak + 1 if earlier else 1
    recheck_at = change.now + doubling(30 * SECOND, streak)
    change.goal.state.health = HealthMark(obstacle, recheck_at, streak)
    if earlier is None or earlier.obstacle != obstacle:
        change.record("unhealthy", summary=obstacle.problem, fix=obstacle.fix)


def mark_vetoed(change: Change, veto: Veto, earlier: Veto | None) -> None:
    streak = earlier.streak + 1 if earlier else 1
    recheck_at = change.now + doubling(SECOND, streak, MINUTE)
    change.goal.state.veto = replace(veto, recheck_at=recheck_at, streak=streak)
    if earlier is None or earlier.action != veto.action:
        change.record("vetoed", action=veto.action, summary=veto.reason)
