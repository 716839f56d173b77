"""A real Gitea on loopback, with SQLite."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.support.programs import program
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for

CONFIGURATION = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page}
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
PASSWORD = "only-for-tests"
PAGE = 5
"""Small, so that a few records span pages."""


class GiteaServer:
    """Running once built, and a context manager. `owner` administers the site."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gitea-", dir="/tmp"))
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = CONFIGURATION.format(folder=self.folder, port=port, page=PAGE)
        (self.folder / "app.ini").write_text(settings)
        self._options = {
            "cwd": self.folder,
            "env": {"PATH": os.environ["PATH"], "HOME": str(self.folder)},
            "stdin": subprocess.DEVNULL,
        }
        binary = program("gitea")
        if os.geteuid() == 0:  # Gitea refuses to run as root, whose cache `nobody` cannot read.
            nobody = pwd.getpwnam("nobody")
            binary = shutil.copy(binary, self.folder / "gitea")
            for path in (self.folder, self.folder / "app.ini"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._command = [binary, "--config", self.folder / "app.ini"]
        self._run("migrate")
        self._run(
            *("admin", "user", "create", "--admin", "--must-change-password=false"),
            *("--username", "owner", "--password", PASSWORD, "--email", "owner@example.com"),
        )
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*self._command, "web"], stdout=log, stderr=log, **self._options
            )
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", timeout=60, trust_env=False)
        wait_for(self._answers, 120, "Gitea to start")
        self.tokens = {"owner": self.token_for("owner")}

    def add_user(self, name):
        person = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
        self.call("owner", "POST", "/admin/users", **person, must_change_password=False)
        self.tokens[name] = self.token_for(name)

    def token_for(self, user, *scopes):
        wanted = {"name": os.urandom(4).hex(), "scopes": scopes or ["all"]}
        made = self.http.post(f"/users/{user}/tokens", json=wanted, auth=(user, PASSWORD))
        return made.raise_for_status().json()["sha1"]

    def call(self, user, method, path, /, **fields):
        headers = {"authorization": f"token {self.tokens[user]}"}
        answer = self.http.request(method, path, json=fields or None, headers=headers)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def _run(self, *words):
        done = subprocess.run([*self._command, *words], capture_output=True, **self._options)
        assert done.returncode == 0, done.stdout + done.stderr

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.http.get("/version").is_success
        except httpx.TransportError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
