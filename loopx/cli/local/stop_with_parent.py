"""A program that runs another, and ends it when its own starter ends, even by kill -9.

    python stop_with_parent.py SECONDS PROGRAM [ARGUMENT...]

Each byte on standard input is a signal for the program. At the end of input the program gets
SIGTERM, and SIGKILL after SECONDS. This uses the standard library alone, to start at once.
"""

import os
import subprocess
import sys
import threading
import time


def obey(program: subprocess.Popen[bytes], patience: float) -> None:
    while order := os.read(0, 1):
        program.send_signal(order[0])
    program.terminate()
    time.sleep(patience)
    program.kill()


def main(patience: str, *command: str) -> int:
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    threading.Thread(target=obey, args=(program, float(patience)), daemon=True).start()
    status = program.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
