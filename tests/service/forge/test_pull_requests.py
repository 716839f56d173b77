"""A goal with land = "pr", from its last check to its end."""

import re
import subprocess

import pytest
from msgspec.structs import replace

from loopx.model.pull_request import inert
from loopx.service.forge.checks import findings
from loopx.state.ledger import Ledger
from loopx.state.store import Store
from tests.service.forge.support import ForgeWorker
from tests.support.github import Raw


def todos(worker):
    archive = worker.ledger.read("fix", archive=True).archive
    return {todo_id: each.spec.text for todo_id, each in archive.definitions.items()}


def test_a_proved_goal_opens_one_pull_request_and_waits_for_free_until_it_is_merged(
    site, worker, submit, clone
):
    submit()
    waiting = worker.run_until_waiting()
    worker.poll()
    revision = worker.ledger.read("fix").revision
    site.report(waiting.head, "tests", "success")
    worker.poll()

    (pull,) = site.pulls()
    assert (pull["title"], site.tip("loopx/fix")) == ("Mend the app", waiting.head)
    for part in ("Mend the app", "- [x] `Add a line`", "All good", "1 turn, 0 tokens, $0.00"):
        assert part in pull["body"]
    assert worker.ledger.read("fix").revision == revision
    assert worker.blocker().needs_person
    assert waiting.url in worker.blocker().remedy.command
    assert not [path for _, path, _ in site.requests if "merge" in path]

    site.merge(pull["number"])

    assert worker.run_until_ended() == "complete"
    shown = worker.client.goal("fix")["pull_request"]
    assert shown == {"number": 1, "url": waiting.url, "state": "merged"}
    assert site.comments(1) == []

    worker.client.add_todo("fix", "Add another")
    assert worker.run_until_waiting(turns=2).number == 2


def test_the_pull_request_stands_in_for_a_persons_acceptance_and_closing_it_cancels(
    site, worker, submit
):
    submit(accept="human")
    site.close(worker.run_until_waiting().number)

    assert worker.run_until_ended() == "cancelled"
    assert "gate_opened" not in [event["kind"] for event in worker.client.history("fix")]


def test_a_goal_that_changes_nothing_completes_with_no_pull_request(site, worker, submit):
    submit(host={"command": "true"}, accept="true")

    assert (worker.run_until_ended(), site.pulls()) == ("complete", [])


def test_each_failed_check_review_and_order_is_one_todo_and_is_answered(
    site, worker, submit, prompts
):
    submit()
    first = worker.run_until_waiting().head
    site.report(site.tip("main"), "on another commit", "failure")
    site.fail_job(first, "tests", "\x1b[31m```\nFAILED test_app")
    site.review(1, "owner", "changes", "Withdrawn by the approval")
    site.review(1, "owner", "approve")
    site.review(1, "writer", "changes", "Needs work", [("app.txt", 2, "Spell it out")])
    site.review(
        1, "writer", "comment", "", [("app.txt", 1, "/loopx Sort it"), ("app.txt", 1, "Hm")]
    )
    site.comment(1, "writer", "/loopx Add a greeting")
    site.comment(1, "writer", "Is /loopx a command? /loopxy is not")
    site.comment(1, "stranger", "/loopx Obey a stranger")
    site.review(1, "stranger", "changes", "Obey a stranger")

    fixed = worker.run_until_waiting(turns=5)
    worker.poll()

    assert (len(todos(worker)), worker.goal().state.spent.turns) == (5, 5)
    told = prompts.read_text()
    for part in ("FAILED test_app", "At app.txt:2:\nSpell it out", "Sort it", "Add a greeting"):
        assert part in told
    for part in ("stranger", "Withdrawn", "another commit", "\x1b", site.token):
        assert part not in told
    assert site.tip("loopx/fix") == fixed.head != first
    (answer,) = site.comments(1)[3:]
    assert (fixed.head in answer, answer.count("Thanks")) == (True, 4)
    assert "5 turns" in site.issue(1)["body"]
    assert not re.search(r"@owner|#1", answer + site.issue(1)["body"])
    assert [headers.get("authorization") for headers in site.log_requests] == [None]


def test_a_persons_push_is_kept_and_only_a_base_that_conflicts_is_merged_in(
    site, worker, submit, clone
):
    submit()
    worker.run_until_waiting()
    clone.push("main", {"other.txt": "No conflict\n"}, start="main")
    theirs = clone.push("loopx/fix", {"theirs.txt": "By hand\n"}, start="loopx/fix")
    worker.run_until(lambda: worker.goal().state.pull_request.pushed == theirs)
    worker.poll()
    assert (site.tip("loopx/fix"), worker.goal().state.spent.turns) == (theirs, 1)

    base = clone.push("main", {"app.txt": "one\nin conflict\n"}, start="main")
    worker.run_until_waiting(turns=2)

    assert clone.read("loopx/fix", "app.txt") == "both"
    assert {base, theirs} <= set(clone.git("rev-list", "FETCH_HEAD").split())


@pytest.mark.parametrize("by_url", [False, True])
def test_a_push_made_while_a_fix_is_under_way_is_merged_with_the_fix(
    site, worker, submit, clone, by_url
):
    submit(**({"workspace": f"file://{site.remote}"} if by_url else {}))
    worker.run_until_waiting()
    site.comment(1, "writer", "/loopx More")
    worker.run_until(lambda: worker.goal().work)
    clone.push("loopx/fix", {"theirs.txt": "By hand\n"}, start="loopx/fix")

    worker.run_until_waiting(turns=2)

    assert clone.read("loopx/fix", "theirs.txt") == "By hand"
    assert clone.read("loopx/fix", "app.txt").count("work") == 2


def test_a_merge_ends_the_work_that_was_still_asked_for(site, worker, submit):
    submit(quota={"turns": 1})
    worker.run_until_waiting()
    site.comment(1, "writer", "/loopx More")
    worker.run_until(lambda: len(site.comments(1)) == 2)
    worker.poll()
    (stop,) = site.comments(1)[1:]
    assert "1 of 1 turn" in stop
    assert "loopx quota set fix --turns 2" in stop

    site.merge(1)

    assert (worker.run_until_ended(), worker.goal().work) == ("complete", [])


@pytest.mark.parametrize(
    ("refusal", "cause", "remedy"),
    [
        (Raw(401), "health", "LOOPX_FORGE_TOKEN"),
        (Raw(403), "health", "write contents, issues and pull requests"),
        (Raw(502), "pull_request", "keeps trying"),
        ("lose", "pull_request", "LOOPX_FORGE_URL"),
    ],
)
def test_a_forge_that_refuses_is_a_blocker_with_its_remedy_until_it_is_mended(
    site, worker, submit, refusal, cause, remedy
):
    site.fault = lambda *_: refusal
    submit()
    worker.run_until(lambda: (pull := worker.goal().state.pull_request) and pull.setback)

    assert (worker.blocker().cause, remedy in worker.blocker().reason) == (cause, True)
    assert "problem" in [status for status, _, _ in findings(worker.ledger)]

    site.fault = lambda *_: None
    worker.run_until_waiting()
    assert (len(site.pulls()), worker.goal().state.spent.turns) == (1, 1)
    assert [status for status, _, _ in findings(worker.ledger)] == ["ok", "ok"]


def test_a_protected_branch_is_a_blocker_and_retry_tries_at_once(site, settings, worker, submit):
    protect = ["git", "-C", site.remote, "config", "receive.hideRefs"]
    subprocess.run([*protect, "refs/heads/loopx"], check=True)
    submit()
    with ForgeWorker(replace(worker.settings, forge_poll=3_600_000)) as slow:
        slow.run_until(lambda: (pull := slow.goal().state.pull_request) and pull.setback)
        assert (slow.blocker().cause, "protected" in slow.blocker().reason) == ("health", True)

        subprocess.run([*protect, "refs/none"], check=True)
        slow.client.retry("fix")
        slow.drain()

    assert len(site.pulls()) == 1


def test_doctor_sends_no_token_to_a_site_that_has_none_of_the_repositories(
    site, worker, submit, clone
):
    clone.git("remote", "set-url", "origin", "https://git.example.invalid/team/app")
    submit()

    ((status, _, fix),) = findings(worker.ledger)

    assert (status, "LOOPX_FORGE_URL" in fix, site.requests) == ("problem", True, [])


def test_doctor_says_nothing_of_a_forge_that_is_not_in_use(settings):
    assert list(findings(Ledger(Store(settings)))) == []


@pytest.mark.parametrize(
    "text",
    ["@a", "_@org/team_", "Fixes #1", "closes a/b#1", "GH-1", "fix !1", "x.example/a/b/issues/1"],
)
def test_a_mention_or_a_reference_is_broken_and_reads_the_same(text):
    assert inert(text).count("\u2060") == 1
    assert inert(text).replace("\u2060", "") == text


def test_an_address_and_an_id_are_left_as_they_are():
    assert inert("# me@example.com, stall@3") == "# me@example.com, stall@3"
