"""Makes goals and triggers poll the forge at once: for a webhook, or for `loopx run`.

They believe only that poll, and nothing that a webhook says.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from loopx.model.pull_request import PullState
from loopx.service.forge import shared
from loopx.state import triggers
from loopx.state.alarms import forge_alarm, trigger_alarm
from loopx.state.ledger import Ledger
from loopx.state.store import Store


class _Subject(Struct):
    full_name: str = ""
    number: int | None = None
    head_sha: str | None = None


class Event(Struct):
    """The fields by which the events of both forges name what they are about."""

    repository: _Subject | None = None
    issue: _Subject | None = None
    pull_request: _Subject | None = None
    check_run: _Subject | None = None
    check_suite: _Subject | None = None
    workflow_job: _Subject | None = None
    workflow_run: _Subject | None = None
    sha: str | None = None
    ref: str | None = None


def announce(store: Store, event: Event) -> int:
    """Ring the alarms of those whom a webhook concerns, and count them."""
    if event.repository is None:
        return 0
    repository = event.repository.full_name.lower()
    runs = (event.check_run, event.check_suite, event.workflow_job, event.workflow_run)
    subjects = {str(each.number) for each in (event.issue, event.pull_request) if each}
    subjects.update(each.head_sha for each in runs if each and each.head_sha)
    subjects.update(filter(None, (event.sha, (event.ref or "").removeprefix("refs/heads/"))))
    watches = {
        forge_alarm(goal_id): watch
        for goal_id, watch in shared.read_watches(store).items()
        if watch.repository.lower() == repository
    }
    concerned = [alarm for alarm, watch in watches.items() if subjects & set(watch.subjects)]
    if event.issue is not None:
        polling = (t for t in triggers.read_all(store) if t.template.trigger.label and not t.paused)
        concerned += [trigger_alarm(trigger.id) for trigger in polling]
    # Any other push may be to a base, which every pull request then compares itself with.
    rung = concerned or (list(watches) if event.ref else [])
    shared.announce(store, [repository, *concerned], rung)
    return len(rung)


def look_again(ledger: Ledger, goal_ids: Sequence[str]) -> None:
    """Have these goals read their pull requests afresh, even after a failure."""
    for snapshot in ledger.read_many(goal_ids):
        if snapshot.goal and (pull := snapshot.goal.state.pull_request):
            alarm = forge_alarm(snapshot.goal_id)
            shared.announce(ledger.store, [pull.repository, alarm], [alarm])


def is_all_heard(ledger: Ledger, events: Mapping[str, int]) -> bool:
    """Whether no goal is owed a visit to the forge, or has more than its number of `events`."""
    for snapshot in ledger.read_many(list(events)):
        goal = snapshot.goal
        if goal is None or (pull := goal.state.pull_request) is None:
            continue
        if goal.tally.events > events[goal.id]:
            return False
        if goal.state.status.has_ended or pull.state is PullState.MERGED:
            continue
        watch = shared.read_watch(ledger.store, goal.id)
        has_news = shared.news_at(ledger.store, forge_alarm(goal.id)) >= watch.visited_at
        if has_news or watch.told != goal.forge_news_at:
            return False
    return True
