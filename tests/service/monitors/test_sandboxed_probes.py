"""Probes on a worker that requires the sandbox."""

import pytest
from msgspec.structs import replace

from tests.service.monitors.support import PollingWorker, Site


@pytest.fixture
def poll(settings, folder):
    """Poll one probe on such a worker. Returns its error, or else what came of the poll."""
    goals = iter("abcdef")

    def run(probe, **allowed):
        with PollingWorker(replace(settings, sandbox="required", **allowed)) as worker:
            goal_id = worker.submit(folder, id=next(goals), monitors=[{"id": "m", **probe}])
            outcome = worker.poll()
            monitors = worker.ledger.read(goal_id).goal.monitors
            worker.client.cancel(goal_id)
            return monitors[0].error if outcome == "error" else outcome

    return run


def test_a_url_and_each_redirect_must_be_on_the_workers_list(poll, site):
    listed = {"sandbox_network": (f"127.0.0.1:{site.port}",)}
    site.say(200)
    assert "LOOPX_SANDBOX_NETWORK" in poll({"url": site.url})
    assert poll({"url": site.url}, **listed) == "changed"
    with Site() as other:
        site.say(302, Location=other.url)
        assert f"refused 127.0.0.1:{other.port}" in poll({"url": site.url}, **listed)


def test_a_file_must_be_the_goals_own_or_on_the_workers_list(poll, folder):
    (outside := folder.parent / "outside").touch()
    (folder / "inside").touch()
    (folder / "link").symlink_to(outside)

    assert poll({"file": "inside"}) == "changed"
    assert "link out of" in poll({"file": "link"})
    assert "LOOPX_SANDBOX_READ" in poll({"file": str(outside)})
    assert poll({"file": str(outside)}, sandbox_read=(str(outside),)) == "changed"


def test_a_command_sees_only_its_sandbox(poll, folder):
    (outside := folder.parent / "outside").touch()
    (folder / "inside").touch()

    assert poll({"command": "test -e inside"}) == "changed"
    assert poll({"command": f"test -e {outside}"}) == "quiet"
