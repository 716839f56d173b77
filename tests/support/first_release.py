"""The first release, from git history, for running beside today's."""

import subprocess

from tests.support.fleet import REPOSITORY

RELEASE = "2512737"


def unpack(folder):
    """Returns the variables that make a program run that release, on today's dependencies."""
    paths = ("loopx", "workers", "beat_schedule.py")
    archive = subprocess.run(
        ["git", "-C", REPOSITORY, "archive", RELEASE, *paths], capture_output=True
    )
    assert archive.returncode == 0, f"This needs {RELEASE} in the history: git fetch --unshallow"
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
