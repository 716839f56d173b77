"""What waiting costs at GitHub, whose limit is 5,000 requests an hour."""

from loopx.control_plane.goals import pull_request
from loopx.control_plane.todos import board
from loopx.model.goal import TodoStatus
from loopx.model.units import HOUR, MINUTE
from loopx.service.forge import shared
from loopx.service.forge.visit import Visit
from loopx.service.transitions import apply
from loopx.service.triggers.firing import Firing
from loopx.state.commit import Operation
from tests.service.forge.support import ForgeWorker, goal_for, on_site

WAITING = 100


def test_a_hundred_waiting_pull_requests_and_a_trigger_use_under_a_tenth_of_the_limit(
    site, settings, clone, prompts, monkeypatch
):
    """The clock is the test's, and the polls are at the default rate."""
    worker = ForgeWorker(on_site(settings, site, forge_poll=MINUTE))
    ledger, store, base = worker.ledger, worker.ledger.store, site.tip("main")
    site.heads["main"], now = base, store.now() // MINUTE * MINUTE
    monkeypatch.setattr(store, "now", lambda: now)
    issues = [site.open_issue("writer", "Waiting") for _ in range(WAITING)]
    for issue in issues:
        site.label(issue, "writer")
    worker.client.submit(goal_for(clone.folder, prompts, trigger={"label": "loopx"}))
    Firing(ledger, "fix").answer_alarm(None)
    snapshots = []
    for issue in issues:
        head = site.heads[f"loopx/fix-{issue}"] = f"{issue:040}"
        number = site.add_pull(f"loopx/fix-{issue}")["number"]

        def deliver(change, _, head=head, number=number):
            board.close(change, change.goal.work[0].id, TodoStatus.DONE, "test")
            pull_request.deliver(change, head, "")
            pull_request.pushed(change, head)
            pull_request.opened(change, site.repository, number, "")

        apply(ledger, f"fix-{issue}", Operation.fresh(), deliver)
        snapshots.append(snapshot := ledger.read(f"fix-{issue}"))
        watch = shared.Watch(merges=f"{head} {base}", events=snapshot.goal.tally.events)
        shared.write_watch(store, snapshot.goal_id, watch)

    def poll():
        Firing(ledger, "fix").answer_alarm(None)
        for snapshot in snapshots:
            snapshot.now = now
            assert Visit(worker.runtime, None, snapshot).run() == now + MINUTE

    def requests_after(wait):
        nonlocal now
        now += wait
        site.requests.clear()
        poll()
        return [status for _, _, status in site.requests]

    first = requests_after(MINUTE)
    full_round = requests_after(8 * HOUR)
    between = [requests_after(wait * MINUTE) for wait in (1, 98)]

    # Two lists and the base in each poll, and each pull request in full once in 100 polls.
    assert [len(each) for each in between] == [3, 3]
    assert len(first) == len(full_round) == 3 + 4 * WAITING
    assert 60 * len(between[0]) + len(full_round) * 60 / 100 < 5000 / 10
    assert {*full_round, *between[0], *between[1]} == {304}, "which GitHub does not even count"
