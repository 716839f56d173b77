"""On a real Gitea, with a real fleet: label, pull request, red check, review, fix, merge."""

import pytest

from tests.service.forge.support import goal_for
from tests.support.fleet import Fleet
from tests.support.gitea import GiteaProject
from tests.support.waiting import wait_for


@pytest.fixture
def site(gitea_server):
    return GiteaProject(gitea_server, private=True)


@pytest.mark.timeout(400)
def test_a_labelled_issue_ends_as_a_merged_pull_request(
    site, clone, prompts, redis_server, tmp_path
):
    forge = {"LOOPX_FORGE": "gitea", "LOOPX_FORGE_URL": site.url, "LOOPX_FORGE_TOKEN": site.token}
    bystander = site.open_issue("stranger", "The host's summary claims to fix this one")
    issue = site.open_issue("stranger", "The app is broken", "It says too little")

    with Fleet(tmp_path, redis_server, LOOPX_FORGE_POLL="1s", **forge) as fleet:
        fleet.start_worker()
        client = fleet.client
        client.submit(goal_for(clone.folder, prompts, trigger={"label": "loopx"}))
        site.label(issue, "writer")

        (pull,) = wait_for(site.pulls, 120, "the pull request")
        number, first = pull["number"], pull["head"]["sha"]
        site.report(first, "lint", "failure", "Line 2 is too short")
        wait_for(lambda: site.comments(number), 120, "the answer to the check")
        site.review(number, "writer", "changes", "Nearly", [("app.txt", 1, "Say more here")])
        wait_for(lambda: len(site.comments(number)) == 2, 120, "the answer to the review")
        wait_for(lambda: "3 turns" in site.issue(number)["body"], 120, "the description")
        site.merge(number)
        wait_for(lambda: client.goal("fix-2")["status"] == "complete", 120, "the goal's end")

    assert clone.read("main", "app.txt").count("work") == 3
    for part in ("It says too little", "Line 2 is too short", "At app.txt:1:\nSay more here"):
        assert part in prompts.read_text()
    wait_for(lambda: site.issue(issue)["state"] == "closed")
    assert (len(site.pulls()), len(site.comments(issue))) == (1, 1)
    assert site.issue(bystander)["state"] == "open"
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert [path for path in files if site.token.encode() in path.read_bytes()] == []
