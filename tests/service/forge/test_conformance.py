"""What LoopX needs of any forge, on a real Gitea and on the stand-in for GitHub."""

import pytest

from loopx.integrations.forge.api import ForgeError
from loopx.service.forge.site import connect
from loopx.state.store import Store
from tests.service.forge.support import on_site
from tests.support import gitea
from tests.support.gitea import GiteaProject
from tests.support.waiting import wait_for

WORKFLOW = "on: push\njobs:\n  test:\n    runs-on: linux\n    steps:\n      - run: make test\n"


@pytest.fixture(params=["github", "gitea"])
def site(request, site):
    if request.param == "github":
        return site
    return GiteaProject(request.getfixturevalue("gitea_server"))


@pytest.fixture
def many(site):
    """More than a page holds."""
    return (gitea.PAGE if site.kind == "gitea" else 100) + 2


@pytest.fixture
def forge(site, settings):
    forge = connect(Store(on_site(settings, site)), site.repository)
    forge.api._memory.fresh_since = 1 << 62
    return forge


def test_only_open_issues_with_the_label_are_listed_on_every_page(site, forge, many):
    numbers = [site.open_issue("writer", f"Issue {n}", "Text") for n in range(many + 3)]
    for number in numbers[1:]:
        site.label(number, "writer")
    site.close(numbers[1])
    site.unlabel(numbers[2])

    assert sorted(issue.number for issue in forge.labelled_issues("loopx")) == numbers[3:]
    assert forge.labelled_issues("no such label") == []
    assert (forge.issue(numbers[1]).state, forge.issue(9999)) == ("closed", None)


def test_it_knows_who_labelled_an_issue_and_never_takes_a_later_edit(site, forge):
    number = site.open_issue("stranger", "Draft", "A draft")
    assert forge.labelling(number, "loopx") is None
    site.label(number, "owner")
    site.unlabel(number)
    site.edit(number, "stranger", title="Good", body="Use <b> & 'quotes'\n\n  as they are")
    site.edit(number, "writer", state="open")
    site.label(number, "writer")
    labelling = forge.labelling(number, "loopx")
    assert (labelling.by, labelling.title) == ("writer", None)
    labelled = forge.text_when_labelled(forge.issue(number), labelling)
    assert labelled == "Use <b> & 'quotes'\n\n  as they are"

    site.edit(number, "stranger", title="Bad", body="Something else")

    labelling = forge.labelling(number, "loopx")
    assert labelling.title == "Good"
    recovered = labelled if site.kind == "gitea" else None
    assert forge.text_when_labelled(forge.issue(number), labelling) == recovered


def test_write_access_is_told_from_any_other(forge):
    people = ("owner", "writer", "stranger", "nobody", "")
    assert [login for login in people if forge.can_write(login)] == ["owner", "writer"]
    assert forge.user() == "bot"
    forge.check_access()


def test_a_comment_is_posted_once_however_many_came_before(site, forge, many):
    number = site.open_issue("writer", "Busy")
    for count in range(many - 2):
        site.comment(number, "stranger", f"Comment {count}")

    for _ in range(2):
        forge.comment_once(number, "Hello", "<!-- one -->")
    forge.comment_once(number, "Again", "<!-- two -->")

    assert site.comments(number)[many - 2 :] == ["Hello\n\n<!-- one -->", "Again\n\n<!-- two -->"]
    assert [each.author for each in forge.comments(number)[-3:]] == ["stranger", "bot", "bot"]


def test_a_pull_request_is_opened_found_reviewed_and_merged(site, forge, clone):
    commit = clone.push("loopx/a", {"app.txt": "one\ntwo\n"}, start="main")
    assert forge.pulls_from("loopx/a") == []
    number = forge.open_pull("loopx/a", "main", "Title", "First").number
    site.label(number, "writer")
    forge.describe_pull(number, "Second")

    assert [(p.number, p.body) for p in forge.pulls_from("loopx/a")] == [(number, "Second")]
    assert (forge.pulls_from("loopx/b"), forge.labelled_issues("loopx")) == ([], [])
    (listed,) = forge.open_pulls()
    assert (listed.head.sha, listed.base.ref, listed.merged_at) == (commit, "main", None)
    assert forge.tip("loopx/a") == commit
    with pytest.raises(ForgeError):
        forge.open_pull("loopx/a", "main", "Twice", "")

    site.review(number, "writer", "changes", "No", [("app.txt", 2, "Not two")])
    site.review(number, "owner", "approve", "Yes")
    site.review(number, "stranger", "pending", "Unsent", [("app.txt", 1, "Draft")])
    refusal, approval = forge.reviews(number)
    assert (refusal.author, refusal.text, refusal.asks_for_changes) == ("writer", "No", True)
    assert [(c.path, c.line, c.text) for c in refusal.comments] == [("app.txt", 2, "Not two")]
    assert (approval.approves, approval.asks_for_changes) == (True, False)

    site.review(number, "writer", "changes", "And this")
    assert [each.text for each in forge.reviews(number)] == ["No", "Yes", "And this"]

    site.merge(number)
    merged = forge.pull(number)
    assert (merged.state, merged.merged_by.login, forge.open_pulls()) == ("closed", "writer", [])
    assert [bool(pull.merged_at) for pull in forge.pulls_from("loopx/a")] == [True]


def test_a_failed_check_is_the_latest_of_its_name_and_has_its_log(
    site, forge, clone, many, settings
):
    assert forge.failed_checks(site.tip("main")) == []
    commit = clone.push("main", {".gitea/workflows/ci.yml": WORKFLOW})
    for count in range(many):
        site.report(commit, f"green {count}", "success")
    for name, states in {"mended": "failure success", "slow": "pending", "lint": "error"}.items():
        for state in states.split():
            site.report(commit, name, state, "Said so")
    site.fail_job(commit, "test", "The start\n" + "Much output\n" * 6000 + "1 test failed\n")

    failed = wait_for(lambda: len(found := forge.failed_checks(commit)) > 1 and found)
    job, lint = sorted(failed, key=lambda check: check.name == "lint")
    assert (lint.name, lint.summary, forge.log(lint)) == ("lint", "Said so", "")
    assert "test" in job.name
    assert forge.log(job).endswith("1 test failed\n")
    assert "The start" not in forge.log(job)
    if site.kind == "gitea":  # There, a private repository's log is for its owner alone.
        site.call("owner", "PATCH", "", private=True)
        owners = Store(on_site(settings, site, forge_token=site.server.tokens["owner"]))
        assert connect(owners, site.repository).log(job).endswith("1 test failed\n")
        assert forge.log(job) == ""


def test_a_bad_token_and_a_missing_repository_say_what_to_mend(site, settings):
    store = Store(on_site(settings, site, forge_token="wrong"))
    with pytest.raises(ForgeError, match=r"refused the token.*LOOPX_FORGE_TOKEN"):
        connect(store, site.repository).open_pulls()
    with pytest.raises(ForgeError, match=r"404.*the token can see it"):
        connect(Store(on_site(settings, site)), "owner/missing").issue(1)


def test_gitea_trusts_no_assignee_where_a_team_of_readers_can_be_assigned(gitea_server, settings):
    call = gitea_server.call
    call("owner", "POST", "/orgs", username="team")
    site = GiteaProject(gitea_server, owner="team")
    forge = connect(Store(on_site(settings, site)), site.repository)
    assert (forge.can_write("writer"), forge.can_write("stranger")) == (True, False)
    readers = {"permission": "read", "units": ["repo.code", "repo.pulls"], "name": "readers"}
    team = call("owner", "POST", "/orgs/team/teams", **readers, includes_all_repositories=True)
    call("owner", "PUT", f"/teams/{team['id']}/members/stranger")

    with pytest.raises(ForgeError, match="Make its user an administrator"):
        forge.can_write("stranger")
    site.call("owner", "PUT", "/collaborators/bot", permission="admin")
    assert (forge.can_write("writer"), forge.can_write("stranger")) == (True, False)
