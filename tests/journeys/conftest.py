import pytest

from tests.journeys.repository import Repository
from tests.support.inline import InlineWorker


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker
