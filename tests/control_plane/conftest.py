import pytest

from tests.control_plane import scripts
from tests.support.inline import InlineWorker


@pytest.fixture
def worker(settings):
    scripts.behaviours.clear()
    scripts.requests.clear()
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def client(worker):
    return worker.client
