"""The client's actions as tasks, for services that have Celery and not LoopX.

A command is data, so it is acknowledged only after its commit. It can therefore arrive twice, and
its task id makes it apply once.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from celery.exceptions import Reject

from loopx.celery import app
from loopx.client import Client
from loopx.errors import BadInput, LoopXError, Unavailable
from loopx.model.text import head, one_line
from loopx.state.fleet import record_refusal

from .lifecycle import runtime

COMMANDS: dict[str, Callable[..., Any]] = {
    "loopx.goal.submit": Client.submit,
    "loopx.goal.show": Client.goal,
    "loopx.goal.list": Client.goals,
    "loopx.goal.pause": Client.pause,
    "loopx.goal.resume": Client.resume,
    "loopx.goal.retry": Client.retry,
    "loopx.goal.cancel": Client.cancel,
    "loopx.goal.remove": Client.remove,
    "loopx.goal.history": Client.history,
    "loopx.goal.logs": Client.logs,
    "loopx.goal.report": Client.report,
    "loopx.goal.prompt": Client.prompt,
    "loopx.todo.add": Client.add_todo,
    "loopx.todo.done": Client.complete_todo,
    "loopx.todo.drop": Client.drop_todo,
    "loopx.gate.list": Client.gates,
    "loopx.gate.approve": Client.approve,
    "loopx.gate.reject": Client.reject,
    "loopx.inbox.send": Client.send_message,
    "loopx.inbox.list": Client.inbox,
    "loopx.pool.set": Client.set_pool,
    "loopx.pool.list": Client.pools,
    "loopx.quota.set": Client.set_quota,
    "loopx.quota.monitor_poll": Client.monitor_poll,
    "loopx.quota.should_run": Client.should_run,
    "loopx.prefer.add": Client.prefer,
    "loopx.prefer.list": Client.preferences,
    "loopx.prefer.revoke": Client.revoke,
    "loopx.feedback": Client.feedback,
    "loopx.status": Client.status,
    "loopx.overview": Client.overview,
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
    action = COMMANDS[name]
    try:
        inspect.signature(action).bind(client, *args, **kwargs)
    except TypeError as error:
        raise BadInput.at(name, str(error)) from None
    return action(client, *args, **kwargs)


def _goal_in(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    _self, *parameters = inspect.signature(COMMANDS[name]).parameters
    given = dict(zip(parameters, args, strict=False)) | kwargs
    goal = given.get("goal")
    named = goal.get("id") if isinstance(goal, dict) else given.get("goal_id")
    return one_line(named) if isinstance(named, str) else None


for _name in COMMANDS:
    app.task(
        run_command,
        name=_name,
        bind=True,
        acks_late=True,
        ignore_result=False,
        throws=(LoopXError,),
    )
