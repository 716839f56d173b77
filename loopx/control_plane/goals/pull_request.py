"""The rules for a goal that ends at a pull request, or that began at an issue."""

from collections.abc import Iterable, Iterator

from loopx.control_plane.goals import ending
from loopx.control_plane.quota import remedies
from loopx.control_plane.quota.decision import Blocker, Cause
from loopx.control_plane.todos import board
from loopx.model.change import Change
from loopx.model.goal import OBJECTIVE, Archive, Goal, Phase
from loopx.model.host import Obstacle
from loopx.model.pull_request import PullRequest, PullState, Request, Setback
from loopx.model.spec import TodoSpec
from loopx.model.text import one_line
from loopx.model.units import Millis

FORGE = "the forge"
ENDED = "ended"
"""The key of the comment that says that the goal has ended."""
KEYS_KEPT = 50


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


def hear(change: Change, archive: Archive, requests: Iterable[Request]) -> None:
    """Make a todo of each request, once. A comment answers them when the work is pushed."""
    pull = of(change.goal)
    for request in requests:
        if request.todo_id not in archive.definitions and board.has_room(change.goal):
            board.add_work(change, TodoSpec(request.todo_id, request.text), FORGE)
            summary = one_line(request.title)
            change.record("todo_added", by=FORGE, todo_id=request.todo_id, summary=summary)
            pull.unanswered += (Request(request.todo_id, request.title),)


def opened(change: Change, repository: str, number: int, url: str) -> None:
    pull = of(change.goal)
    pull.repository, pull.number, pull.url, pull.state = repository, number, url, PullState.OPEN
    change.record("pull_request", summary=f"opened {url}", url=url)


def pushed(change: Change, commit: str) -> None:
    pull = of(change.goal)
    pull.pushed = commit
    change.record("pull_request", summary=f"pushed {commit[:12]}", url=pull.url, commit=commit)


def taking_in(change: Change, commit: str, what: str) -> None:
    """The branch is about to change, so the goal has to be proved and delivered again."""
    pull = of(change.goal)
    pull.taken_in, change.goal.state.phase = commit, Phase.ACCEPT
    change.record("pull_request", summary=f"taking in {what}", url=pull.url, commit=commit)


def commented(change: Change, key: str, answers: tuple[Request, ...]) -> None:
    pull = of(change.goal)
    pull.said = (*pull.said, key)[-KEYS_KEPT:]
    pull.unanswered = tuple(each for each in pull.unanswered if each not in answers)
    if answers:
        change.record("pull_request", summary="answered what was asked", url=pull.url)


def merged(change: Change, by: str) -> None:
    """A person's merge accepts the goal as it is, so whatever is still open is dropped."""
    goal, pull = change.goal, of(change.goal)
    pull.state, pull.unanswered = PullState.MERGED, ()
    board.drop_all(change, [todo.id for todo in goal.open_todos()], by, "the work was merged")
    ending.complete(change, f"Merged by {by}: {pull.url}\n\n{goal.journal.evidence}".strip())


def closed(change: Change) -> None:
    of(change.goal).state = PullState.CLOSED
    ending.cancel(change, f"{FORGE}: the pull request was closed")


def withdrawn(change: Change, how: str) -> None:
    """Cancel a goal whose issue no longer asks for it. Only an open pull request is told."""
    pull = of(change.goal)
    ending.cancel(change, f"{FORGE}: issue {pull.issue} {how}")
    if pull.number is None:
        pull.said += (ENDED,)


def set_back(change: Change, obstacle: Obstacle, passing: bool, retry_at: Millis) -> None:
    """Record a failed visit. Only a different failure goes into the history."""
    pull = of(change.goal)
    last = pull.setback
    streak = last.streak + 1 if last else 1
    pull.setback = Setback(obstacle, retry_at, passing, streak)
    if last is None or (last.obstacle, last.passing) != (obstacle, passing):
        change.record("forge_failed", summary=obstacle.problem, detail=obstacle.fix)


def recovered(change: Change) -> None:
    pull = of(change.goal)
    pull.setback = None
    change.record("pull_request", summary="the forge answers again", url=pull.url)


def of(goal: Goal) -> PullRequest:
    assert goal.state.pull_request is not None
    return goal.state.pull_request


def blockers(goal: Goal, now: Millis) -> Iterator[Blocker]:
    """What a delivered goal waits for. The forge never holds up work that is still to do."""
    pull = goal.state.pull_request
    if pull is None or goal.state.phase is not Phase.DELIVERED:
        return
    if (setback := pull.setback) is not None:
        reason = f"{setback.obstacle.problem.rstrip('.')}. {setback.obstacle.fix}"
        remedy = remedies.on_goal("retry", goal.id)
        if setback.passing:
            yield Blocker(Cause.PULL_REQUEST, reason, remedy, max(setback.retry_at, now))
        else:
            yield Blocker(Cause.HEALTH, reason, remedy)
    elif pull.number is None or pull.pushed != pull.head or pull.unanswered:
        reason = "the work has passed its checks, and is on its way to the pull request"
        when = "a worker has pushed it"
        yield Blocker(Cause.PULL_REQUEST, reason, remedies.START_A_WORKER, lifts_when=when)
    else:
        reason = f"the pull request waits for a person to review and merge it: {pull.url}"
        yield Blocker(Cause.PULL_REQUEST, reason, remedies.Remedy(f"Review and merge {pull.url}"))


def document(goal: Goal) -> dict[str, object] | None:
    """The goal's `pull_request`, in JSON. None until one is open."""
    pull = goal.state.pull_request
    if pull is None or pull.number is None:
        return None
    return {"number": pull.number, "url": pull.url, "state": pull.state.value}
