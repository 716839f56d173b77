"""Programs that a bare machine lacks come from conda-forge, as the embedded server does."""

import shutil
from pathlib import Path

from loopx.state.embedded.binary import fetched


def program(name):
    return Path(shutil.which(name) or fetched(name, "*") / "bin" / name)


def compose_program():
    """It needs no engine. One on PATH may be the old version 1, so it is always fetched."""
    found = sorted(fetched("docker-compose", ">=2.24").rglob("docker-compose"))
    return next(path for path in found if path.is_file())
