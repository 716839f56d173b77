"""The client: everything that a person or another service can ask of a fleet.

Services that few commands need are imported inside their methods, so that the rest start quickly.
"""

import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from loopx.control_plane.goals import commands, ending
from loopx.control_plane.goals.document import Document as Document
from loopx.control_plane.quota.cli import should_run_document
from loopx.control_plane.todos import gates
from loopx.errors import BadInput, Unavailable
from loopx.model.action import Standing
from loopx.model.budget import Limits
from loopx.model.change import Change
from loopx.model.goal import Archive, TodoStatus
from loopx.model.spec import Submission, Template
from loopx.model.text import one_line
from loopx.service import arguments, lifecycle, preferences, report, tokens, versions, views
from loopx.service.explain import explain
from loopx.service.transitions import Actor, apply, no_such_goal
from loopx.settings import Settings, load_settings
from loopx.state import pools
from loopx.state.ledger import Ledger
from loopx.state.store import Store

OnOutput = Callable[[str, str], None]
"""Is told the name of a running check, and a piece of its output."""


class Client:
    """Acts on a fleet's ledger, with or without a worker. It is safe to share between threads.

    An action is stored when its call returns, and every result is plain JSON data. A duration is
    a number of seconds, or text such as "12h". Any method can raise these, from `loopx.errors`:

    - `BadInput`: an argument is wrong, and nothing changed. Its `mistakes` name the fields.
    - `NotFound`, a kind of `BadInput`: nothing has that id.
    - `Refused`, another: the present state rules it out. Each method says when.
    - `Unavailable`: Redis cannot be reached. A write may have applied: see `acting_as`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        """What is not given comes from LOOPX_REDIS_URL, LOOPX_NAMESPACE and LOOPX_HOME."""
        self.settings: Settings = load_settings(redis_url=redis_url, namespace=namespace, home=home)
        self._ledger = Ledger(Store(self.settings))
        self._actor = Actor(arguments.login_name())

    def acting_as(self, name: str, request_id: str | None = None) -> Self:
        """Return a client whose actions are recorded under `name`.

        With a `request_id`, the same change to a goal applies once, however often it is sent in a
        week.
        """
        other = copy.copy(self)
        request_id = arguments.an_id(request_id, "request_id") if request_id else None
        other._actor = Actor(one_line(arguments.text(name, "by"), 100), request_id)
        return other

    def close(self) -> None:
        """Close the connections to Redis."""
        self._ledger.store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Goals

    def submit(self, goal: Mapping[str, Any] | Submission) -> str:
        """Validate and store a goal, and return its id.

        `goal` has the fields of a goal file, with an absolute path or a URL as its workspace. The
        same goal again changes nothing, and an edited one keeps its progress. One that has a
        `trigger` is stored as a template.
        """
        submission = arguments.goal(goal)
        if isinstance(submission, Template):
            from loopx.service import triggers

            triggers.store(self._ledger, submission, self._actor)
        else:
            lifecycle.submit(self._ledger, submission, self._actor)
        return submission.id

    def try_checks(
        self, goal: Mapping[str, Any] | Submission, on_output: OnOutput | None = None
    ) -> list[Document]:
        """Run a goal's `setup` and checks on its untouched base, with no host and nothing stored.

        They run on this machine. Returns each one's `name`, `command`, `passed` and `output`.
        """
        from loopx.service import trial

        return trial.try_checks(self.settings, arguments.goal(goal), on_output)

    def wait(self, goal_id: str, timeout: float | None = None) -> Document:
        """Return the goal once it is complete or cancelled, through any outage of Redis.

        Raises TimeoutError after `timeout` seconds.
        """
        give_up_at = time.monotonic() + arguments.seconds(timeout, "timeout")
        pause = 0.005
        self._require(goal_id)
        while not self._has_ended(goal_id):
            if (left := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError(f"{goal_id} has not ended: {self.should_run(goal_id)['reason']}")
            time.sleep(min(pause := min(pause * 1.5, 0.25), left))
        return self.goal(goal_id)

    def pause(self, goal_id: str) -> None:
        """Start no new turn. Running turns finish. Refused once the goal has ended."""
        self._apply("pause", goal_id, commands.pause)

    def resume(self, goal_id: str) -> None:
        """Lift a pause. Refused once the goal has ended."""
        self._apply("resume", goal_id, commands.resume)

    def retry(self, goal_id: str) -> None:
        """Clear back-off and health marks, and try `accept` again.

        A complete goal that could not land goes back to its host. Otherwise it is refused once the
        goal has ended.
        """
        self._apply("retry", goal_id, commands.retry)

    def cancel(self, goal_id: str) -> None:
        """End the goal for good, and stop its running turns. Refused if it is complete."""
        self._apply("cancel", goal_id, ending.cancel)

    def remove(self, goal_id: str) -> None:
        """Stop the goal and forget it. Its branch and its files stay.

        Refused if a turn has not stopped within two leases. The goal is then cancelled.
        """
        lifecycle.remove(self._ledger, arguments.an_id(goal_id), self._actor)

    # Todos, gates and messages

    def add_todo(self, goal_id: str, text: str, **fields: Any) -> str:
        """Add work, and return its id. It reopens a complete goal.

        `fields` are those of a todo in a goal file. Refused if the goal is cancelled, or if a
        different todo has that id.
        """
        spec = arguments.todo({**fields, "text": text})
        self._apply("add_todo", goal_id, commands.add_todo, archive=True, spec=spec)
        return spec.id

    def complete_todo(self, goal_id: str, todo_id: str) -> None:
        """Mark a todo or a monitor done, without its checks. Refused if it was dropped."""
        self._close_todo(goal_id, todo_id, TodoStatus.DONE)

    def drop_todo(self, goal_id: str, todo_id: str) -> None:
        """Give up a todo or a monitor. Refused if it is done."""
        self._close_todo(goal_id, todo_id, TodoStatus.DROPPED)

    def gates(self, goal_id: str | None = None, limit: int = 1000) -> list[Document]:
        """List the open gates of one goal or of all, longest waiting first, with their evidence."""
        goal_id = None if goal_id is None else arguments.an_id(goal_id)
        return views.open_gates(self._ledger, goal_id, arguments.count(limit, "limit", least=1))

    def approve(
        self, goal_id: str, gate_id: str, note: str = "", *, if_version: str | None = None
    ) -> None:
        """Approve a gate, so that the work behind it goes on. `note` reaches the next prompt.

        Refused unless the gate is open, or if its `version` is no longer `if_version`.
        """
        self._answer("approve", gates.approve, goal_id, gate_id, note, if_version)

    def reject(
        self, goal_id: str, gate_id: str, note: str = "", *, if_version: str | None = None
    ) -> None:
        """Reject a gate: drop the work behind it, and pause the goal.

        At the gate `accept`, `note` is required and becomes a todo. Refused unless the gate is
        open, or if its `version` is no longer `if_version`.
        """
        self._answer("reject", gates.reject, goal_id, gate_id, note, if_version)

    def send_message(self, goal_id: str, text: str) -> None:
        """Send a message, which gets a reply turn even if the budget is spent or a gate is open.

        Refused once the goal has ended, or while too many messages wait for a reply.
        """
        text = arguments.text(text, "text")
        self._apply("send_message", goal_id, commands.send_message, text=text)

    def inbox(
        self, goal_id: str, *, before: int | None = None, latest: int | None = None
    ) -> list[Document]:
        """List messages and replies, oldest first: the `latest` few numbered below `before`."""
        return views.inbox(
            self._ledger, arguments.an_id(goal_id), arguments.span(0, before, latest)
        )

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

        `todo_id` or `target_key` names the monitor, and `reason_summary` is what was seen. That is
        a change if `material_change` says so or `result_hash` differs from the last, and
        `next_agent_todo` is then the work to add. The same `turn_instance_id` again returns the
        first record. Refused unless the monitor is open.
        """
        from loopx.service import monitors

        seen = monitors.read_report(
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
        return monitors.feed(self._ledger, goal_id, seen, self._actor.name, execute=execute)

    # The branch

    def diff(
        self, goal_id: str, turn: str | int | None = None, *, path: str | None = None
    ) -> Document:
        """Return the whole patch of a goal's branch against its base, or of one turn.

        `turn` is a number or a key from the history, and `path` picks one file. The result has the
        `patch`, the same by `files`, and its `commit`. Refused if there is no branch, or if this
        machine cannot reach it.
        """
        from loopx.service import branches

        event = None if turn is None else self._turn(goal_id, turn, "turn")
        return branches.diff(self._ledger, arguments.an_id(goal_id), event, path)

    def reject_turn(self, goal_id: str, turn: str | int, note: str) -> Document:
        """Revert a turn on the branch, reopen its todo, and tell the next turn `note`.

        `turn` is a number or a key from the history. `reverted` is false if the revert conflicts
        or fails the checks, which leaves it to the next turn. Refused if the turn did not count.
        """
        from loopx.service import landing

        key, note = self._turn(goal_id, turn, "turn")["turn_key"], arguments.text(note, "note")
        return landing.reject_turn(self._ledger, goal_id, key, note, self._actor)

    def land(
        self,
        goal_id: str,
        squash: bool = False,
        on_output: OnOutput | None = None,
        *,
        if_version: str | None = None,
    ) -> Document:
        """Merge a goal onto today's base, run its checks on the result, and then move the base.

        `squash` makes one commit of it. On a conflict or a failed check, `landed` is false and
        `reason` says why. Refused unless the goal is complete and has a branch, or if that
        branch's `commit` is no longer `if_version`.
        """
        from loopx.service import landing

        goal_id, squash = arguments.an_id(goal_id), arguments.flag(squash, "squash")
        return landing.land(self._ledger, goal_id, self._actor, squash, on_output, if_version)

    # Budgets

    def set_quota(self, goal_id: str, *, if_version: str | None = None, **limits: Any) -> None:
        """Change the limits that are given, and keep the others. "unlimited" lifts one.

        They are compute, window, turns, tokens, usd, turn_tokens, turn_usd and replies. Refused if
        the goal's `quota_version` is no longer `if_version`.
        """
        if not (fields := arguments.limits(limits)):
            raise BadInput.at("quota", "give a limit to change, such as turns, tokens or usd")
        unchanged = versions.same_quota(if_version)
        self._apply("set_quota", goal_id, commands.set_quota, check=unchanged, fields=fields)

    def set_pool(self, name: str, *, if_version: str | None = None, **limits: Any) -> Document:
        """Create or change a shared budget, and return it.

        Its limits are window, turns, tokens, usd, turn_tokens and turn_usd. Refused if its
        `version` is no longer `if_version`.
        """
        name, fields = arguments.name(name, "name"), arguments.limits(limits)
        for field in fields.keys() - Limits.__struct_fields__:
            raise BadInput.at(field, "belongs to a goal's quota, and not to a pool")
        unchanged = versions.same_pool(if_version, name)
        return views.pool(pools.set_pool(self._ledger.store, name, fields, unchanged))

    def pools(self) -> list[Document]:
        """List the shared budgets, with what is used and reserved."""
        return [views.pool(pool) for pool in pools.all_pools(self._ledger.store)]

    # Triggers

    def triggers(self) -> list[Document]:
        """List the templates, and when each submits a goal."""
        from loopx.service import triggers

        return triggers.listed(self._ledger)

    def pause_trigger(self, trigger_id: str) -> Document:
        """Stop a template from submitting goals. Those that it has submitted go on."""
        from loopx.service import triggers

        return triggers.pause(self._ledger, arguments.an_id(trigger_id, "trigger_id"), self._actor)

    def resume_trigger(self, trigger_id: str) -> Document:
        """Let a paused template submit goals again."""
        from loopx.service import triggers

        return triggers.resume(self._ledger, arguments.an_id(trigger_id, "trigger_id"), self._actor)

    def remove_trigger(self, trigger_id: str) -> None:
        """Forget a template. The goals that it has submitted stay."""
        from loopx.service import triggers

        triggers.remove(self._ledger, arguments.an_id(trigger_id, "trigger_id"), self._actor)

    def run_trigger(self, trigger_id: str) -> Document:
        """Fire a template now. Returns the goals that it `started`, or why it was `skipped`."""
        from loopx.service import triggers

        return triggers.run(self._ledger, arguments.an_id(trigger_id, "trigger_id"), self._actor)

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
        """Store advice for later prompts, and return it with its `id`.

        `scope` is goal, workspace or all: by default the narrowest that `goal_id` and `workspace`
        allow. `source` defaults to who acts, and `expires` is a duration. Refused if the scope is
        full.
        """
        within = self._scope(scope, goal_id, workspace)
        source = one_line(arguments.text(source, "source"), 100) if source else self._actor.name
        lasts = None if expires is None else arguments.duration(expires, "expires")
        return preferences.prefer(self._ledger, arguments.text(text, "text"), within, source, lasts)

    def feedback(
        self, goal_id: str, turn_key: str | int, text: str, *, good: bool, scope: str = "goal"
    ) -> Document:
        """Rate a turn, by its number or key. Later turns in `scope` are told, as by `prefer`."""
        within, text = self._scope(scope, goal_id, None), arguments.text(text, "text")
        key = self._turn(goal_id, turn_key, "turn_key")["turn_key"]
        rating = "good" if arguments.flag(good, "good") else "bad"
        return preferences.prefer(self._ledger, text, within, self._actor.name, None, rating, key)

    def preferences(self, goal_id: str | None = None) -> list[Document]:
        """List all preferences and feedback, or those that reach one goal."""
        return preferences.listed(self._ledger, goal_id and arguments.an_id(goal_id))

    def revoke(self, preference_id: str) -> None:
        """Withdraw a preference or feedback, from the next turn on."""
        preferences.revoke(self._ledger, arguments.an_id(preference_id, "preference_id"))

    # Looking

    def goal(self, goal_id: str) -> Document:
        """Return a goal's fields, with its state, its branch and every todo."""
        return views.goal(self._ledger, arguments.an_id(goal_id))

    def goals(
        self,
        *,
        standing: str | None = None,
        search: str = "",
        offset: int = 0,
        limit: int = 50,
        brief: bool = False,
    ) -> Document:
        """List one page of goals' summaries, newest first, with the `total` that match.

        `standing` is a word such as running, gated or complete, and `search` is part of an id.
        `brief` leaves out the branch and the counts of done and dropped todos, which cost more.
        """
        if standing is not None and standing not in list(Standing):
            raise BadInput.at("standing", f"use one of {', '.join(Standing)}")
        return views.goal_page(
            self._ledger,
            None if standing is None else Standing(standing),
            arguments.text(search, "search", allow_empty=True),
            arguments.count(offset, "offset"),
            arguments.count(limit, "limit"),
            brief=arguments.flag(brief, "brief"),
        )

    def summaries(self, goal_ids: Iterable[str], *, brief: bool = False) -> list[Document]:
        """Return the summaries that `goals` lists, for those of these goals that exist."""
        wanted = arguments.several(goal_ids, "goal_ids")
        return views.summaries(self._ledger, wanted, brief=arguments.flag(brief, "brief"))

    def should_run(self, goal_id: str, include_detail: Sequence[str] = ()) -> Document:
        """Say why a goal is or is not running, with every blocker and its remedy.

        `include_detail` may name "scheduler". For an unknown goal, `ok` is false.
        """
        details = arguments.several(include_detail, "include_detail")
        return should_run_document(explain(self._ledger, arguments.an_id(goal_id)), details)

    def status(self) -> Document:
        """Return the overview with every goal in full: the payload of `build_quota_should_run`."""
        return {**self.overview(), "goals": list(views.every_goal(self._ledger))}

    def status_json(self) -> Iterator[str]:
        """Yield the JSON of `status` in pieces, in memory that does not grow with the fleet."""
        return views.status_json(self._ledger)

    def overview(self) -> Document:
        """Return the fleet's workers, pools and totals, and how many goals stand where."""
        return views.overview(self._ledger)

    def history(
        self, goal_id: str, *, after: int = 0, before: int | None = None, latest: int | None = None
    ) -> list[Document]:
        """List a goal's events, oldest first.

        They are those whose `seq` is between `after` and `before`, or only the `latest` few.
        """
        span = arguments.span(after, before, latest)
        return views.history(self._ledger, self._require(goal_id), span)

    def logs(
        self, goal_id: str, *, after: int = 0, before: int | None = None, latest: int | None = None
    ) -> Document:
        """Return the output of hosts and checks, as `chunks` numbered `start` + 1 to `cursor`.

        The arguments are those of `history`. To follow the log, pass `cursor` as `after`. The first
        `dropped` chunks are no longer kept.
        """
        span = arguments.span(after, before, latest)
        return views.logs(self._ledger, self._require(goal_id), span)

    def report(self, goal_id: str) -> Document:
        """Report what a goal cost in time, money and attention, and how its work was checked."""
        return report.of_goal(self._ledger, arguments.an_id(goal_id))

    def report_since(self, since: str | float = "12h", limit: int = 100) -> Document:
        """Report what every goal did and cost in a recent period, and which need a person.

        `since` is a duration. `limit` bounds the goals that are listed, and not the totals.
        """
        period = arguments.duration(since, "since")
        return report.of_period(self._ledger, period, arguments.count(limit, "limit"))

    def prompt(self, goal_id: str) -> str:
        """Return what the host would be told in the goal's next turn."""
        from loopx.service.prompt import next_prompt

        return next_prompt(self._ledger, arguments.an_id(goal_id))

    # Tokens

    def create_token(self, name: str, role: str, expires: str | float | None = None) -> Document:
        """Make a named token for the API and the page. Its secret, `token`, is shown only here.

        `role` is viewer, approver, operator or admin, and `expires` is a duration. Refused if a
        token has that name.
        """
        name, granted = arguments.name(name, "name"), tokens.role_named(role)
        lasts = None if expires is None else arguments.duration(expires, "expires")
        return tokens.create(self._ledger.store, name, granted, lasts, self._actor.name)

    def tokens(self) -> list[Document]:
        """List the named tokens, without their secrets."""
        return tokens.listed(self._ledger.store)

    def revoke_token(self, name: str) -> None:
        """End a token and its sessions, at once and on every server."""
        tokens.revoke(self._ledger.store, arguments.an_id(name, "name"))

    # The whole ledger

    def prune(
        self, older_than: str | float = "30d", dry_run: bool = False, force: bool = False
    ) -> Document:
        """Remove the goals that ended `older_than` ago, with their folders and spare refs.

        Branches always stay, and so does work that is on none unless `force` is true. Returns the
        goals that were `pruned`, and what was `removed` and `kept`. `dry_run` changes nothing.
        """
        from loopx.service import pruning

        return pruning.prune(
            self._ledger,
            arguments.duration(older_than, "older_than"),
            dry_run=arguments.flag(dry_run, "dry_run"),
            force=arguments.flag(force, "force"),
        )

    def export(self) -> Iterator[str]:
        """Yield the whole ledger as JSON Lines, without their line ends."""
        from loopx.service import transfer

        return transfer.export(self._ledger)

    def import_file(self, path: str | os.PathLike[str]) -> dict[str, int]:
        """Add what an export has and this ledger lacks, and count each kind that was added.

        Raises BadInput, and adds nothing, if the file is damaged or clashes with the ledger.
        """
        from loopx.service import transfer

        return transfer.import_file(self._ledger, Path(path))

    def _apply(
        self,
        name: str,
        goal_id: str,
        action: Callable[..., object],
        archive: bool = False,
        check: Callable[[Change, Archive], None] | None = None,
        **given: Any,
    ) -> None:
        """Commit one change to a goal. Stored request ids hold `name` and `given`: keep both."""

        def transition(change: Change, todos: Archive) -> None:
            if check is not None:
                check(change, todos)
            action(change, *([todos] if archive else []), by=self._actor.name, **given)

        operation = self._actor.operation(name, given)
        apply(self._ledger, arguments.an_id(goal_id), operation, transition, archive=archive)

    def _close_todo(self, goal_id: str, todo_id: str, status: TodoStatus) -> None:
        todo_id = arguments.an_id(todo_id, "todo_id")
        self._apply(
            "close_todo", goal_id, commands.close_todo, True, todo_id=todo_id, status=status
        )

    def _answer(
        self,
        name: str,
        answer: Callable[..., None],
        goal_id: str,
        gate_id: str,
        note: str,
        if_version: str | None,
    ) -> None:
        gate_id = arguments.an_id(gate_id, "gate_id")
        note = arguments.text(note, "note", allow_empty=True)
        unchanged = versions.same_gate(if_version, gate_id)
        self._apply(name, goal_id, answer, True, unchanged, gate_id=gate_id, note=note)

    def _turn(self, goal_id: str, turn: str | int, field: str) -> Document:
        named = arguments.an_id(str(turn) if type(turn) is int else turn, field)
        return views.turn(self._ledger, self._require(goal_id), named, field)

    def _scope(self, scope: str | None, goal_id: str | None, workspace: str | None) -> str:
        return preferences.scope_of(
            self._ledger,
            None if scope in (None, "") else arguments.text(scope, "scope"),
            None if goal_id in (None, "") else arguments.an_id(goal_id),
            None if workspace in (None, "") else arguments.text(workspace, "workspace"),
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
