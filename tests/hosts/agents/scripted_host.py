"""A command host and a python host that act out a model's script, as an agent program would."""

import json
import os
import subprocess
import sys
import time


def act(request, report_usage, wait):
    tokens = 0
    for kind, step in request["script"]:
        if kind == "HttpError":
            raise RuntimeError(step["message"])
        if kind == "Hang":
            wait(600)
            break
        tokens += step["input_tokens"] + step["cached_tokens"] + step["output_tokens"]
        report_usage(tokens=tokens)
        if kind == "Shell":
            subprocess.run(step["command"], shell=True, cwd=request["workspace"], check=False)
        else:
            names = ("status", "summary", "todos", "question", "retry_after", "verdict")
            return {name: step[name] for name in names} | {"usage": {"tokens": tokens}}
    return None


def in_the_worker(request):
    return act(request, request.report_usage, request.wait_for_stop)


def write_result(result):
    with open(os.environ["LOOPX_RESULT"], "w") as file:
        json.dump(result, file)


if __name__ == "__main__":
    sys.stdin.read()
    with open(os.environ["LOOPX_REQUEST"]) as file:
        request = json.load(file)
    write_result(act(request, lambda **usage: write_result({"usage": usage}), time.sleep))
