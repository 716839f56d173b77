"""A host's calls to its model: three at once, each tried again through an outage."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

MESSAGE = {"role": "user", "content": os.environ["LOOPX_GOAL_ID"]}
BODY = json.dumps({"model": "scripted", "max_tokens": 1000, "messages": [MESSAGE]})


def ask(_):
    for _ in range(3):
        meter = http.client.HTTPConnection(urlsplit(os.environ["ANTHROPIC_BASE_URL"]).netloc)
        meter.request("POST", "/v1/messages", BODY, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
        if (status := meter.getresponse().status) < 500:
            break
        time.sleep(1)
    return status


with ThreadPoolExecutor() as threads:
    raise SystemExit(set(threads.map(ask, range(3))) != {200})
