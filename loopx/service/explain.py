"""The decisions that the fleet would make now, for anyone who asks. Nothing here writes."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from loopx.control_plane.goals.cycles import find_cycles
from loopx.control_plane.goals.submission import new_goal
from loopx.control_plane.quota.decision import Cause, Decision, QuotaPlan
from loopx.control_plane.quota.should_run import decide, with_provider
from loopx.control_plane.quota.worst_case import worst_case as worst_case
from loopx.integrations.providers import is_service, provider_named
from loopx.model.goal import Goal
from loopx.model.host import Obstacle
from loopx.model.spec import Submission, is_git_url
from loopx.state.ledger import Ledger
from loopx.state.outside import read_unfinished_links, read_world
from loopx.state.snapshot import Snapshot
from loopx.state.store import write_obstacle


def explain(ledger: Ledger, goal_id: str) -> Decision:
    """Decide as a worker would now, with the provider's answer if this process can get one."""
    (plan,) = plans(ledger, [ledger.read(goal_id)])
    decision = decide(plan)
    wants_a_claim = decision.should_run or decision.chore
    if wants_a_claim and plan.around and (obstacle := write_obstacle(ledger.store)):
        return decide(replace(plan, around=replace(plan.around, obstacle=obstacle)))
    goal = plan.goal
    if goal is None or plan.around is None or (name := goal.spec.quota.provider) is None:
        return decision
    if plan.around.workers and not is_service(name):
        return decision  # The function lives on the workers, which record its last "no".
    goal.state.veto = None
    return with_provider(decide(plan), provider_named(name, ledger.store.settings.provider_timeout))


def plans(ledger: Ledger, snapshots: Sequence[Snapshot]) -> list[QuotaPlan]:
    goals = [snapshot.goal for snapshot in snapshots if snapshot.goal is not None]
    world = read_world(ledger.store, goals, workers=True)
    cycles = find_cycles(read_unfinished_links(ledger.store, goals))

    def plan(snapshot: Snapshot) -> QuotaPlan:
        goal, around = snapshot.goal, None
        if goal is not None:
            obstacle = None if world.workers else _seen_from_here(goal)
            around = replace(
                world.around(goal),
                cycle=cycles.get(goal.id, ()),
                obstacle=obstacle,
                format=snapshot.schema,
            )
        return QuotaPlan(snapshot.goal_id, goal, snapshot.now, around, snapshot.source_hash)

    return [plan(snapshot) for snapshot in snapshots]


def foreseen_obstacles(submission: Submission) -> list[str]:
    """What would make a goal unhealthy on any fleet. A pool's cap may mend one that has a pool."""
    if submission.spec.quota.pool:
        return []
    decision = decide(QuotaPlan(submission.id, new_goal(submission, 0), 0))
    return [blocker.reason for blocker in decision.blockers if blocker.cause is Cause.HEALTH]


def _seen_from_here(goal: Goal) -> Obstacle | None:
    """Guess from this machine what a worker would find, when there is none to ask."""
    workspace, host = goal.spec.workspace, goal.spec.host
    if goal.state.status.has_ended:
        return None
    if workspace and not is_git_url(workspace) and not os.path.isdir(workspace):
        fix = "Create it, correct `workspace`, or start a worker that can see it"
        return Obstacle(f"the workspace {workspace} is not a folder on this machine", fix)
    command = host.command or (host.kind if host.kind in ("claude", "codex") else None)
    if command is None:
        return None
    from loopx.process.environment import missing_program

    if program := missing_program(command, os.environ, None):
        fix = "Install it, correct `host`, or start a worker that has it"
        return Obstacle(f"the host program {program} is not on this machine's PATH", fix)
    return None
