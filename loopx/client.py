"""The client: everything that a person or another service can ask of a fleet.

It talks to the ledger itself, so an action is stored when its call returns, with or without a
worker. Every result is plain JSON data. Errors are those of `loopx.errors`.
"""

import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from loopx.control_plane.goals import commands, ending
from loopx.control_plane.goals.document import Document, pool_document
from loopx.control_plane.quota.cli import should_run_document
from loopx.control_plane.todos import gates
from loopx.errors import BadInput, Unavailable
from loopx.model.action import Standing
from loopx.model.budget import Limits
from loopx.model.change import Change
from loopx.model.goal import Archive, TodoStatus
from loopx.model.spec import Submission
from loopx.model.text import one_line
from loopx.service import arguments, lifecycle, preferences, views
from loopx.service.explain import explain
from loopx.service.report import report
from loopx.service.transitions import Actor, apply, no_such_goal
from loopx.settings import Settings, load_settings
from loopx.state import pools
from loopx.state.ledger import Ledger
from loopx.state.store import Store


class Client:
    """Safe to share between threads. What is not given comes from the LOOPX_* variables."""

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        self.settings: Settings = load_settings(redis_url=redis_url, namespace=namespace, home=home)
        self._ledger = Ledger(Store(self.settings))
        self._actor = Actor(arguments.login_name())

    def acting_as(self, name: str, request_id: str | None = None) -> Self:
        """A client whose actions are recorded under `name`.

        With a `request_id`, the same change to a goal applies once, however often it is sent in a
        week.
        """
        other = copy.copy(self)
        request_id = arguments.an_id(request_id, "request_id") if request_id else None
        other._actor = Actor(one_line(arguments.text(name, "by"), 100), request_id)
        return other

    def close(self) -> None:
        self._ledger.store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Goals

    def submit(self, goal: Mapping[str, Any] | Submission) -> str:
        """Validate and store a goal, and return its id. The same goal again changes nothing."""
        submission = goal if isinstance(goal, Submission) else arguments.goal(goal)
        lifecycle.submit(self._ledger, submission, self._actor)
        return submission.id

    def wait(self, goal_id: str, timeout: float | None = None) -> Document:
        """The goal, once it is complete or cancelled. It outlasts an outage of Redis."""
        give_up_at = time.monotonic() + arguments.seconds(timeout, "timeout")
        pause = 0.005
        self._require(goal_id)
        while not self._has_ended(goal_id):
            if (left := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError(f"{goal_id} has not ended: {self.should_run(goal_id)['reason']}")
            time.sleep(min(pause := min(pause * 1.5, 0.25), left))
        return self.goal(goal_id)

    def pause(self, goal_id: str) -> None:
        """No new turn starts. The running one finishes."""
        self._apply(goal_id, commands.pause)

    def resume(self, goal_id: str) -> None:
        self._apply(goal_id, commands.resume)

    def retry(self, goal_id: str) -> None:
        """Clear back-off and health marks, and try `accept` again."""
        self._apply(goal_id, commands.retry)

    def cancel(self, goal_id: str) -> None:
        """End the goal for good, and stop its running turn."""
        self._apply(goal_id, ending.cancel)

    def remove(self, goal_id: str) -> None:
        """Stop the goal and forget it. Its branch and its files stay."""
        lifecycle.remove(self._ledger, arguments.an_id(goal_id), self._actor)

    # Todos, gates and messages

    def add_todo(self, goal_id: str, text: str, **fields: Any) -> str:
        """Returns its id. `fields` are those of a todo in a goal file."""
        spec = arguments.todo({**fields, "text": text})
        self._apply(goal_id, commands.add_todo, archive=True, spec=spec)
        return spec.id

    def complete_todo(self, goal_id: str, todo_id: str) -> None:
        self._close_todo(goal_id, todo_id, TodoStatus.DONE)

    def drop_todo(self, goal_id: str, todo_id: str) -> None:
        self._close_todo(goal_id, todo_id, TodoStatus.DROPPED)

    def gates(self, goal_id: str | None = None, limit: int = 1000) -> list[Document]:
        """The open gates of one goal or of all, each with its evidence."""
        goal_id = None if goal_id is None else arguments.an_id(goal_id)
        return views.open_gates(self._ledger, goal_id, arguments.count(limit, "limit", least=1))

    def approve(self, goal_id: str, gate_id: str, note: str = "") -> None:
        self._answer(gates.approve, goal_id, gate_id, note)

    def reject(self, goal_id: str, gate_id: str, note: str = "") -> None:
        """Drop what the gate holds and pause the goal. At `accept`, the note becomes a todo."""
        self._answer(gates.reject, goal_id, gate_id, note)

    def send_message(self, goal_id: str, text: str) -> None:
        """It gets a reply turn, even if the budget is spent or a gate is open."""
        self._apply(goal_id, commands.send_message, text=arguments.text(text, "text"))

    def inbox(self, goal_id: str) -> list[Document]:
        return views.inbox(self._ledger, arguments.an_id(goal_id))

    def monitor_poll(
        self,
        goal_id: str,
        *,
        todo_id: str | None = None,
        target_key: str | None = None,
        result_hash: str | None = None,
        material_change: bool = False,
        next_agent_todo: str | None = None,
        reason_summary: str | None = None,
        source: str = "quota-monitor",
        turn_instance_id: str | None = None,
        execute: bool = False,
    ) -> Document:
        """Feed a monitor an observation, at no cost. Without `execute` it is a dry run.

        The same `turn_instance_id` again returns the first record, and changes nothing.
        """
        from loopx.service import monitors  # Most commands have no use for run files.

        report = monitors.read_report(
            todo_id=todo_id,
            target_key=target_key,
            result_hash=result_hash,
            material_change=material_change,
            next_agent_todo=next_agent_todo,
            reason_summary=reason_summary,
            source=source,
            turn_instance_id=turn_instance_id or self._actor.request_id,
        )
        goal_id, execute = arguments.an_id(goal_id), arguments.flag(execute, "execute")
        return monitors.feed(self._ledger, goal_id, report, self._actor.name, execute=execute)

    # Budgets

    def set_quota(self, goal_id: str, **limits: Any) -> None:
        """Takes compute, window, turns, tokens, usd, turn_tokens, turn_usd and replies."""
        if not (fields := arguments.limits(limits)):
            raise BadInput.at("quota", "give a limit to change, such as turns, tokens or usd")
        self._apply(goal_id, commands.set_quota, fields=fields)

    def set_pool(self, name: str, **limits: Any) -> Document:
        """Create or change a shared budget: window, turns, tokens, usd, turn_tokens, turn_usd."""
        fields = arguments.limits(limits)
        for field in fields.keys() - Limits.__struct_fields__:
            raise BadInput.at(field, "belongs to a goal's quota, and not to a pool")
        return pool_document(
            pools.set_pool(self._ledger.store, arguments.name(name, "name"), fields)
        )

    def pools(self) -> list[Document]:
        return [pool_document(pool) for pool in pools.all_pools(self._ledger.store)]

    # Memory

    def prefer(
        self,
        text: str,
        *,
        scope: str | None = None,
        goal_id: str | None = None,
        workspace: str | None = None,
        source: str | None = None,
        expires: str | float | None = None,
    ) -> Document:
        """Advice for later prompts. `scope` is goal, workspace or all; `expires` a duration."""
        within = self._scope(scope, goal_id, workspace)
        source = one_line(arguments.text(source, "source"), 100) if source else self._actor.name
        lasts = arguments.duration(expires, "expires")
        return preferences.prefer(self._ledger, arguments.text(text, "text"), within, source, lasts)

    def feedback(
        self, goal_id: str, turn_key: str | int, text: str, *, good: bool, scope: str = "goal"
    ) -> Document:
        """Rate a turn. Later turns in that scope are told, until it is revoked."""
        within, text = self._scope(scope, goal_id, None), arguments.text(text, "text")
        turn = arguments.an_id(str(turn_key) if type(turn_key) is int else turn_key, "turn_key")
        key = preferences.require_turn(self._ledger, goal_id, turn)
        rating = "good" if arguments.flag(good, "good") else "bad"
        return preferences.prefer(self._ledger, text, within, self._actor.name, None, rating, key)

    def preferences(self, goal_id: str | None = None) -> list[Document]:
        return preferences.listed(self._ledger, goal_id and arguments.an_id(goal_id))

    def revoke(self, preference_id: str) -> None:
        preferences.revoke(self._ledger, arguments.an_id(preference_id, "preference_id"))

    # Looking

    def goal(self, goal_id: str) -> Document:
        """The goal file's fields, with its state and every todo."""
        return views.goal(self._ledger, arguments.an_id(goal_id))

    def goals(
        self, *, standing: str | None = None, search: str = "", offset: int = 0, limit: int = 50
    ) -> Document:
        """One page of summaries, newest first, and the `total` whose id contains `search`."""
        if standing is not None and standing not in list(Standing):
            raise BadInput.at("standing", f"use one of {', '.join(Standing)}")
        return views.goal_page(
            self._ledger,
            None if standing is None else Standing(standing),
            arguments.text(search, "search", allow_empty=True),
            arguments.count(offset, "offset"),
            arguments.count(limit, "limit"),
        )

    def summaries(self, goal_ids: Iterable[str]) -> list[Document]:
        """The rows of `goals`, for those of these goals that exist."""
        return views.summaries(self._ledger, arguments.several(goal_ids, "goal_ids"))

    def should_run(self, goal_id: str, include_detail: Sequence[str] = ()) -> Document:
        """The decision, with every blocker and its remedy. An unknown goal has `ok` false."""
        details = arguments.several(include_detail, "include_detail")
        return should_run_document(explain(self._ledger, arguments.an_id(goal_id)), details)

    def status(self) -> Document:
        """The overview with every goal in full: the payload of `build_quota_should_run`."""
        return views.status(self._ledger)

    def overview(self) -> Document:
        """Workers, beat, pools, totals, refused commands, and how many goals stand where."""
        return views.overview(self._ledger)

    def history(self, goal_id: str, *, after: int = 0, latest: int | None = None) -> list[Document]:
        """Events whose `seq` is above `after`, oldest first; at most the `latest` few."""
        latest = None if latest is None else arguments.count(latest, "latest")
        return views.history(
            self._ledger, self._require(goal_id), arguments.count(after, "after"), latest
        )

    def logs(self, goal_id: str, *, after: int = 0) -> Document:
        """Output of hosts and checks. To follow it, pass the returned `cursor` as `after`."""
        return views.logs(self._ledger, self._require(goal_id), arguments.count(after, "after"))

    def report(self, goal_id: str) -> Document:
        return report(self._ledger, arguments.an_id(goal_id))

    def prompt(self, goal_id: str) -> str:
        """What the host would be told in the goal's next turn."""
        from loopx.service.prompt import next_prompt  # Only this needs the template engine.

        return next_prompt(self._ledger, arguments.an_id(goal_id))

    # The whole ledger

    def export(self) -> Iterator[str]:
        """JSON Lines, without their line ends."""
        from loopx.service import transfer

        return transfer.export(self._ledger)

    def import_file(self, path: str | os.PathLike[str]) -> dict[str, int]:
        """Add what an export has and this ledger lacks. Returns how many of each were added."""
        from loopx.service import transfer

        return transfer.import_file(self._ledger, Path(path))

    def _apply(
        self, goal_id: str, action: Callable[..., object], archive: bool = False, **given: Any
    ) -> None:
        def transition(change: Change, todos: Archive) -> None:
            action(change, *([todos] if archive else []), by=self._actor.name, **given)

        operation = self._actor.operation(action.__name__, given)
        apply(self._ledger, arguments.an_id(goal_id), operation, transition, archive=archive)

    def _close_todo(self, goal_id: str, todo_id: str, status: TodoStatus) -> None:
        todo_id = arguments.an_id(todo_id, "todo_id")
        self._apply(goal_id, commands.close_todo, archive=True, todo_id=todo_id, status=status)

    def _answer(self, answer: Callable[..., None], goal_id: str, gate_id: str, note: str) -> None:
        gate_id = arguments.an_id(gate_id, "gate_id")
        note = arguments.text(note, "note", allow_empty=True)
        self._apply(goal_id, answer, archive=True, gate_id=gate_id, note=note)

    def _scope(self, scope: str | None, goal_id: str | None, workspace: str | None) -> str:
        return preferences.scope_of(
            self._ledger,
            scope and arguments.text(scope, "scope"),
            goal_id and arguments.an_id(goal_id),
            workspace and arguments.text(workspace, "workspace"),
        )

    def _require(self, goal_id: str) -> str:
        if self._ledger.status(arguments.an_id(goal_id)) is None:
            raise no_such_goal(goal_id)
        return goal_id

    def _has_ended(self, goal_id: str) -> bool:
        try:
            status = self._ledger.status(goal_id)
        except Unavailable:
            return False
        return status is None or status.has_ended
