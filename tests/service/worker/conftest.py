import pytest

from tests.service.worker.crew import Crew
from tests.workspaces.conftest import other_machine, project, worker

__all__ = ["other_machine", "project", "worker"]


@pytest.fixture
def crew(project, worker):
    with Crew(project, worker) as crew:
        yield crew
