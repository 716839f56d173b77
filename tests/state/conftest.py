import pytest
from msgspec.structs import replace

from tests.support.fleet import unique_namespace
from tests.support.inline import InlineWorker


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def other(settings):
    """A worker on an empty ledger of its own."""
    with InlineWorker(replace(settings, namespace=unique_namespace())) as worker:
        yield worker
