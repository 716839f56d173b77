import pytest

from tests.system.journeys.repository import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")
