"""Scoped memory: what people prefer, and what they thought of a turn."""

from loopx.control_plane.goals.document import Document, time_or_none
from loopx.control_plane.quota.goal_boundary import (
    EVERYWHERE,
    goal_boundary,
    goal_scope,
    workspace_scope,
)
from loopx.errors import BadInput, NotFound, Refused
from loopx.model.fleet import Preference
from loopx.model.spec import is_git_url
from loopx.model.text import digest, one_line
from loopx.model.units import Millis, format_time
from loopx.service.transitions import require_goal
from loopx.state import memory
from loopx.state.ledger import Ledger

PER_SCOPE = 200


def scope_of(ledger: Ledger, scope: str | None, goal_id: str | None, workspace: str | None) -> str:
    """Name the stored scope: with no `scope`, the narrowest that the other two allow."""
    scope = scope or ("goal" if goal_id else "workspace" if workspace else EVERYWHERE)
    goal = require_goal(ledger.read(goal_id)) if goal_id else None
    if scope == EVERYWHERE:
        return EVERYWHERE
    if scope == "goal":
        if goal is None:
            raise BadInput.at("goal_id", 'the scope "goal" needs a goal')
        return goal_scope(goal.id)
    if scope != "workspace":
        raise BadInput.at("scope", f'"{one_line(scope)}" is unknown. Use goal, workspace or all')
    workspace = workspace or (goal.spec.workspace if goal else None)
    if not workspace or not (workspace.startswith("/") or is_git_url(workspace)):
        problem = "give an absolute folder, a git URL, or a goal that has a workspace"
        raise BadInput.at("workspace", problem)
    return workspace_scope(workspace)


def prefer(
    ledger: Ledger,
    text: str,
    scope: str,
    source: str,
    lasts: Millis | None,
    rating: str | None = None,
    turn_key: str | None = None,
) -> Document:
    """Store a preference. The same text in the same scope renews it."""
    now = ledger.store.now()
    stored = memory.stored(ledger.store, [scope])
    memory.delete(ledger.store, [each for each in stored if not each.is_live(now)])
    preference_id = digest(f"{scope}\n{turn_key}\n{text}", 8)
    if sum(each.is_live(now) and each.id != preference_id for each in stored) >= PER_SCOPE:
        advice = "Revoke some with: loopx prefer revoke ID"
        raise Refused.at("text", f"the scope {scope} has {PER_SCOPE} preferences. {advice}")
    expires_at = None if lasts is None else now + lasts
    preference = Preference(preference_id, text, source, scope, now, expires_at, rating, turn_key)
    memory.save(ledger.store, preference)
    return preference_document(preference)


def listed(ledger: Ledger, goal_id: str | None) -> list[Document]:
    """List the live preferences: all of them, or those that one goal recalls."""
    scopes = goal_boundary(require_goal(ledger.read(goal_id))).memory_scopes if goal_id else None
    stored, now = memory.stored(ledger.store, scopes), ledger.store.now()
    return [preference_document(each) for each in stored if each.is_live(now)]


def revoke(ledger: Ledger, preference_id: str) -> None:
    found = [each for each in memory.stored(ledger.store) if each.id == preference_id]
    if not found:
        problem = f'no preference has the id "{one_line(preference_id)}". See: loopx prefer list'
        raise NotFound.at("preference_id", problem)
    memory.delete(ledger.store, found)


def preference_document(preference: Preference) -> Document:
    return {
        "id": preference.id,
        "text": preference.text,
        "source": preference.source,
        "scope": preference.scope,
        "at": format_time(preference.at),
        "expires_at": time_or_none(preference.expires_at),
        "rating": preference.rating,
        "turn_key": preference.turn_key,
    }
