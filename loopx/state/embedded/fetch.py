"""A program that installs conda-forge's redis-server into the folder that it is given."""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler


async def install_server(prefix: Path) -> None:
    with TemporaryDirectory(dir=prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            ["redis-server >=7"],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        packages = Path(downloads, "packages")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_server(Path(sys.argv[1])))
    os._exit(0)  # rattler's native threads can crash an interpreter that is shutting down.
