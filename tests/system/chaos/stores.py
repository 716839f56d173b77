"""The two ways in which a run has its Redis. `primary` is the server that faults hit."""

from contextlib import ExitStack, suppress

import redis

from loopx.state.connection import make_pool
from tests.support.redis_server import RedisServer
from tests.support.sentinel import SentinelGroup
from tests.system.faults.proxy import LossyProxy


class LoneRedis(ExitStack):
    def __init__(self, _folder):
        super().__init__()
        self.primary = self.enter_context(RedisServer())
        self.proxy = self.enter_context(LossyProxy(self.primary))
        self.url, self.client = self.primary.url, self.primary.client

    def url_for(self, seat):
        """Every other seat reaches Redis through the proxy."""
        return self.proxy.url if seat % 2 else self.url

    def is_whole(self):
        return True


class ReplicatedRedis(ExitStack):
    proxy = None

    def __init__(self, folder):
        super().__init__()
        self.group = self.enter_context(SentinelGroup(folder))
        self.url = self.group.url
        self.client = self.enter_context(redis.Redis.from_pool(make_pool(self.url)))

    @property
    def primary(self):
        return self.group.servers[self.group.primary]

    def url_for(self, _seat):
        return self.url

    def is_whole(self):
        """Whether both replicas follow the primary."""
        with suppress(redis.RedisError):
            role = self.group.client(self.group.primary).execute_command("ROLE")
            return role[0] == b"master" and len(role[2]) == 2
        return False
