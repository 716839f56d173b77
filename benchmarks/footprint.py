"""What the command costs: its start beside the first release's, and the memory of `status`."""

import subprocess
import sys
import time

import httpx

from benchmarks.figures import Figure, Target, alternate
from benchmarks.rig import Rig, goal
from tests.support.first_release import unpack
from tests.web.programs import start_web

_COMMAND = (sys.executable, "-P", "-m", "loopx")


def start_up(size):
    with Rig() as rig:
        rig.client.submit(goal("goal", 5))
        releases = {"": {}, ", in the first release": unpack(rig.folder / "release")}
        # Both run from bytecode, as they do once installed. The warm-up writes it.
        rig.fleet.env["PYTHONPYCACHEPREFIX"] = str(rig.folder / "bytecode")
        rig.fleet.env.pop("PYTHONDONTWRITEBYTECODE", None)

        def run(words, variables):
            env, began = rig.fleet.env | variables, time.perf_counter()
            subprocess.run([*_COMMAND, *words], env=env, check=True, stdout=subprocess.DEVNULL)
            return (time.perf_counter() - began) * 1000

        for words in (["--help"], ["quota", "should-run", "--goal-id", "goal"]):
            name = f"loopx {' '.join(words[:2])}"
            measures = {name + n: lambda w=words, v=each: run(w, v) for n, each in releases.items()}
            for warm_up in measures.values():
                warm_up()
            now, then = alternate(size.repeats * 6, "ms", measures)
            yield from (now, then)
            yield Target(f"{name}, over the first release", now.median / then.median, at_most=1)


def status_memory(size):
    peaks = {"loopx status --format json": [], "/api/status": []}
    with Rig(LOOPX_API_TOKEN="a-token-for-the-benchmark") as rig:
        for count in (size.goals, size.goals * 10):
            stored = rig.client.goals()["total"]
            rig.submit_copies(goal("goal", 5), count - stored, start=stored)
            for (name, samples), peak in zip(peaks.items(), (_of_command, _of_server), strict=True):
                samples.append(peak(rig))
                yield Figure(f"{name}, {count:,} goals: peak memory", "MB", samples[-1:])
    for name, (few, many) in peaks.items():
        yield Target(f"{name}, ten times the goals", many / few, at_most=1.1)


def _of_command(rig):
    # A shell in between, as a child starts with the peak of the process that forked it.
    script = '"$@" >/dev/null & p=$!; while grep VmHWM /proc/$p/status; do sleep 0.02; done 2>&-'
    words = ["sh", "-c", script, "sh", *_COMMAND, "status", "--format", "json"]
    lines = subprocess.run(words, env=rig.fleet.env, capture_output=True, text=True).stdout
    return _megabytes(lines.splitlines()[-1])


def _of_server(rig):
    server, address = start_web(rig.fleet, "serve")
    token = {"Authorization": f"Bearer {rig.fleet.env['LOOPX_API_TOKEN']}"}
    httpx.get(
        f"{address}/api/status", headers=token, timeout=None, trust_env=False
    ).raise_for_status()
    with open(f"/proc/{server.pid}/status") as status:
        peak = _megabytes(next(line for line in status if line.startswith("VmHWM")))
    server.kill_tree()
    return peak


def _megabytes(line):
    return int(line.split()[1]) / 1024
