"""A goal that improves a number: which turns are kept, and when it ends."""

import math
import re

from loopx.control_plane.todos import gates
from loopx.model.change import Change
from loopx.model.goal import OBJECTIVE, GateCause, Goal, MetricState, Phase, Score
from loopx.model.spec import MetricSpec
from loopx.model.text import one_line

SCORES_KEPT = 200
_NUMBER = re.compile(
    r"(?<![\w.])-?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?=\.[0-9]))(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
)


def score_in(output: str) -> float | None:
    """Read the last number that a command printed."""
    numbers = _NUMBER.findall(output)
    score = float(numbers[-1].replace(",", "")) if numbers else math.nan
    return score if math.isfinite(score) else None


def shown(score: float) -> str:
    return f"{score:.12g}"


def objection(goal: Goal, score: float) -> str:
    """Say why work with this score is not kept. Empty if it is."""
    spec, state = goal.spec.metric, goal.state.metric
    if spec is None or state is None:
        return ""
    gain = round(_gain(spec, score, state.best), 12)
    # A turn that mends `accept` need only keep what was gained.
    if gain >= 0 if goal.state.phase is Phase.CLOSE_GAP else gain > 0 and gain >= spec.min_delta:
        return ""
    by = f" by {shown(spec.min_delta)}" if gain > 0 else ""
    return (
        f"the metric scored {shown(score)}, which does not beat the best, {shown(state.best)}{by}"
    )


def note_score(goal: Goal, turn_key: str, score: float | None, summary: str, *, kept: bool) -> None:
    if (state := goal.state.metric) is None or (kept and score is None):
        return
    tried = Score(turn_key, score, kept, one_line(summary, 160))
    state.scores = [*state.scores, tried][-SCORES_KEPT:]
    state.misses = 0 if kept else state.misses + 1
    if kept and score is not None:
        state.best = score


def steer(change: Change) -> None:
    """Once nothing else is open: go on, go to `accept`, or ask about a plateau."""
    goal, spec, state = change.goal, change.goal.spec.metric, change.goal.state.metric
    if spec is None or state is None or goal.has_open_todos or not goal.is_idle:
        return
    if goal.state.phase not in (Phase.PLAN, Phase.PURSUE, Phase.ACCEPT):
        return
    has_plateaued = state.misses >= spec.patience
    is_finished = (
        has_plateaued if spec.target is None else _gain(spec, state.best, spec.target) >= 0
    )
    goal.state.phase = Phase.ACCEPT if is_finished else Phase.PURSUE
    if has_plateaued and not is_finished:
        gates.raise_gate(change, GateCause.PLATEAU, _plateau(spec, state), OBJECTIVE)


def _plateau(spec: MetricSpec, state: MetricState) -> str:
    short = f"short of its target of {shown(spec.target or 0)}"
    turns = f"{state.misses} turn{'s' * (state.misses != 1)}"
    return f"The metric has stayed at {shown(state.best)} for {turns}, {short}. Keep trying?"


def _gain(spec: MetricSpec, score: float, other: float) -> float:
    return other - score if spec.better == "lower" else score - other
