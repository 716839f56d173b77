import os
import signal

import pytest

from loopx.settings import load_settings
from tests.support.fleet import Fleet, unique_namespace
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_own_fleet(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("LOOPX_", "CELERY_"))]:
            patch.delenv(name)
        patch.setenv("LOOPX_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_reaches_programs():
    """A shell starts a background job with SIGINT ignored, which its children would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def redis_server():
    """Shared by many tests. One that harms its server takes `own_redis` instead."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def own_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def settings(redis_server, tmp_path):
    return load_settings(
        {}, redis_url=redis_server.url, home=tmp_path / "home", namespace=unique_namespace()
    )


@pytest.fixture
def fleet(redis_server, settings, tmp_path):
    """On the same home and namespace as `settings`."""
    with Fleet(tmp_path, redis_server, LOOPX_NAMESPACE=settings.namespace) as fleet:
        yield fleet
