import pytest

from tests.service.forge.support import Clone, ForgeWorker, goal_for, on_site
from tests.support.gitea import GiteaServer
from tests.support.github import GitHubStandIn


@pytest.fixture(scope="session")
def gitea_server():
    with GiteaServer() as server:
        yield server


@pytest.fixture
def site(tmp_path):
    with GitHubStandIn(tmp_path / "forge") as stand_in:
        yield stand_in


@pytest.fixture
def clone(site, tmp_path):
    clone = Clone(site, tmp_path / "clone")
    clone.push("main", {"app.txt": "one\n"})
    return clone


@pytest.fixture
def worker(site, settings):
    with ForgeWorker(on_site(settings, site)) as worker:
        yield worker


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts").touch()
    return tmp_path / "prompts"


@pytest.fixture
def submit(worker, clone, prompts):
    return lambda **fields: worker.client.submit(goal_for(clone.folder, prompts, **fields))
