"""A host or check that keeps its own record: `actor.py STAGE ROLE [SECONDS [PROGRAM...]]`.

Each line of STAGE/journal is one append, so the lines are in the order in which things happened.
While any process of an actor lives, it holds kernel locks on its folder and on its goal or, if the
goal is parallel, on its todo. One that finds either lock taken records an overlap. PROGRAM runs
under those locks. Nothing here asks LoopX anything.
"""

import fcntl
import os
import signal
import sys
import time

STAGE, ROLE = sys.argv[1:3]
GOAL, TODO, TURN = (
    os.environ.get(f"LOOPX_{name}") or "-" for name in ("GOAL_ID", "TODO_ID", "TURN_KEY")
)
TOKENS = 100


def record(event):
    line = f"{event} {ROLE} {GOAL} {TODO} {TURN} {os.getpid()} {time.time()}\n"
    journal = os.open(f"{STAGE}/journal", os.O_WRONLY | os.O_APPEND)
    os.write(journal, line.encode())
    os.close(journal)


def lock(descriptor):
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        record("overlap")


def take_cue():
    """A cue is acted on once, so the turn that comes after a fault behaves."""
    for name in (f"{GOAL}.{ROLE}.{TODO}", f"{GOAL}.{ROLE}"):
        if os.path.exists(path := f"{STAGE}/cues/{name}"):
            with open(path) as file:
                cue = file.read()
            os.unlink(path)
            return cue
    return ""


def fork_daemons(count):
    """Orphans in sessions of their own, which ignore polite signals and keep the locks."""
    for _ in range(count):
        if (child := os.fork()) == 0:
            os.setsid()
            for polite in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(polite, signal.SIG_IGN)
            record("daemon")
            if os.fork() == 0:
                record("daemon")
                time.sleep(600)
            os._exit(0)
        os.waitpid(child, 0)


def wait_while(path):
    while os.path.exists(path):
        time.sleep(0.05)


def park():
    fork_daemons(1)
    with open(marker := f"{STAGE}/parked/{GOAL}", "w"):
        record("parked")
    wait_while(marker)


def pour(descriptor, megabytes):
    for _ in range(megabytes):
        os.write(descriptor, b"x" * 2**20)


def act(cue):
    if cue == "park":
        park()
    elif cue == "lie":
        sys.exit(0)
    elif cue == "crash":
        sys.exit("crashed on cue")
    elif cue == "hang":
        for polite in (signal.SIGINT, signal.SIGTERM):
            signal.signal(polite, signal.SIG_IGN)
        time.sleep(600)
    elif cue == "fork":
        fork_daemons(20)
    elif cue.startswith("flood"):
        pour(1, int(cue.split()[1]))
    elif cue == "fill":
        pour(os.open("ballast", os.O_WRONLY | os.O_CREAT), 64)


def main():
    record("start")
    if not os.path.exists(f"{STAGE}/parallel/{GOAL}"):
        lock(os.open(f"{STAGE}/locks/{GOAL}", os.O_RDONLY | os.O_CREAT))
    elif ROLE in ("host", "review"):
        lock(os.open(f"{STAGE}/locks/{GOAL}.{TODO}", os.O_RDONLY | os.O_CREAT))
    lock(os.open(".", os.O_RDONLY))
    if ROLE in ("host", "review"):
        with open(os.environ["LOOPX_RESULT"], "w") as result:
            result.write(f'{{"usage": {{"tokens": {TOKENS}}}}}')
    act(take_cue())
    time.sleep(float(sys.argv[3]) if sys.argv[3:] else 0)
    # A real host would outlast its worker's freeze. Only the fence may end this one early.
    if os.path.exists(marker := f"{STAGE}/frozen/{os.environ.get('STAGE_WORKER', '-')}"):
        with open(f"{marker}.noticed", "w"):
            wait_while(marker)
    if sys.argv[4:] and os.spawnvp(os.P_WAIT, sys.argv[4], sys.argv[4:]):
        sys.exit("its program failed")
    if ROLE == "host":
        with open(f"{GOAL}.{TODO}.done", "w") as work:
            record("work")
            work.write(TURN)
    record("end")


if __name__ == "__main__":
    main()
