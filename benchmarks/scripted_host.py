"""A stand-in for an agent, with no model in it. Each run costs 1,000 pretend tokens.

It writes a feature, waits for CI, and makes a release. Its first release is wrong, and it says
"done" all the same.
"""

import json
import os
import time
from pathlib import Path

TOKENS_A_RUN = 1000
WORK_SECONDS = 3


def work():
    if not Path("feature").exists():
        time.sleep(WORK_SECONDS)
        Path("feature").write_text("written")
        return "progress"
    if not Path("ci-is-green").exists():
        return "wait"
    release = Path("release")
    release.write_text("right" if release.exists() else "wrong")
    return "done"


def note(event):
    with Path("runs").open("a") as runs:
        print(event, os.getpid(), file=runs)


def main():
    result = Path(os.environ.get("LOOPX_RESULT", os.devnull))
    usage = {"tokens": TOKENS_A_RUN}
    result.write_text(json.dumps({"usage": usage}))
    note("start")
    status = work()
    note("end")
    # Under LoopX each step is a todo of its own, so finishing the step finishes the todo.
    result.write_text(json.dumps({"status": status.replace("progress", "done"), "usage": usage}))
    print(status)


if __name__ == "__main__":
    main()
