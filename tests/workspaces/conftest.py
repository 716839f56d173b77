import pytest
from msgspec.structs import replace

from tests.support.inline import InlineWorker
from tests.workspaces.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Project(tmp_path)


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def other_machine(settings, tmp_path):
    with InlineWorker(replace(settings, home=tmp_path / "other home"), "other") as worker:
        yield worker
