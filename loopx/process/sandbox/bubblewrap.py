"""Finds bubblewrap, and says whether it can make a sandbox on this machine."""

import os
import shutil
import subprocess
import sys

from loopx.model.host import Obstacle
from loopx.model.text import one_line

ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
"""A keeper's programs have no terminal, so no new session is needed, and signals reach them."""

_OR_NONE = "or remove `sandbox` from the goal"
_working: dict[str, str] = {}
"""The program, for each PATH under which it has worked."""


def find_bubblewrap() -> str | Obstacle:
    """Return the program's path, or why no sandbox can run here. A success is remembered."""
    if sys.platform != "linux":
        return Obstacle("the sandbox needs Linux", f"Run the worker on Linux, {_OR_NONE}")
    search = os.environ.get("PATH", os.defpath)
    if search not in _working:
        if not (program := shutil.which("bwrap", path=search)):
            fix = f"Install it (on Debian: apt install bubblewrap), {_OR_NONE}"
            return Obstacle("the sandbox needs bubblewrap, and `bwrap` is not on PATH", fix)
        if cause := _failure_of(program):
            fix = (
                "Let the worker create user namespaces (Docker's default profile denies them, and "
                f"so does Ubuntu's AppArmor without a profile for bwrap), {_OR_NONE}"
            )
            return Obstacle(f"the sandbox cannot start: {one_line(cause, 300)}", fix)
        _working[search] = os.path.abspath(program)
    return _working[search]


def sandbox_obstacle() -> Obstacle | None:
    """Return why no sandbox can run on this machine, or None."""
    found = find_bubblewrap()
    return found if isinstance(found, Obstacle) else None


def _failure_of(program: str) -> str:
    mounts = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    try:
        trial = [program, *ISOLATION, *mounts, "/bin/sh", "-c", ":"]
        ended = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = ended.stderr.decode(errors="replace").strip()
    return (said or f"bwrap exited with status {ended.returncode}") if ended.returncode else ""
