import sys

import psutil
import pytest
import redis

from tests.support.fleet import Fleet
from tests.support.waiting import wait_for

USER = """
import time
from loopx.settings import load_settings
from loopx.state.connection import connect, server_url
settings = load_settings()
print(connect(settings).incr("joins"), server_url(settings), "joined")
time.sleep(120)
"""


@pytest.fixture
def embedded(tmp_path):
    with Fleet(tmp_path / ("long name " * 12)) as fleet:
        yield fleet


def join(fleet, count=1):
    users = [fleet.start([sys.executable, "-c", USER]) for _ in range(count)]
    return [user.wait_for_log("joined") for user in users]


def server_of(user):
    try:
        with redis.Redis.from_url(user.log.split()[-2]) as client:
            return psutil.Process(client.info()["process_id"])
    except redis.ConnectionError:
        return None


def test_users_share_one_durable_server_that_ends_after_the_last(embedded):
    users = join(embedded, 3)
    assert sorted(user.log.split()[-3] for user in users) == ["1", "2", "3"]
    server = server_of(users[0])
    for user in users:
        user.kill()
    wait_for(lambda: not server.is_running())
    assert join(embedded)[0].log.split()[-3] == "4"


@pytest.mark.parametrize("victim", [lambda server: server, psutil.Process.parent])
def test_a_killed_server_or_keeper_is_replaced_while_it_has_users(embedded, victim):
    [user] = join(embedded)
    first = server_of(user)
    victim(first).kill()
    wait_for(lambda: not first.is_running())
    second = wait_for(lambda: server_of(user))
    user.kill()
    wait_for(lambda: not second.is_running())
