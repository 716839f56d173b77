"""What the meter adds to the first byte of a streamed reply, with its write to the ledger."""

import http.client
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.figures import Figure, Target, alternate
from benchmarks.rig import SIZES
from loopx.settings import load_settings
from tests.support.inline import InlineWorker
from tests.support.model_server import ModelServer, Say
from tests.support.redis_server import RedisServer

_MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "word " * 200}]}] * 100
_REQUEST = {"model": "claude-sonnet-4-5", "max_tokens": 32_000, "stream": True}
_BODY = json.dumps(_REQUEST | {"messages": _MESSAGES}).encode()


def first_byte(size):
    with RedisServer() as redis, ModelServer() as model, tempfile.TemporaryDirectory() as folder:
        model.otherwise, times = Say("Hello"), Path(folder, "times.json")
        host = [sys.executable, "-m", __spec__.name, model.url, str(size.repeats * 50), str(times)]
        goal = {
            "id": "metered",
            "objective": "Time the first byte",
            "host": {"command": host, "meter": True, "env": ["PYTHONPATH"]},
            "quota": {"usd": 100, "turns": 1},
            "accept": "true",
        }
        root = str(Path(__file__).parent.parent)
        env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "a-key", "PYTHONPATH": root}
        settings = load_settings({}, redis_url=redis.url, home=Path(folder, "home"))
        with patch.dict(os.environ, env), InlineWorker(settings) as worker:
            worker.client.submit(goal)
            worker.run_until(times.exists, timeout=300)
        direct, metered = (Figure(*each) for each in json.loads(times.read_text()))
    yield from (direct, metered)
    yield Target("Milliseconds that the meter adds", metered.median - direct.median, at_most=10)


def _act_as_host(direct_url, repeats, times):
    def timer(url):
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}

        def ask():
            time.sleep(0.02)  # No agent asks again while its last reply is being settled.
            began = time.perf_counter()
            connection.request("POST", "/v1/messages", _BODY, headers)
            response = connection.getresponse()
            response.read(1)
            took = time.perf_counter() - began
            assert b"message_stop" in response.read()
            return took * 1000

        return ask

    measures = {
        f"First byte, for a request of {len(_BODY) // 1000} KB": timer(direct_url),
        "The same through the meter": timer(os.environ["ANTHROPIC_BASE_URL"]),
    }
    figures = alternate(int(repeats), "ms", measures)
    Path(times).write_text(json.dumps([(each.name, each.unit, each.samples) for each in figures]))


if __name__ == "__main__":
    if sys.argv[1:]:
        _act_as_host(*sys.argv[1:])
    else:
        print(*first_byte(SIZES["full"]), sep="\n")
