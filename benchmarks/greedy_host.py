"""A stand-in for an agent that calls a scripted model: `greedy_host.py TODO SECONDS`.

Each todo needs three requests, and writes a feature that calls the library's present function. The
first run on the last todo goes round in circles for sixty requests. A repair updates every feature.
"""

import json
import os
import re
import sys
import time
import urllib.request
from pathlib import Path

NEEDED, CIRCLES, LAST = 3, 60, "7"


def ask(seconds):
    body = {
        "model": "scripted",
        "max_tokens": 4000,
        "messages": [{"role": "user", "content": "Go"}],
    }
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    time.sleep(seconds)  # As long as a model would take.


def main(todo, seconds):
    circled = Path(os.environ["CIRCLED"])
    is_lost = todo == LAST and not circled.exists()
    if is_lost:
        circled.touch()
    for _ in range(CIRCLES if is_lost else NEEDED):
        ask(float(seconds))
    function = re.search(r"def (\w+)", Path("library.py").read_text())[1]
    for feature in [Path(f"feature{todo}.py")] if todo.isdigit() else Path().glob("feature*.py"):
        feature.write_text(f"import library\nlibrary.{function}()\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
