"""What LoopX writes on the forge. Text that it did not write itself goes in as inert code."""

from collections.abc import Iterator
from typing import NamedTuple

from loopx.control_plane.goals import pull_request
from loopx.control_plane.quota.decision import Decision
from loopx.model.action import Standing
from loopx.model.goal import Archive, Goal, GoalStatus, Phase, TodoStatus
from loopx.model.pull_request import PullState, Request, inert
from loopx.model.spec import TodoKind
from loopx.model.text import digest, fenced, head, one_line, printable, tail
from loopx.model.units import format_time, format_usd

TODOS_LISTED = 100
"""With the cuts below, a description stays under GitHub's 65,536 characters."""

STOPS = {
    Standing.THROTTLED: "for its budget",
    Standing.GATED: "at a gate",
    Standing.UNHEALTHY: "until something is mended",
}


class Comment(NamedTuple):
    key: str
    """Names it among the goal's comments, so that it is posted once."""
    number: int
    text: str
    answers: tuple[Request, ...] = ()


def marker(goal: Goal, key: str) -> str:
    """The hidden last line by which LoopX knows a comment or a pull request as its own."""
    life = f"{goal.id} {goal.state.created_at} {pull_request.of(goal).earlier}"
    return hidden(f"{life} {key}")


def hidden(key: str) -> str:
    return f"<!-- loopx {digest(key, 20)} -->"


def title(goal: Goal) -> str:
    return inert(one_line(goal.spec.objective.strip().partition("\n")[0], 120)) or goal.id


def description(goal: Goal, archive: Archive) -> str:
    pull, spent = pull_request.of(goal), goal.state.spent
    parts = [f"Closes #{pull.issue}"] if pull.issue else []
    parts += ["## Objective", _block(head(goal.spec.objective, 10_000))]
    if todos := list(_todo_lines(archive)):
        more = [f"- and {len(todos) - TODOS_LISTED:,} more"] if len(todos) > TODOS_LISTED else []
        parts += ["## Todos", "\n".join(todos[:TODOS_LISTED] + more)]
    parts.append("## Checks")
    if goal.spec.accept is not None:
        parts.append(f"`accept` passed on {pull.head}.")
    if goal.journal.evidence:
        parts.append(_block(tail(goal.journal.evidence, 6_000)))
    elif goal.spec.accept is None:
        parts.append("No check has passed on this work.")
    turns = "1 turn" if spent.turns == 1 else f"{spent.turns:,} turns"
    parts += ["## Cost", f"{turns}, {spent.tokens:,} tokens, {format_usd(spent.micros)}"]
    parts.append(
        f"This is the LoopX goal `{goal.id}`. To have it changed, request changes in a review, "
        "or start a comment with `/loopx`."
    )
    return "\n\n".join([*parts, marker(goal, "description")])


def owed_comments(goal: Goal, decision: Decision | None) -> list[Comment]:
    """The comments that the goal's state calls for, and that have not been posted.

    Only a goal that has stopped needs its decision, which says why.
    """
    return [
        each for each in _comments(goal, decision) if each.key not in pull_request.of(goal).said
    ]


def _comments(goal: Goal, decision: Decision | None) -> Iterator[Comment]:
    pull, state = pull_request.of(goal), goal.state
    if (number := pull.number or pull.issue) is None:
        return
    is_delivered = state.phase is Phase.DELIVERED
    has_begun = state.spent.turns or is_delivered or goal.tally.standing is Standing.RUNNING
    if state.status.has_ended:
        if pull.state in (PullState.UNOPENED, PullState.OPEN):
            yield Comment(pull_request.ENDED, number, _ending(goal))
        return
    if pull.issue and pull.number is None and has_begun:
        yield Comment("started", pull.issue, f"LoopX has started on this, as the goal `{goal.id}`.")
    if pull.unanswered and is_delivered and pull.pushed == pull.head:
        key = f"answer {digest(' '.join(each.todo_id for each in pull.unanswered))}"
        yield Comment(key, number, _answer(goal), pull.unanswered)
    if decision is not None and (stop := STOPS.get(decision.standing)):
        yield _stopped(goal, decision, number, stop)


def _stopped(goal: Goal, decision: Decision, number: int, stop: str) -> Comment:
    """One comment for each gate, and one for any other stop until the goal has had a turn."""
    blocker = decision.blockers[0]
    key = f"{stop} {goal.state.spent.turns}"
    lifts = "This lifts it:"
    if decision.standing is Standing.GATED:
        key = f"{stop} {goal.open_gates[0].id} {goal.open_gates[0].opened_at}"
    elif blocker.lifts_at is not None:  # A budget that renews stops the goal again and again.
        key, lifts = stop, f"It goes on by itself at {format_time(blocker.lifts_at)}, or now with:"
    why = f"The goal `{goal.id}` has stopped {stop}:"
    return Comment(
        key,
        number,
        "\n\n".join((why, _block(blocker.reason), lifts, _block(blocker.remedy.command))),
    )


def _answer(goal: Goal) -> str:
    pull = pull_request.of(goal)
    summaries = {remark.about: remark.text for remark in goal.journal.verified}
    parts = [f"The branch is at {pull.head}, and has passed the goal's checks. This answers:"]
    for request in pull.unanswered[:TODOS_LISTED]:
        parts.append(f"- {_span(request.title)}")
        if summary := summaries.get(request.todo_id):
            parts.append(_block(summary))
    return "\n\n".join(parts)


def _ending(goal: Goal) -> str:
    if goal.state.status is GoalStatus.CANCELLED:
        return f"The goal `{goal.id}` was cancelled, so LoopX does no more here."
    where = "The base needed no change" if goal.spec.land == "pr" else f"See `loopx diff {goal.id}`"
    return f"The goal `{goal.id}` is complete. {where}."


def _todo_lines(archive: Archive) -> Iterator[str]:
    for todo_id, todo in sorted(archive.definitions.items(), key=lambda item: item[1].position):
        closure = archive.closures.get(todo_id)
        if todo.spec.kind is TodoKind.WORK:
            line = _span(todo.spec.text.strip().partition("\n")[0])
            if closure is None:
                yield f"- [ ] {line}"
            elif closure.status is TodoStatus.DONE:
                yield f"- [x] {line}{' (unchecked)' if closure.unchecked else ''}"
            else:
                yield f"- ~~{line}~~ (dropped)"


def _block(text: str) -> str:
    return fenced(inert(printable(text)))


def _span(text: str) -> str:
    return "`" + (inert(one_line(text, 200)).replace("`", "'") or " ") + "`"
