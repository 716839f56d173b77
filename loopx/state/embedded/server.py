"""Joins the embedded server of a home, and starts it if need be. keeper.py explains the locks."""

import contextlib
import fcntl
import hashlib
import os
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import quote

from loopx.errors import Unavailable
from loopx.state.embedded import keeper
from loopx.state.embedded.binary import server_binary

START_SECONDS = 10.0
MAX_SOCKET_PATH = 100  # The kernel allows 104 bytes on macOS, and 108 on Linux.

_joined: dict[Path, str] = {}
_joining = threading.Lock()


def join(home: Path) -> str:
    """The server's URL, once it answers. This process stays a user until it ends."""
    folder = Path(os.path.realpath(home), "redis")
    with _joining:
        if folder not in _joined:
            try:
                _joined[folder] = f"unix://{quote(os.fsencode(_become_user(folder)))}"
            except (OSError, subprocess.CalledProcessError) as error:
                raise Unavailable(
                    f"The embedded Redis cannot start in {folder} ({error}). "
                    "Set LOOPX_HOME to a folder that you can write, or set LOOPX_REDIS_URL."
                ) from error
        return _joined[folder]


def _become_user(folder: Path) -> str:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    address = _socket_path(folder)
    users = keeper.open_lock(folder / keeper.USERS_LOCK)  # Closed on exec: hosts are no users.
    try:
        fcntl.flock(users, fcntl.LOCK_SH)
        _wait_until_ready(folder, address)
    except BaseException:
        os.close(users)
        raise
    threading.Thread(
        target=_replace_dead_keepers, args=(folder, address), name="embedded-redis", daemon=True
    ).start()
    return address


def _socket_path(folder: Path) -> str:
    if len(os.fsencode(path := folder / "redis.sock")) <= MAX_SOCKET_PATH:
        return str(path)
    # Not TMPDIR, which can differ between the processes of one home.
    short = Path(f"/tmp/loopx-{os.getuid()}")
    short.mkdir(mode=0o700, exist_ok=True)
    found = short.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Unavailable(
            f"{short} is not a private folder of yours. Remove it, or use a shorter LOOPX_HOME."
        )
    return str(short / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:20]}.sock")


def _wait_until_ready(folder: Path, address: str) -> None:
    failure = folder / keeper.FAILURE_MARK
    earlier_failure = _modified(failure)
    if not keeper.ask(address, b"PING"):
        # The download comes first, so that no one waits for a keeper that is held up by it.
        _start_keeper(folder, address, server_binary(), wait=False)
    deadline = time.monotonic() + START_SECONDS
    while (reply := keeper.ask(address, b"PING")) == b"" or reply.startswith(b"-LOADING"):
        if reply:
            deadline = time.monotonic() + START_SECONDS
        if _modified(failure) != earlier_failure:
            last_line = failure.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Unavailable(
                f"The embedded Redis stopped as it started ({last_line[:300]}). "
                f"Read {failure}, or set LOOPX_REDIS_URL."
            )
        if time.monotonic() > deadline:
            raise Unavailable(
                f"The embedded Redis does not answer. Read {folder / keeper.LOG}, "
                "or set LOOPX_REDIS_URL."
            )
        time.sleep(0.01)


def _modified(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


def _replace_dead_keepers(folder: Path, address: str) -> None:
    while folder.exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError, Unavailable):
            _start_keeper(folder, address, wait=True)
        time.sleep(1)


def _start_keeper(folder: Path, address: str, binary: Path | None = None, *, wait: bool) -> None:
    """Starts a keeper if there is none, or with `wait`, as soon as there is none."""
    lock = keeper.open_lock(folder / keeper.KEEPER_LOCK)
    try:
        if wait:
            fcntl.flock(lock, fcntl.LOCK_EX)
        elif not keeper.try_lock(lock):
            return
        server = _server_command(binary or server_binary(), address)
        subprocess.run(
            [sys.executable, "-I", "-S", keeper.__file__, str(lock), address, *server],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            check=True,
        )
    finally:
        os.close(lock)


def _server_command(binary: Path, address: str) -> list[str]:
    options = {
        "port": "0",
        "unixsocket": address,
        "unixsocketperm": "600",
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "maxmemory-policy": "noeviction",
        "loglevel": "warning",
    }
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    return [str(binary), *flags]
