"""Starting a trigger's runs.

A run and its trigger's record are written in one commit, so no crash or race can double a run.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from loopx.control_plane.goals import submission
from loopx.control_plane.goals.document import Document
from loopx.control_plane.goals.reconcile import reconcile, schedule
from loopx.errors import LoopXError, Unavailable
from loopx.integrations.forge.api import ForgeError
from loopx.integrations.forge.base import Forge, Issue
from loopx.model.change import Change
from loopx.model.goal import Archive
from loopx.model.pull_request import PullRequest
from loopx.model.spec import Submission, Template
from loopx.model.text import head, printable
from loopx.model.trigger import STARTED, Trigger
from loopx.model.units import SECOND, Millis
from loopx.service.forge import feedback, shared, site, wording
from loopx.service.transitions import Actor, attempts
from loopx.service.triggers.templates import next_run, require
from loopx.service.worker.runtime import Runtime
from loopx.state import alarms, triggers
from loopx.state.codec import encode
from loopx.state.commit import Operation
from loopx.state.ledger import Ledger
from loopx.state.snapshot import Snapshot
from loopx.state.store import Conflict

EDITED = (
    "LoopX has not started on this. The issue was updated after it was labelled, and the forge "
    "does not show whether its text changed. If the text is right, remove the label and add it "
    "again, as your last change."
)


def fire(runtime: Runtime, trigger_id: str, tried: Sequence[str] = ()) -> str:
    """Answer a trigger's alarm. `tried` has the sites that could not see its folder."""
    store, alarm = runtime.store, alarms.trigger_alarm(trigger_id)
    if runtime.leaving.is_set():
        return "worker_leaving"
    trigger = triggers.read(store, trigger_id).trigger
    if trigger is not None and site.pass_on(runtime, alarm, trigger.template.spec, tried):
        return "passed_to_another_worker"
    job = shared.Job(store, alarm)
    if not job.take():
        return "not_due"
    with job:
        firing, at = Firing(runtime.ledger, trigger_id), None
        with suppress(Conflict):  # It was edited meanwhile, so `finish` rings the alarm again.
            at = firing.answer_alarm(job)
        if at is not None and shared.news_at(store, alarm) >= firing.stored.now:
            at = 0
        job.finish(firing.stored.unchanged(store, trigger_id), at)
    if at is not None:
        runtime.ledger.on_timer(max(at - store.now(), 0))
    return "started" if firing.started else "quiet"


def run(ledger: Ledger, trigger_id: str, actor: Actor) -> Document:
    """Start a run now, even if the trigger is paused. For a label, look at its issues now."""
    request = actor.operation("run_trigger", trigger_id).id
    for _ in attempts(trigger_id):
        firing = Firing(ledger, trigger_id, actor.name)
        with suppress(Conflict):
            firing.run_now(request)
            skipped = None if firing.started else firing.trigger.problem or firing.trigger.skipped
            return {"id": trigger_id, "started": firing.started, "skipped": skipped}
    raise AssertionError("attempts ends by raising")


class Firing:
    """One look at a trigger. Each write raises Conflict if another has changed the record."""

    def __init__(self, ledger: Ledger, trigger_id: str, by: str = "") -> None:
        self._ledger, self._store, self._id = ledger, ledger.store, trigger_id
        self._by = by or f"trigger {trigger_id}"
        self.stored = triggers.read(ledger.store, trigger_id)
        self.started: list[str] = []

    @property
    def trigger(self) -> Trigger:
        return require(self.stored.trigger, self._id)

    def answer_alarm(self, job: shared.Job) -> Millis | None:
        """Returns when to look again."""
        if self.stored.trigger is None or self.trigger.paused:
            return None
        due_at, now = self.trigger.due_at, self.stored.now
        if due_at is None:
            return max(self._poll_issues(job), shared.next_poll(self._store))
        if due_at <= now:
            # However many times were missed, this is the one run that makes up for them.
            following = next_run(self.trigger.template.trigger, due_at) or 0
            if following <= now:
                due_at, following = now, next_run(self.trigger.template.trigger, now) or 0
            self._run_at(due_at, replace(self.trigger, due_at=following))
        return self.trigger.due_at

    def run_now(self, request: str) -> None:
        if request == self.trigger.last_request:
            return
        trigger = replace(self.trigger, last_request=request)
        if trigger.due_at is not None:
            self._run_at(self.stored.now, trigger)
        elif self._store.settings.forge_token:
            self._save(replace(trigger, issues={}, skipped="no issue is waiting for a goal"))
            self._poll_issues(None)
        else:
            self._save(replace(trigger, issues={}, skipped="a worker will look at the issues"))
            alarms.ring(self._store, alarms.trigger_alarm(self._id))

    def _run_at(self, at: Millis, trigger: Trigger) -> None:
        template = trigger.template
        goal_id = f"{template.id}-{datetime.fromtimestamp(at // SECOND, UTC):%Y%m%dT%H%M%SZ}"
        run = Submission(goal_id, template.spec, template.todos)
        last = self._ledger.status(trigger.last_run) if trigger.last_run else None
        if last is not None and not last.has_ended:
            self._save(
                replace(trigger, skipped=f"the last run, {trigger.last_run}, is still going")
            )
        elif self._exists(goal_id):
            self._save(replace(trigger, skipped=f"{goal_id} has run already"))
        elif self._has_nothing_to_do(run):
            self._save(replace(trigger, skipped="accept already passes"))
        else:
            self._start(run, trigger)

    def _has_nothing_to_do(self, run: Submission) -> bool:
        if run.todos or run.spec.metric is not None or run.spec.accept is None:
            return False
        from loopx.service.trial import try_checks  # It loads git and the process runner.

        try:
            checks = try_checks(self._store.settings, run)
        except Unavailable:
            raise
        except LoopXError:
            return False  # The run then says what is wrong, and how to mend it.
        return any(check["name"] == "accept" and check["passed"] for check in checks)

    def _poll_issues(self, job: shared.Job | None) -> Millis:
        """Make a goal of each issue that has none. Returns the end of the forge's pause, or 0."""
        template, began_with = self.trigger.template, self.trigger.problem
        try:
            repository = site.repository_of(self._store.settings, template.spec)
            forge = site.connect(self._store, repository, job)
            issues = forge.labelled_issues(template.trigger.label or "")
            numbers = {str(issue.number) for issue in issues}
            kept = {number: how for number, how in self.trigger.issues.items() if number in numbers}
            self._save(replace(self.trigger, issues=kept))
            for issue in sorted(issues, key=lambda issue: issue.number):
                if kept.get(str(issue.number)) not in (STARTED, issue.updated_at.isoformat()):
                    self._consider(forge, issue)
        except ForgeError as error:
            self._save(replace(self.trigger, problem=str(error)))
            return error.retry_at
        if began_with:
            self._save(replace(self.trigger, problem=None))
        return 0

    def _consider(self, forge: Forge, listed: Issue) -> None:
        """Start an issue's goal, if a person with write access labelled the text that it takes."""
        template, number = self.trigger.template, listed.number
        label, goal_id = template.trigger.label or "", f"{template.id}-{number}"
        handled = replace(self.trigger, issues={**self.trigger.issues, str(number): STARTED})
        if self._exists(goal_id):
            if (status := self._ledger.status(goal_id)) is not None and status.has_ended:
                again = f"loopx goal remove {goal_id} && loopx trigger run {self._id}"
                handled.skipped = f"issue {number} has had its goal. To start again: {again}"
            return self._save(handled)
        # The text is read first, so that any edit in it shows in the history.
        issue, labelling = forge.issue(number), forge.labelling(number, label)
        if labelling is None or issue is None or not issue.is_open_with(label):
            return None
        title, text, problem = issue.title, issue.text, ""
        if not forge.can_write(labelling.by):
            problem = f"was labelled by {labelling.by}, who has no write access"
        elif not forge.can_write(issue.author):  # Only its author and writers can edit an issue.
            if (labelled := forge.text_when_labelled(issue, labelling)) is None:
                problem = "has changed since it was labelled. Label it again"
                forge.comment_once(number, EDITED, wording.hidden(f"{goal_id} {labelling.at}"))
            title, text = labelling.title or title, labelled or ""
        if problem:
            issues = {**self.trigger.issues, str(number): listed.updated_at.isoformat()}
            return self._save(replace(handled, issues=issues, skipped=f"issue {number} {problem}"))
        spec = replace(template.spec, objective=_objective(template, title, text))
        origin = PullRequest(forge.repository, number, label)
        return self._start(Submission(goal_id, spec, template.todos), handled, origin)

    def _exists(self, goal_id: str) -> bool:
        is_pruned = self._store.fetch("HEXISTS", self._store.keys.tombstones, goal_id)
        return bool(is_pruned) or self._ledger.status(goal_id) is not None

    def _start(self, run: Submission, trigger: Trigger, origin: PullRequest | None = None) -> None:
        trigger = replace(trigger, last_run=run.id, runs=trigger.runs + 1, skipped=None)
        now = self._store.recent_now()
        change = Change(submission.new_goal(run, now), now)
        change.goal.state.pull_request = origin
        submission.submit(change, Archive(), run, self._by)
        reconcile(change)
        schedule(change)
        batch = triggers.write(self.stored.unchanged(self._store, self._id), self._store, trigger)
        self._ledger.commit(Snapshot(run.id, now), change, Operation.fresh(), extra=batch)
        self.stored = self.stored._replace(trigger=trigger, raw=encode(trigger))
        self.started.append(run.id)

    def _save(self, trigger: Trigger) -> None:
        if trigger != self.stored.trigger:
            batch = self.stored.unchanged(self._store, self._id)
            self._store.run(triggers.write(batch, self._store, trigger))
            self.stored = self.stored._replace(trigger=trigger, raw=encode(trigger))


def _objective(template: Template, title: str, text: str) -> str:
    issue = head(printable(f"{title}\n\n{feedback.visible(text)}"), feedback.TEXT_CHARS)
    return "\n\n".join(filter(None, (issue.strip(), template.spec.objective)))
