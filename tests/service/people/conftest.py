from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from tests.service.people.support import Receiver
from tests.support.inline import InlineWorker


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def lark():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def endpoint():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def worker_with(settings):
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(InlineWorker(replace(settings, **changes)))
