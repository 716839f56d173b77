"""A scratch PostgreSQL server with its default durability."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.redis_server import free_port
from tests.support.waiting import wait_for


@contextlib.contextmanager
def postgres():
    """Yields its address, to which a database's name is added."""
    initdb = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
    )
    if not initdb:
        raise SystemExit("The comparison with DBOS needs PostgreSQL: apt-get install postgresql")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([initdb, "-D", "data", "-U", "bench", "-A", "trust"], check=True, **quiet)
        port = free_port()
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        server = Path(initdb).with_name("postgres")
        with subprocess.Popen([server, *flags], stderr=subprocess.DEVNULL, **quiet) as process:
            try:
                address = f"postgresql://bench@127.0.0.1:{port}/"
                assert wait_for(lambda: _fsync(address)) == "on"
                yield address
            finally:
                process.send_signal(signal.SIGINT)


def _fsync(address):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{address}postgres") as db:
        return db.execute("show fsync").fetchone()[0]
    return None
