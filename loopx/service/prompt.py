"""The request that a host gets, and the prompt that is made from it by prompt.md.j2.

Every list in it is cut to its latest entries, so its size does not grow with the goal's age.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from loopx.control_plane.quota.decision import WorkLane
from loopx.control_plane.quota.goal_boundary import goal_boundary
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.quota.should_run_packet import allowance_document
from loopx.errors import Refused
from loopx.model.budget import Allowance
from loopx.model.fleet import Preference
from loopx.model.goal import Goal, Phase
from loopx.model.spec import Command, TodoSpec
from loopx.model.text import command_line, fenced, head, one_line
from loopx.service.explain import plans
from loopx.service.transitions import require_goal
from loopx.state import memory
from loopx.state.ledger import Ledger

PREFERENCES_RECALLED = 30
LATER_TODOS_NAMED = 20


def build_request(
    goal: Goal,
    lane: WorkLane,
    todo: TodoSpec | None,
    preferences: Sequence[Preference],
    *,
    turn_key: str,
    allowance: Allowance,
    set_aside: str = "",
    held_missing: str = "",
) -> dict[str, Any]:
    spec, journal = goal.spec, goal.journal
    failure, answered = journal.failure, len(journal.messages) - goal.state.unanswered
    later = (work.id for work in goal.work[: LATER_TODOS_NAMED + 1] if work.id != lane.todo_id)
    request = {
        "goal_id": goal.id,
        "todo_id": lane.todo_id,
        "turn_key": turn_key,
        "action": lane.action.value,
        "stall": lane.stall_step and lane.stall_step.value,
        "objective": spec.objective,
        "todo": todo and _todo(todo, lane),
        "later_todos": list(later),
        "checks": {
            "validate": _line(spec.validate),
            "accept": _line(spec.accept),
            "protect": list(spec.protect),
        },
        "verified": [{"todo": each.about, "summary": each.text} for each in journal.verified],
        "unfinished": journal.unfinished.text if journal.unfinished else "",
        "held_missing": held_missing,
        "last_failure": failure and {"summary": failure.about, "output": failure.text},
        "set_aside": set_aside or (failure.ref if failure else ""),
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
    return {**request, "prompt": _template().render(request, host_kind=spec.host.kind)}


def next_prompt(ledger: Ledger, goal_id: str) -> str:
    """The prompt of the turn that the goal wants next, or of the one that is running."""
    snapshot = ledger.read(goal_id)
    goal = require_goal(snapshot)
    goal.state.turn = None
    decision = decide(plans(ledger, [snapshot])[0])
    if (lane := decision.lane or decision.wanted) is None:
        raise Refused.at("goal_id", f"{goal_id} has no turn to take: {decision.reason}")
    found = ledger.definitions(goal_id, [lane.todo_id] if lane.todo_id else [])
    todo = next((definition.spec for definition in found.values()), None)
    stored = memory.stored(ledger.store, goal_boundary(goal).memory_scopes)
    live = [each for each in stored if each.is_live(snapshot.now)]
    request = build_request(goal, lane, todo, live, turn_key="", allowance=decision.allowance)
    return str(request["prompt"])


def _todo(todo: TodoSpec, lane: WorkLane) -> dict[str, Any]:
    text = todo.fallback if lane.uses_fallback else todo.text
    return {"id": todo.id, "text": text, "validate": _line(todo.validate)}


def _line(command: Command | None) -> str | None:
    return command_line(command) if command else None


@cache
def _template() -> jinja2.Template:
    # The prompt is Markdown for a model, so nothing in it is escaped as HTML.
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"fenced": fenced, "one_line": one_line}
    environment.globals.clear()
    return environment.from_string(Path(__file__).with_name("prompt.md.j2").read_text("utf-8"))
