"""A worker's visit to the forge for one goal: make the two agree, and set the next poll.

Each step compares the goal with the forge and does what is missing, so a visit that is cut short
anywhere is simply made again. A visit starts no turn, and one that finds nothing writes no goal.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from loopx.control_plane.goals import ending, pull_request
from loopx.control_plane.quota.should_run import decide
from loopx.control_plane.scheduler.backoff import doubling
from loopx.control_plane.turn_driver.merge_queue import request_merge
from loopx.errors import LeaseLost, NotFound, WorkspaceError
from loopx.integrations.forge.api import ForgeError
from loopx.integrations.forge.base import Forge, Pull
from loopx.model.caching import cached_property
from loopx.model.change import Change
from loopx.model.goal import Archive, Goal, Phase
from loopx.model.host import Obstacle
from loopx.model.pull_request import PullRequest, PullState, Request
from loopx.model.text import digest, one_line
from loopx.model.units import SECOND, Millis
from loopx.model.workspace import Branch
from loopx.service import explain
from loopx.service.forge import feedback, shared, site, wording
from loopx.service.transitions import apply, require_goal
from loopx.service.worker import placement
from loopx.service.worker.runtime import Runtime
from loopx.state.alarms import forge_alarm
from loopx.state.commit import Operation
from loopx.state.snapshot import Snapshot
from loopx.state.store import Batch

LAST_COMMENT_ATTEMPTS = 10
_MEND_GIT = "See that git can fetch from and push to origin, and that the token may write contents"


def visit(runtime: Runtime, goal_id: str, tried: Sequence[str] = ()) -> str:
    """`tried` has the sites that could not see the goal's folder. Returns what came of it."""
    ledger, store, alarm = runtime.ledger, runtime.store, forge_alarm(goal_id)
    if runtime.leaving.is_set():
        return "worker_leaving"
    goal = ledger.read(goal_id).goal
    if goal is not None and site.pass_on(runtime, alarm, goal.spec, tried):
        return "passed_to_another_worker"
    job = shared.Job(store, alarm)
    if not job.take():
        return "not_due"
    with job:
        snapshot, at = ledger.read(goal_id), None
        if snapshot.goal is not None and snapshot.goal.state.pull_request is not None:
            with suppress(NotFound):  # It was removed meanwhile.
                at = Visit(runtime, job, snapshot).run()
        if at is None:
            shared.write_watch(store, goal_id, None)
        if shared.news_at(store, alarm) >= snapshot.now:
            at = 0
        # If the goal has changed since it was read, here or elsewhere, look again at once.
        job.finish(Batch().expect(ledger.keys.goal(goal_id), "revision", snapshot.revision), at)
    if at is not None:
        ledger.on_timer(max(at - store.now(), 0))
    return "finished" if at is None else "visited"


class _Outdated(Exception):
    """The goal has ended or been replaced since the visit read it."""


class Visit:
    def __init__(self, runtime: Runtime, job: shared.Job, snapshot: Snapshot) -> None:
        self._ledger, self._store, self._settings = runtime.ledger, runtime.store, runtime.settings
        self._job, self._snapshot, self._began_at = job, snapshot, snapshot.now
        self._watch = shared.read_watch(self._store, snapshot.goal_id)
        self._branch_name = f"loopx/{snapshot.goal_id}"
        self._news_at = shared.news_at(self._store, forge_alarm(snapshot.goal_id))

    def run(self) -> Millis | None:
        """Returns when to come again, or None if there is nothing more to do there."""
        if self._is_over:
            return None
        watch, setback, told = self._watch, self._pull.setback, self._goal.forge_news_at
        has_news = self._news_at >= watch.visited_at
        if setback is None or setback.retry_at <= self._began_at or has_news:
            try:
                self._attempt()
            except (_Outdated, LeaseLost):
                return 0
        pull = self._pull
        watch.visited_at, watch.told = self._began_at, told
        watch.subjects = (str(pull.issue), str(pull.number), pull.pushed, self._branch_name)
        shared.write_watch(self._store, self._goal.id, watch)
        return pull.setback.retry_at if pull.setback else shared.next_poll(self._store)

    def _attempt(self) -> None:
        try:
            self._steps()
        except ForgeError as error:
            self._fail(error)
        except WorkspaceError as error:
            self._fail(self._diagnosed(error))
        else:
            if self._pull.setback is not None:
                self._change(pull_request.recovered, even_if_ended=True)

    def _steps(self) -> None:
        self._comment()
        if self._goal.state.status.has_ended:
            return
        seen = self._notice_an_ending()
        if self._is_delivered and self._pull.number is None:
            self._open()
        elif self._is_delivered and seen is not None:
            if not self._pull.head == self._pull.pushed == seen.head.sha:
                self._push()
            self._take_in_a_conflicting_base(seen.base.ref)
        if self._pull.state is PullState.OPEN and not self._goal.state.status.has_ended:
            self._comment()
            if seen is not None and self._is_worth_reading(seen):
                self._read_feedback(seen)
            self._describe()

    def _notice_an_ending(self) -> Pull | None:
        """End the goal if people have, on the forge. Returns the pull request, if it is open."""
        forge, pull = self._forge, self._pull
        how = self._how_the_issue_was_withdrawn()
        seen = None
        if pull.state is PullState.OPEN and pull.number is not None:
            # A merge closes the issue too, so after that only a fresh answer tells which it was.
            listed = [] if how else self._open_pulls
            seen = next((each for each in listed if each.number == pull.number), None)
            seen = seen or forge.pull(pull.number)
        elif how and pull.pushed:
            seen = self._adopt()
        if seen is not None and seen.merged_at:
            by = seen.merged_by.login if seen.merged_by else "a person"
            self._change(lambda change: pull_request.merged(change, by))
        elif seen is not None and seen.state != "open":
            self._change(pull_request.closed)
        elif how:
            self._change(lambda change: pull_request.withdrawn(change, how))
        else:
            return seen
        return None

    def _how_the_issue_was_withdrawn(self) -> str:
        forge, number, label = self._forge, self._pull.issue, self._pull.label
        if number is None or any(each.number == number for each in forge.labelled_issues(label)):
            return ""
        if (issue := forge.issue(number)) is None or issue.state != "open":
            return "was closed"
        return "" if issue.is_open_with(label) else "lost its label"

    def _open(self) -> None:
        if self._pull.pushed and self._adopt():
            return
        branch, commit = self._branch, self._pull.head
        base = branch.base_branch()
        if (base_tip := branch.fetch_from_origin(base)) is None:
            raise ForgeError(f"the forge has no branch {base}", f"Push it: git push origin {base}")
        if branch.contains(base_tip, commit) or branch.tree_of(base_tip) == branch.tree_of(commit):
            self._change(lambda change: _complete_unchanged(change, commit))
        elif self._push() and not self._adopt():
            title, body = wording.title(self._goal), self._description()
            self._opened(self._forge.open_pull(self._branch_name, base, title, body))
            self._watch.description = digest(body)

    def _adopt(self) -> Pull | None:
        """Find the branch's pull request: a person's, or one whose reply or record was lost."""
        marker = wording.marker(self._goal, "description")
        for each in self._forge.pulls_from(self._branch_name):
            if each.state == "open" or marker in (each.body or ""):
                self._opened(each)
                return each
        return None

    def _opened(self, pull: Pull) -> None:
        repository, url = self._forge.repository, pull.html_url
        self._change(lambda change: pull_request.opened(change, repository, pull.number, url))

    def _push(self) -> bool:
        """Push the proved commit, never by force. False if a person's commits come in first."""
        branch, commit, name = self._branch, self._pull.head, self._branch_name
        theirs = branch.fetch_from_origin(name)
        if theirs is not None and not branch.contains(commit, theirs):
            self._take_in(theirs, f"what was pushed to {name} on the forge")
            return False
        if theirs != commit and not branch.push_to_origin(commit, theirs):
            raise ForgeError(f"{name} moved as it was pushed", "LoopX tries again", passing=True)
        if self._pull.pushed != commit:
            self._change(lambda change: pull_request.pushed(change, commit))
        return True

    def _take_in_a_conflicting_base(self, base: str) -> None:
        commit = self._pull.head
        if not self._is_delivered:
            return
        if (pair := f"{commit} {self._forge.tip(base)}") != self._watch.merges:
            tip = self._branch.fetch_from_origin(base)
            if tip is not None and self._branch.merge(commit, tip, f"Merge {base}").conflicts:
                self._take_in(tip, f"{base}, which conflicts with the pull request")
            else:
                self._watch.merges = pair

    def _take_in(self, commit: str, what: str) -> None:
        if self._pull.taken_in == commit:
            fix = f"Merge it into {self._branch_name} yourself, or have LoopX try again"
            raise ForgeError(f"{what} ({commit[:12]}) could not be merged in", fix)

        def transition(change: Change) -> None:
            pull_request.taking_in(change, commit, what)
            request_merge(change, commit, what)

        self._change(transition)

    def _is_worth_reading(self, seen: Pull) -> bool:
        """A check does not show in the list of pull requests, so a quiet one is read too.

        The wait grows with its quiet, until the open ones take turns at one for each poll.
        """
        watch, now, stamp = self._watch, self._began_at, self._stamp(seen)
        if stamp != watch.stamp or self._news_at >= watch.read_at:
            return True
        ours = sum(each.head.ref.startswith("loopx/") for each in self._open_pulls)
        one_round = (ours - 0.5) * self._settings.forge_poll
        return now - watch.read_at >= min((now - watch.changed_at) / 4, one_round)

    def _stamp(self, seen: Pull) -> str:
        return f"{seen.updated_at} {seen.head.sha} {self._is_delivered}"

    def _read_feedback(self, seen: Pull) -> None:
        forge, watch, stamp = self._forge, self._watch, self._stamp(seen)
        found = list(feedback.of_people(forge, seen.number))
        if self._is_delivered and self._pull.head == seen.head.sha:
            found += feedback.of_checks(forge, seen.head.sha)
        by_id = {each.todo_id: each for each in found if each.todo_id not in watch.ignored}
        known = self._ledger.definitions(self._goal.id, list(by_id))
        unheard = [each for todo_id, each in by_id.items() if todo_id not in known]
        authors = {each.author for each in unheard if each.author is not None}
        strangers = {author for author in authors if not forge.can_write(author)}
        watch.ignored += tuple(each.todo_id for each in unheard if each.author in strangers)
        if requests := [
            Request(each.todo_id, each.title, each.text())
            for each in unheard
            if each.author not in strangers
        ]:
            self._apply(lambda change, todos: pull_request.hear(change, todos, requests), True)
        if stamp != watch.stamp:
            watch.stamp, watch.changed_at = stamp, self._began_at
        watch.read_at = self._began_at

    def _describe(self) -> None:
        watch, events, number = self._watch, self._goal.tally.events, self._pull.number
        if number is None or events == watch.events:
            return
        if digest(body := self._description()) != watch.description:
            self._forge.describe_pull(number, body)
        watch.events, watch.description = events, digest(body)

    def _description(self) -> str:
        snapshot = self._ledger.read(self._goal.id, archive=True)
        return wording.description(require_goal(snapshot), snapshot.archive or Archive())

    def _comment(self) -> None:
        for comment in self._owed_comments():
            marker = wording.marker(self._goal, comment.key)
            self._forge.comment_once(comment.number, comment.text, marker)
            self._commented(comment)

    def _commented(self, comment: wording.Comment) -> None:
        self._change(
            lambda change: pull_request.commented(change, comment.key, comment.answers),
            even_if_ended=True,
        )

    def _owed_comments(self) -> list[wording.Comment]:
        stop = None
        if self._goal.tally.standing in wording.STOPS:
            stop = decide(*explain.plans(self._ledger, [self._snapshot]))
        return wording.owed_comments(self._goal, stop)

    def _diagnosed(self, error: WorkspaceError) -> ForgeError:
        """Find why git failed. The API tells an outage from a bad token better than git does."""
        try:
            self._forge.check_access()
        except ForgeError as cause:
            return cause
        problem = one_line(str(error), 600)
        if "rejected" in problem:
            return ForgeError(problem, "If the branch is protected, let the token push to loopx/*")
        # The forge may have come back just now, so only a second failure needs a person.
        last = self._pull.setback
        is_first = last is None or last.obstacle.fix != _MEND_GIT
        return ForgeError(problem, _MEND_GIT, passing=is_first)

    def _fail(self, error: ForgeError) -> None:
        obstacle, passing = Obstacle(error.problem, error.fix), error.passing
        poll, last = self._settings.forge_poll, self._pull.setback
        wait = doubling(min(poll, 5 * SECOND), last.streak + 1 if last else 1, most=5 * poll)
        retry_at = error.retry_at or self._store.now() + wait
        self._change(
            lambda change: pull_request.set_back(change, obstacle, passing, retry_at),
            even_if_ended=True,
        )
        if not passing and error.status != 401:  # A refused push can still be told of.
            with suppress(ForgeError):
                self._comment()

    def _change(self, transition: Callable[[Change], None], even_if_ended: bool = False) -> None:
        self._apply(lambda change, _: transition(change), False, even_if_ended)

    def _apply(
        self,
        transition: Callable[[Change, Archive], None],
        archive: bool,
        even_if_ended: bool = False,
    ) -> None:
        def guarded(change: Change, todos: Archive) -> None:
            state = change.goal.state
            is_another = state.created_at != self._goal.state.created_at or not state.pull_request
            if is_another or (state.status.has_ended and not even_if_ended):
                raise _Outdated
            transition(change, todos)

        apply(self._ledger, self._goal.id, Operation.fresh(), guarded, archive=archive)
        self._snapshot = self._ledger.read(self._goal.id)

    @property
    def _goal(self) -> Goal:
        return require_goal(self._snapshot)

    @property
    def _pull(self) -> PullRequest:
        return pull_request.of(self._goal)

    @property
    def _is_delivered(self) -> bool:
        state = self._goal.state
        return state.phase is Phase.DELIVERED and not state.status.has_ended

    @property
    def _is_over(self) -> bool:
        if not self._goal.state.status.has_ended:
            pull = self._pull
            return pull.state is PullState.MERGED  # New work reopened it, and is not delivered yet.
        setback = self._pull.setback
        return not self._owed_comments() or bool(setback and setback.streak > LAST_COMMENT_ATTEMPTS)

    @cached_property
    def _forge(self) -> Forge:
        repository = self._pull.repository or site.repository_of(self._settings, self._goal.spec)
        self._watch.repository = repository
        return site.connect(self._store, repository, self._job)

    @cached_property
    def _open_pulls(self) -> list[Pull]:
        return self._forge.open_pulls()

    @cached_property
    def _branch(self) -> Branch:
        if (branch := placement.branch_of(self._settings, self._goal)) is None:
            raise ForgeError(
                "no worker can see the goal's repository",
                "Start one that can, or correct `workspace`",
            )
        return branch


def _complete_unchanged(change: Change, commit: str) -> None:
    """A forge takes no pull request that changes nothing."""
    goal = change.goal
    if goal.state.phase is Phase.DELIVERED and pull_request.of(goal).head == commit:
        ending.complete(change, goal.journal.evidence)
