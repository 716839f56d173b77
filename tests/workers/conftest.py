import pytest

from tests.workers.rig import Rig


@pytest.fixture
def rig(tmp_path, own_redis):
    with Rig(tmp_path, own_redis) as rig:
        yield rig
