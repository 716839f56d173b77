"""A program that keeps the server running for as long as it has users.

It runs in the server's folder, on the standard library alone. File locks carry all the state,
because the kernel releases them however their holder ends:

    users.lock   shared by the users; the keeper takes it exclusively to stop the server
    keeper.lock  held by the keeper, which inherits it from the user that started it
    server.lock  held by the server, so that two never write the same files
"""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time

USERS_LOCK = "users.lock"
KEEPER_LOCK = "keeper.lock"
SERVER_LOCK = "server.lock"
FAILURE_MARK = "failed"
LOG = "server.log"

POLL_SECONDS = 0.2
LINGER_SECONDS = 1.0
STOP_SECONDS = 10.0


def open_lock(path: str | os.PathLike[str]) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def ask(address: str, command: bytes) -> bytes:
    """The start of the server's reply, or nothing if there is none."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(address)
        connection.sendall(command + b"\r\n")
        return connection.recv(64)
    return b""


def start_server(address: str, command: list[str]) -> subprocess.Popen[bytes]:
    lock = open_lock(SERVER_LOCK)
    try:
        while not try_lock(lock):  # A keeper was killed, and its server lives on.
            ask(address, b"SHUTDOWN")
            time.sleep(POLL_SECONDS)
        with open(LOG, "wb") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[lock])
    finally:
        os.close(lock)


def stop_server(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()  # Safe: every write is already on disk.
        server.wait()


def keep(address: str, command: list[str], users: int) -> None:
    """Run the server until it has no user. `users` stays locked, so that a newcomer waits."""
    server = start_server(address, command)
    last_used = time.monotonic()
    try:
        while True:
            time.sleep(POLL_SECONDS)
            if not try_lock(users):
                last_used = time.monotonic()
            elif time.monotonic() - last_used >= LINGER_SECONDS:
                return
            else:
                fcntl.flock(users, fcntl.LOCK_UN)
            if (status := server.poll()) is not None:
                if status not in (0, -signal.SIGKILL):
                    os.replace(LOG, FAILURE_MARK)
                    time.sleep(LINGER_SECONDS)
                server = start_server(address, command)
    finally:
        stop_server(server)


def main(keeper_lock: str, address: str, *command: str) -> None:
    if os.fork():  # Leave the starter's process tree.
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    keep(address, list(command), open_lock(USERS_LOCK))
    os.close(int(keeper_lock))  # Before users.lock, so that a newcomer sees no keeper.


if __name__ == "__main__":
    main(*sys.argv[1:])
