"""Which goals and triggers a webhook concerns. They then poll at once, and believe only that."""

from msgspec import Struct

from loopx.service.forge import shared
from loopx.state import triggers
from loopx.state.alarms import forge_alarm, trigger_alarm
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
    """Returns how many alarms it rang."""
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
