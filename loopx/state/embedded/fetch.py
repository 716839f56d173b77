"""A program that installs a package of conda-forge into a folder: fetch.py SPEC FOLDER."""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler


async def install(spec: str, prefix: Path) -> None:
    with TemporaryDirectory(dir=prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        packages = Path(downloads, "packages")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # rattler's native threads can crash an interpreter that is shutting down.
