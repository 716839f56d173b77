"""conda-forge's docker-compose, fetched once into the user's cache. It needs no engine."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path


def compose_program():
    cache = user_cache_path("loopx-fleet", ensure_exists=True)
    prefix = cache / "compose"
    with (cache / "compose.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run([sys.executable, "-P", __file__, prefix], check=True, timeout=170)
            (prefix / ".complete").touch()
    return next(path for path in sorted(prefix.rglob("docker-compose")) if path.is_file())


async def _install(prefix):
    import rattler

    with TemporaryDirectory(dir=prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            ["docker-compose >=2.24"],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        packages = Path(downloads, "packages")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1])))
    os._exit(0)  # rattler's native threads can crash an interpreter that is shutting down.
