import pytest

from tests.system.faults.rig import Rig


@pytest.fixture
def rig(own_redis, tmp_path):
    with Rig(tmp_path, own_redis) as rig:
        yield rig
