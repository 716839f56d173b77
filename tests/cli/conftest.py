import json
from typing import NamedTuple

import pytest

from loopx.cli.entrypoint import main
from tests.support.inline import InlineWorker


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def loopx(settings, monkeypatch, capsys, tmp_path):
    """The command in this process, on the fleet of `settings`, in a folder of its own."""
    monkeypatch.setenv("LOOPX_REDIS_URL", settings.redis_url)
    monkeypatch.setenv("LOOPX_NAMESPACE", settings.namespace)
    monkeypatch.setenv("LOOPX_HOME", str(settings.home))
    monkeypatch.chdir(tmp_path)

    def call(*words):
        status = main([str(word) for word in words])
        return Result(status, *capsys.readouterr())

    return call


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as inline:
        yield inline
