"""A real Redis server that a test can kill, freeze and restart."""

import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from loopx.state.connection import pool_options
from loopx.state.embedded.binary import server_binary
from tests.support.waiting import wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Running once built, and a context manager. `flags` go to the server as they are."""

    def __init__(self, *flags, unix=False, program=None):
        self.folder = Path(tempfile.mkdtemp(prefix="redis-", dir="/tmp"))  # Short, for a socket.
        self.socket = self.folder / "redis.sock"
        self.port = 0 if unix else free_port()
        self.url = f"unix://{self.socket}" if unix else f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_pool(redis.ConnectionPool(**pool_options(self.url)))
        self._command = [
            program or server_binary(),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--unixsocket", self.socket),
            *("--appendonly", "yes", "--appendfsync", "always", "--save", ""),
            *map(str, flags),
        ]
        self.start()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_for(self._answers, what="Redis to start")

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            with redis.Redis.from_url(f"unix://{self.socket}") as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        """kill -9 if it runs, then start on the same data and address."""
        self.kill()
        self.start()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
