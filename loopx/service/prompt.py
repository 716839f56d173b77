"""The request that a host gets, and the prompt that is made from it by a template.

Every list in it is cut to its latest entries, so its size does not grow with the goal's age.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from msgspec.structs import asdict, replace

from loopx.control_plane.goals.metric import shown
from loopx.control_plane.quota.decision import WorkLane
from loopx.control_plane.quota.goal_boundary import goal_boundary
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.should_run_packet import allowance_document
from loopx.errors import Refused
from loopx.model.budget import Allowance
from loopx.model.fleet import Preference
from loopx.model.goal import OBJECTIVE, Goal, Phase
from loopx.model.spec import Command, TodoSpec
from loopx.model.text import command_line, fenced, head, one_line
from loopx.model.workspace import Opening
from loopx.process.environment import redact
from loopx.service.explain import plans
from loopx.service.transitions import require_goal
from loopx.state import memory
from loopx.state.ledger import Ledger

PREFERENCES_RECALLED = 30
LATER_TODOS_NAMED = 20
SCORES_RECALLED = 20
REVIEWED_CHARS = 120_000


def named_todos(goal: Goal) -> list[str]:
    """The ids of the todos whose definitions a turn or the merge queue may need."""
    queued = (entry.turn.todo_id for entry in goal.state.queue if entry.turn.todo_id)
    return [*(work.id for work in goal.work[: LATER_TODOS_NAMED + 1]), *queued]


def build_request(
    goal: Goal,
    lane: WorkLane,
    todos: Mapping[str, TodoSpec],
    preferences: Sequence[Preference],
    *,
    turn_key: str,
    allowance: Allowance,
    opening: Opening,
    patch: str = "",
) -> dict[str, Any]:
    spec, journal, todo = goal.spec, goal.journal, todos.get(lane.todo_id or OBJECTIVE)
    failure, answered = goal.failure_of(lane.todo_id), len(journal.messages) - goal.state.unanswered
    unfinished = (goal.own_draft(lane.todo_id or OBJECTIVE) or journal).unfinished
    later = [work.id for work in goal.work[: LATER_TODOS_NAMED + 1] if work.id != lane.todo_id]
    request = {
        "goal_id": goal.id,
        "todo_id": lane.todo_id,
        "turn_key": turn_key,
        "action": lane.action.value,
        "slot": lane.slot,
        "stall": lane.stall_step and lane.stall_step.value,
        "objective": spec.objective,
        "todo": todo and _todo(todo, lane),
        "later_todos": later,
        "later_todo_texts": [one_line(todos[key].text, 160) for key in later if key in todos],
        "checks": {
            "validate": _line(spec.validate),
            "accept": _line(spec.accept),
            "protect": list(spec.protect),
            "protect_existing": list(spec.protect_existing),
            "in_checkout": goal.accepts_in_checkout and goal.state.branch is not None,
        },
        "parallel": spec.parallel,
        "metric": _metric(goal),
        "review": _review(goal, lane, patch),
        "verified": [
            {"todo": each.about, "summary": each.text, "unchecked": each.unchecked}
            for each in journal.verified
        ],
        "unfinished": unfinished.text if unfinished else "",
        "held_missing": opening.held_missing,
        "conflicts": list(opening.conflicts[:50]),
        "last_failure": failure and {"summary": failure.about, "output": failure.text},
        "set_aside": opening.set_aside or (failure.ref if failure else ""),
        "accept_output": journal.gap if goal.state.phase is Phase.CLOSE_GAP else "",
        "answers": [{"question": a.about, "answer": a.text, "by": a.by} for a in journal.answers],
        "messages": [
            {"by": m.by, "text": m.text, "is_reply": m.is_reply, "waiting": index >= answered}
            for index, m in enumerate(journal.messages)
        ],
        "preferences": [
            {"text": head(each.text, 1000), "source": each.source, "rating": each.rating}
            for each in preferences[-PREFERENCES_RECALLED:]
        ],
        "allowance": allowance_document(allowance),
    }
    template = _template("review.md.j2" if request["review"] else "prompt.md.j2")
    return {
        **request,
        "prompt": template.render(request, host_kind=goal.host_of(lane.reviews).kind),
    }


def next_prompt(ledger: Ledger, goal_id: str) -> str:
    """Render the prompt of the turn that the goal wants next, or of one that is running."""
    snapshot = ledger.read(goal_id)
    goal = require_goal(snapshot)
    goal.state.turn, goal.state.beside = None, []
    if goal.spec.metric is not None and goal.state.metric is None:
        goal.spec = replace(goal.spec, metric=None)  # Its baseline is yet to be measured.
    decision = decide(plans(ledger, [snapshot])[0])
    if (lane := decision.lane or decision.wanted) is None:
        raise Refused.at("goal_id", f"{goal_id} has no turn to take: {decision.reason}")
    found = ledger.definitions(goal_id, [lane.todo_id or OBJECTIVE, *named_todos(goal)])
    todos = {todo_id: definition.spec for todo_id, definition in found.items()}
    stored = memory.stored(ledger.store, goal_boundary(goal).memory_scopes)
    live = [each for each in stored if each.is_live(snapshot.now)]
    request = build_request(
        goal, lane, todos, live, turn_key="", allowance=decision.allowance, opening=Opening()
    )
    return str(request["prompt"])


def _todo(todo: TodoSpec, lane: WorkLane) -> dict[str, Any]:
    text = todo.fallback if lane.uses_fallback else todo.text
    return {"id": todo.id, "text": text, "validate": _line(todo.validate), "context": todo.context}


def _metric(goal: Goal) -> dict[str, Any] | None:
    spec, state = goal.spec.metric, goal.state.metric
    if spec is None or state is None:
        return None
    tried = [asdict(score) for score in state.scores[-SCORES_RECALLED:]]
    return {
        **asdict(spec),
        "command": _line(spec.command),
        "baseline": state.baseline,
        "best": state.best,
        "tried": tried,
    }


def _review(goal: Goal, lane: WorkLane, patch: str) -> dict[str, Any] | None:
    entry, spec = goal.find_entry(lane.reviews), goal.spec.review
    if entry is None or spec is None or entry.outcome.sealed is None:
        return None
    return {
        "instructions": spec.instructions,
        "commit": entry.outcome.sealed.commit,
        "summary": entry.outcome.summary,
        "checks": entry.outcome.detail,
        "diff": head(redact(patch), REVIEWED_CHARS),
        "is_cut": len(patch) > REVIEWED_CHARS,
    }


def _line(command: Command | None) -> str | None:
    return command_line(command) if command else None


@cache
def _template(name: str) -> jinja2.Template:
    # The prompt is Markdown for a model, so nothing in it is escaped as HTML.
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"fenced": fenced, "one_line": one_line, "score": shown}
    environment.globals.clear()
    return environment.from_string(Path(__file__).with_name(name).read_text("utf-8"))
