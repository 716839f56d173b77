"""Whether a goal can get further by itself, which is when `loopx run` has a reason to stay."""

from collections.abc import Iterable

from loopx.cli.call import Document
from loopx.cli.render.wording import has_ended
from loopx.client import Client

# Each of these stops the whole goal. A budget counts even if its window will renew it.
_STOP_THE_GOAL = {"pause", "health", "budget", "pool", "provider"}
_STOP_REPLIES = {"pause", "health"}


def all_stuck(client: Client, rows: Iterable[Document]) -> bool:
    """Whether no goal of these summaries can move. None is stuck while a reply is due."""
    left = [row for row in rows if not has_ended(row)]
    if any(_can_move(row) and not _waits_for_goals(row) for row in left):
        return False
    known = _with_dependencies(client, left)
    stuck = {goal_id for goal_id, row in known.items() if not _can_move(row)}
    followers: dict[str, list[str]] = {}
    for row in filter(_waits_for_goals, known.values()):
        for other in row["after"]:
            followers.setdefault(other, []).append(row["id"])
    spreading = list(stuck)
    while spreading:
        newly = set(followers.get(spreading.pop(), ())) - stuck
        stuck |= newly
        spreading += newly
    if not all(row["id"] in stuck for row in left):
        return False
    return not any(_is_about_to_move(client.should_run(row["id"]), row) for row in left)


def _causes(row: Document) -> set[str]:
    return {blocker["cause"] for blocker in row["blockers"]}


def _is_busy(row: Document) -> bool:
    return row["standing"] in ("running", "ready") or row["running"] is not None


def _can_move(row: Document) -> bool:
    """Whether it can go on with no person. One gate, capability or monitor lifting is enough."""
    if _is_busy(row):
        return True
    lifts = any(not blocker["needs_person"] for blocker in row["blockers"])
    return lifts and not _causes(row) & _STOP_THE_GOAL


def _waits_for_goals(row: Document) -> bool:
    return not _is_busy(row) and "dependency" in _causes(row)


def _with_dependencies(client: Client, rows: list[Document]) -> dict[str, Document]:
    known = {row["id"]: row for row in rows}
    while wanted := {o for row in rows if _waits_for_goals(row) for o in row["after"]} - set(known):
        # One that has just ended is about to free its followers, so it must not count as stuck.
        rows = [row for row in client.summaries(wanted, brief=True) if not has_ended(row)]
        known |= {row["id"]: row for row in rows}
    return known


def _is_about_to_move(decision: Document, row: Document) -> bool:
    """Whether the goal has changed since its summary, or only back-off delays a reply."""
    if not decision["ok"] or _causes(decision) != _causes(row):
        return "provider" not in _causes(row) or decision["standing"] in ("running", "ready")
    if not decision["interaction_contract"]["unanswered_messages"] or _causes(row) & _STOP_REPLIES:
        return bool(decision["should_run"])
    first = decision["blockers"][0]
    wake_at = decision["scheduler_hint"]["wake_at"]
    return decision["should_run"] or wake_at not in (None, first["lifts_at"], first["rechecked_at"])
