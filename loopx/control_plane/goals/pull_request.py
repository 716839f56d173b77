"""The rules for a goal that ends at a pull request, or that began at an issue."""

from collections.abc import Iterator

from loopx.control_plane.quota.decision import Blocker
from loopx.model.action import Action
from loopx.model.change import Change
from loopx.model.goal import OBJECTIVE, Goal, Phase
from loopx.model.pull_request import PullRequest, PullState
from loopx.model.units import Millis


def deliver(change: Change, commit: str, evidence: str) -> None:
    """Hand a commit that passed `accept` to the forge. The goal then waits, at no cost."""
    goal = change.goal
    pull = goal.state.pull_request or PullRequest()
    if pull.state is PullState.MERGED:
        pull = PullRequest(earlier=pull.earlier + 1)
    pull.head, pull.changed_at = commit, change.now
    goal.state.pull_request, goal.state.phase = pull, Phase.DELIVERED
    goal.state.ladders.pop(OBJECTIVE, None)
    goal.journal.evidence, goal.journal.gap, goal.journal.failure = evidence, "", None
    summary = "the work is ready for its pull request"
    change.record("delivered", summary=summary, commit=commit, detail=evidence)


def retry(change: Change) -> None:
    """Visit the forge now, whatever went wrong there last."""
    if (pull := change.goal.state.pull_request) is not None:
        pull.setback, pull.taken_in, pull.changed_at = None, "", change.now


def next_look(goal: Goal) -> Millis | None:
    """When the goal last had news for the forge, so that each piece of news rings its alarm.

    A visit sets the alarm for the next poll itself, which leaves a waiting goal unwritten.
    """
    if (pull := goal.state.pull_request) is None:
        return None
    return max(pull.changed_at, goal.tally.since, *(gate.opened_at or 0 for gate in goal.gates))


def blockers(goal: Goal, now: Millis) -> Iterator[Blocker]:
    """What a delivered goal waits for. The forge never holds up work that is still to do."""
    pull = goal.state.pull_request
    if pull is None or goal.state.phase is not Phase.DELIVERED:
        return
    if (setback := pull.setback) is not None:
        reason = f"{setback.obstacle.problem.rstrip('.')}. {setback.obstacle.fix}"
        remedy = f"loopx goal retry {goal.id}"
        if setback.passing:
            yield _waiting(reason, remedy, lifts_at=max(setback.retry_at, now))
        else:
            yield Blocker("health", Action.UNHEALTHY, "blocked", reason, remedy)
    elif pull.number is None or pull.pushed != pull.head or pull.unanswered:
        reason = "the work has passed its checks, and is on its way to the pull request"
        yield _waiting(reason, "celery -A loopx worker", lifts_when="a worker has pushed it")
    else:
        reason = f"the pull request waits for a person to review and merge it: {pull.url}"
        yield _waiting(reason, f"Review and merge {pull.url}")


def document(goal: Goal) -> dict[str, object] | None:
    """The goal's `pull_request`, in JSON. None until one is open."""
    pull = goal.state.pull_request
    if pull is None or pull.number is None:
        return None
    return {"number": pull.number, "url": pull.url, "state": pull.state.value}


def _waiting(
    reason: str, remedy: str, lifts_at: Millis | None = None, lifts_when: str = ""
) -> Blocker:
    return Blocker("pull_request", Action.QUIET, "blocked", reason, remedy, lifts_at, lifts_when)
