import pytest

from tests.service.monitors.support import PollingWorker, Site


@pytest.fixture
def worker(settings):
    with PollingWorker(settings) as worker:
        yield worker


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def site():
    with Site() as site:
        yield site
