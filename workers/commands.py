"""The table's actions as tasks, for services that have Celery and not LoopX.

A command is data, so it is acknowledged only after its commit. It can therefore arrive twice, and
its task id makes it apply once.
"""

import inspect
from functools import cache
from typing import Any

from celery.exceptions import Reject

from loopx.actions import ACTIONS
from loopx.celery import app
from loopx.client import Client
from loopx.errors import BadInput, LoopXError, Unavailable
from loopx.model.text import head, one_line
from loopx.state.fleet import record_refusal

from .lifecycle import runtime

COMMANDS = {f"loopx.{action.task}": action for action in ACTIONS.values() if action.task}

# These can run for minutes. They would block other commands, and Redis would deliver them again.
_SLOW = ("land", "reject_turn", "try_checks", "run_trigger", "prune")
_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {"lane": "monitors", "acks_late": False} for name in _SLOW},
    "create_token": {"resultrepr_maxsize": 1},  # Keeps the secret out of the log and Flower.
}


@cache
def _client() -> Client:
    return Client()


def run_command(task: Any, *args: Any, by: str = "celery", **kwargs: Any) -> Any:
    while True:
        try:
            return _call(task.name, _client().acting_as(by, task.request.id), args, kwargs)
        except BadInput as error:
            # Its sender may not be listening for a result.
            goal_id = _goal_in(task.name, args, kwargs)
            record_refusal(runtime().store, task.name, goal_id, head(str(error), 2000))
            raise
        except Unavailable:
            if runtime().leaving.wait(0.5):
                raise Reject(requeue=True) from None


def _call(name: str, client: Client, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handler = COMMANDS[name].handler
    try:
        bound = inspect.signature(handler).bind(client, *args, **kwargs)
    except TypeError as error:
        raise BadInput.at(name, str(error)) from None
    if bound.arguments.get("on_output") is not None:
        raise BadInput.at("on_output", "is a function, which a task cannot carry. Leave it out")
    return handler(client, *args, **kwargs)


def _goal_in(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    given = dict(zip(COMMANDS[name].parameters, args, strict=False)) | kwargs
    goal = given.get("goal")
    named = goal.get("id") if isinstance(goal, dict) else given.get("goal_id")
    return one_line(named) if isinstance(named, str) else None


for _name, _action in COMMANDS.items():
    _options = {"acks_late": True, "ignore_result": False, **_OPTIONS.get(_action.name, {})}
    app.task(run_command, name=_name, bind=True, throws=(LoopXError,), **_options)
