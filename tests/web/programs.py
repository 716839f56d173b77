import httpx

from tests.support.fleet import PROGRAMS
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for


def wait_until_up(process, url):
    def answers():
        assert process.alive, process.log
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_for(answers, 90, url)


def start_web(fleet, *words):
    """Starts `loopx serve` or `loopx up`. Returns the process and its address."""
    port = free_port()
    process = fleet.start([PROGRAMS / "loopx", *words, "--port", port])
    wait_until_up(process, f"http://127.0.0.1:{port}/healthz")
    return process, f"http://127.0.0.1:{port}"
