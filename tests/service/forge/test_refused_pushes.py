"""What a real Gitea's refusals of git come to: each is a blocker that names its own remedy."""

import pytest

from loopx.service.forge.checks import findings
from tests.service.forge.support import ForgeWorker, goal_for, on_site
from tests.support.gitea import GiteaProject
from tests.support.redis_server import free_port


@pytest.fixture
def site(gitea_server):
    return GiteaProject(gitea_server, private=True)


def bad_token(site, clone):
    return {"forge_token": "not-a-token"}


def user_who_only_reads(site, clone):
    return {"forge_token": site.server.tokens["stranger"]}


def token_that_only_reads(site, clone):
    return {"forge_token": site.server.token_for("bot", "read:repository")}


def protected_branch(site, clone):
    site.call("owner", "POST", "/branch_protections", rule_name="loopx/*")
    return {}


def outage(site, clone):
    nobody_listens = f"http://127.0.0.1:{free_port()}"
    clone.git("remote", "set-url", "origin", f"{nobody_listens}/{site.repository}.git")
    return {"forge_url": nobody_listens}


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        (bad_token, "health", "Set LOOPX_FORGE_TOKEN"),
        (user_who_only_reads, "health", "write contents, issues and pull requests"),
        (token_that_only_reads, "health", "the token may write contents"),
        (protected_branch, "health", "let the token push to loopx/*"),
        (outage, "pull_request", "LoopX keeps trying"),
    ],
)
def test_why_and_doctor_give_the_remedy(site, settings, clone, prompts, fault, cause, remedy):
    with ForgeWorker(on_site(settings, site, **fault(site, clone))) as worker:
        worker.client.submit(goal_for(clone.folder, prompts))
        worker.run_until(
            lambda: (
                (pull := worker.goal().state.pull_request)
                and pull.setback
                and pull.setback.streak > 1
            )
        )

        assert (worker.blocker().cause, remedy in worker.blocker().reason) == (cause, True)
        assert remedy in " ".join(fix for _, _, fix in findings(worker.ledger))
