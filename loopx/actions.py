"""The table of actions, from which the Celery tasks, the HTTP routes, roles and MCP tools are made.

An action's name, arguments and description are those of its method of `Client`.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from loopx.client import Client
from loopx.errors import BadInput, Refused
from loopx.service import arguments
from loopx.state.tokens import Role as Role

if TYPE_CHECKING:
    from loopx.inputs.section import Section


class Action(NamedTuple):
    handler: Callable[..., Any]
    role: Role
    """The least that may do it."""
    task: str | None
    """Its Celery task, after "loopx."."""
    route: str
    """Its method, and its path under /api."""

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def read_only(self) -> bool:
        return self.route.startswith("GET ")

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The named arguments that can be sent as JSON."""
        found = inspect.signature(self.handler).parameters.items()
        local = ("self", "on_output")
        return {name: p for name, p in found if name not in local and p.kind is not p.VAR_KEYWORD}


_VIEWER, _APPROVER, _OPERATOR, _ADMIN = Role
_GOAL, _TRIGGER = "/goals/{goal_id}", "/triggers/{trigger_id}"
_TODO, _GATE = _GOAL + "/todos/{todo_id}", _GOAL + "/gates/{gate_id}"
_TABLE = (
    Action(Client.overview, _VIEWER, "overview", "GET /overview"),
    Action(Client.status, _VIEWER, "status", "GET /status"),
    Action(Client.report_since, _VIEWER, "report", "GET /report"),
    Action(Client.goals, _VIEWER, "goal.list", "GET /goals"),
    Action(Client.summaries, _VIEWER, None, "GET /summaries"),
    Action(Client.goal, _VIEWER, "goal.show", f"GET {_GOAL}"),
    Action(Client.wait, _VIEWER, None, f"GET {_GOAL}/wait"),
    Action(Client.should_run, _VIEWER, "quota.should_run", f"GET {_GOAL}/should-run"),
    Action(Client.history, _VIEWER, "goal.history", f"GET {_GOAL}/history"),
    Action(Client.logs, _VIEWER, "goal.logs", f"GET {_GOAL}/logs"),
    Action(Client.report, _VIEWER, "goal.report", f"GET {_GOAL}/report"),
    Action(Client.prompt, _VIEWER, "goal.prompt", f"GET {_GOAL}/prompt"),
    Action(Client.diff, _VIEWER, "goal.diff", f"GET {_GOAL}/diff"),
    Action(Client.inbox, _VIEWER, "inbox.list", f"GET {_GOAL}/inbox"),
    Action(Client.gates, _VIEWER, "gate.list", "GET /gates"),
    Action(Client.pools, _VIEWER, "pool.list", "GET /pools"),
    Action(Client.triggers, _VIEWER, "trigger.list", "GET /triggers"),
    Action(Client.preferences, _VIEWER, "prefer.list", "GET /preferences"),
    Action(Client.approve, _APPROVER, "gate.approve", f"POST {_GATE}/approve"),
    Action(Client.reject, _APPROVER, "gate.reject", f"POST {_GATE}/reject"),
    Action(Client.pause, _OPERATOR, "goal.pause", f"POST {_GOAL}/pause"),
    Action(Client.resume, _OPERATOR, "goal.resume", f"POST {_GOAL}/resume"),
    Action(Client.retry, _OPERATOR, "goal.retry", f"POST {_GOAL}/retry"),
    Action(Client.cancel, _OPERATOR, "goal.cancel", f"POST {_GOAL}/cancel"),
    Action(Client.land, _OPERATOR, "goal.land", f"POST {_GOAL}/land"),
    Action(Client.reject_turn, _OPERATOR, "turn.reject", f"POST {_GOAL}/turns/{{turn}}/reject"),
    Action(Client.add_todo, _OPERATOR, "todo.add", f"POST {_GOAL}/todos"),
    Action(Client.complete_todo, _OPERATOR, "todo.done", f"POST {_TODO}/done"),
    Action(Client.drop_todo, _OPERATOR, "todo.drop", f"POST {_TODO}/drop"),
    Action(Client.send_message, _OPERATOR, "inbox.send", f"POST {_GOAL}/inbox"),
    Action(Client.monitor_poll, _OPERATOR, "quota.monitor_poll", f"POST {_GOAL}/monitor-poll"),
    Action(Client.set_quota, _OPERATOR, "quota.set", f"PATCH {_GOAL}/quota"),
    Action(Client.set_pool, _OPERATOR, "pool.set", "PATCH /pools/{name}"),
    Action(Client.prefer, _OPERATOR, "prefer.add", "POST /preferences"),
    Action(Client.revoke, _OPERATOR, "prefer.revoke", "DELETE /preferences/{preference_id}"),
    Action(Client.feedback, _OPERATOR, "feedback", f"POST {_GOAL}/turns/{{turn_key}}/feedback"),
    Action(Client.pause_trigger, _OPERATOR, "trigger.pause", f"POST {_TRIGGER}/pause"),
    Action(Client.resume_trigger, _OPERATOR, "trigger.resume", f"POST {_TRIGGER}/resume"),
    Action(Client.run_trigger, _OPERATOR, "trigger.run", f"POST {_TRIGGER}/run"),
    Action(Client.remove_trigger, _ADMIN, "trigger.remove", f"DELETE {_TRIGGER}"),
    Action(Client.submit, _ADMIN, "goal.submit", "POST /goals"),
    Action(Client.try_checks, _ADMIN, "goal.try_checks", "POST /try-checks"),
    Action(Client.remove, _ADMIN, "goal.remove", f"DELETE {_GOAL}"),
    Action(Client.prune, _ADMIN, "prune", "POST /prune"),
    Action(Client.export, _ADMIN, None, "GET /export"),
    Action(Client.import_file, _ADMIN, None, "POST /import"),
    Action(Client.tokens, _ADMIN, "token.list", "GET /tokens"),
    Action(Client.create_token, _ADMIN, "token.create", "POST /tokens"),
    Action(Client.revoke_token, _ADMIN, "token.revoke", "DELETE /tokens/{name}"),
)
ACTIONS = {action.name: action for action in _TABLE}


class Forbidden(Refused):
    """The caller's role does not allow the action."""


class Caller(NamedTuple):
    """Someone who acts through HTTP, the page or MCP."""

    name: str
    role: Role
    csrf: str = ""
    """For a session of the page: a random value that every form repeats."""
    request_id: str | None = None

    def may(self, name: str) -> bool:
        return self.role.includes(ACTIONS[name].role)

    def require(self, name: str) -> None:
        self._require(ACTIONS[name].role, name)

    def perform(self, client: Client, name: str, /, **given: Any) -> Any:
        """Do an action under the caller's name, or raise Forbidden."""
        self.require(name)
        if name == "add_todo":  # As the client reads it, whatever the letter case of its fields.
            todo = arguments.todo({field: given[field] for field in given if field != "goal_id"})
            if todo.validate is not None:
                self._require(Role.ADMIN, "A todo's validate is a command, so it")
        action = ACTIONS[name]
        actor = client if action.read_only else client.acting_as(self.name, self.request_id)
        return action.handler(actor, **given)

    def _require(self, role: Role, what: str) -> None:
        if not self.role.includes(role):
            raise Forbidden(f"{what} needs the role {role}, and {self.name} has {self.role}")


@cache
def fields_of(action: Action, without: tuple[str, ...] = ()) -> "type[Section]":
    """A model of the action's arguments, for their schema and their names.

    Text must be text. Other values are the client's to check, so that front ends refuse alike.
    """
    from pydantic import SkipValidation, StrictStr, create_model

    from loopx.inputs.goal_fields import GoalFields, LimitFields, TodoFields
    from loopx.inputs.section import Section

    def kind(name: str, hint: Any) -> Any:
        if hint in (str, str | None):
            return StrictStr
        shown: Any = GoalFields if name == "goal" else hint
        return Annotated[shown, SkipValidation]

    others = {"add_todo": TodoFields, "set_quota": LimitFields, "set_pool": LimitFields}
    base: Any = others.get(action.name, Section)
    fields: dict[str, Any] = {
        name: (
            kind(name, parameter.annotation),
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in action.parameters.items()
        if name not in (*without, *base.model_fields)
    }
    title = f"{action.name.title().replace('_', '')}Fields"
    model: type[Section] = create_model(title, __base__=base, **fields)
    return model


def read_arguments(
    action: Action, data: Mapping[str, Any], without: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Turn a JSON object into an action's arguments. Raises BadInput if a name is wrong."""
    fields, mistakes = fields_of(action, without).read(data)
    if mistakes:
        raise BadInput.of(mistakes)
    given = {name.strip().lower().replace("-", "_").replace(" ", "_"): data[name] for name in data}
    named = action.parameters
    # Null means "left out" for a named argument. The client refuses it for a limit.
    return {
        name: value
        for name, value in given.items()
        if name not in named or name in fields.model_fields_set
    }
