import pytest

from tests.support.inline import InlineWorker
from tests.system.journeys.repository import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker
