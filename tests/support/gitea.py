"""A real Gitea on loopback, with SQLite."""

import os
import pwd
import shutil
import subprocess
import tempfile
import time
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
        for name in ("bot", "writer", "stranger"):
            self._add_user(name)

    def _add_user(self, name):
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
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text:.300}"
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


class GiteaProject:
    """An empty repository, and what people do there. It has the methods of GitHubStandIn.

    LoopX is `bot`, who can write and does not administer it.
    """

    kind = "gitea"

    def __init__(self, server, private=False, owner="owner"):
        self.server, self.url, self.token = server, server.url, server.tokens["bot"]
        name = f"project-{os.urandom(4).hex()}"
        self.repository = f"{owner}/{name}"
        self.remote = f"{self.url}/{self.repository}.git"
        self.push_url = self.remote.replace("://", f"://writer:{server.tokens['writer']}@")
        place = "/user/repos" if owner == "owner" else f"/orgs/{owner}/repos"
        server.call("owner", "POST", place, name=name, default_branch="main", private=private)
        for user, access in (("bot", "write"), ("writer", "write"), ("stranger", "read")):
            self.call("owner", "PUT", f"/collaborators/{user}", permission=access)
        self._label = self.call("owner", "POST", "/labels", name="loopx", color="#00aa00")["id"]

    def call(self, user, method, path, /, **fields):
        return self.server.call(user, method, f"/repos/{self.repository}{path}", **fields)

    def open_issue(self, by, title, body=""):
        return self.call(by, "POST", "/issues", title=title, body=body)["number"]

    def label(self, number, by):
        self.call(by, "POST", f"/issues/{number}/labels", labels=[self._label])

    def unlabel(self, number):
        self.call("writer", "DELETE", f"/issues/{number}/labels/{self._label}")

    def edit(self, number, by, **fields):
        """In a later second than what came before: Gitea's times are no finer."""
        second = int(time.time())
        wait_for(lambda: int(time.time()) > second)
        self.call(by, "PATCH", f"/issues/{number}", **fields)

    def close(self, number):
        self.call("writer", "PATCH", f"/issues/{number}", state="closed")

    def comment(self, number, by, text):
        self.call(by, "POST", f"/issues/{number}/comments", body=text)

    def comments(self, number):
        return [each["body"] for each in self.call("owner", "GET", f"/issues/{number}/comments")]

    def issue(self, number):
        return self.call("owner", "GET", f"/issues/{number}")

    def pulls(self):
        return self.call("owner", "GET", "/pulls?state=all&sort=oldest")

    def review(self, number, by, verdict, body="", lines=()):
        events = {"changes": "REQUEST_CHANGES", "approve": "APPROVED", "comment": "COMMENT"}
        comments = [{"path": path, "new_position": at, "body": text} for path, at, text in lines]
        event = events.get(verdict, "PENDING")
        self.call(by, "POST", f"/pulls/{number}/reviews", event=event, body=body, comments=comments)

    def report(self, commit, name, state, description=""):
        status = {"context": name, "state": state, "description": description}
        self.call("owner", "POST", f"/statuses/{commit}", **status)

    def fail_job(self, commit, name, log):
        """Play the runner of the job that the commit's workflow has started."""
        token = self.call("owner", "POST", "/actions/runners/registration-token")["token"]
        service, headers = f"{self.url}/api/actions/runner.v1.RunnerService", {}

        def ask(method, **fields):
            answer = self.server.http.post(f"{service}/{method}", json=fields, headers=headers)
            return answer.raise_for_status().json()

        runner = ask("Register", name="runner", token=token, labels=["linux"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        task = wait_for(lambda: ask("FetchTask").get("task"), 60, "a job")
        assert (task["context"]["sha"], task["context"]["job"]) == (commit, name)
        rows = [{"time": "2026-01-01T00:00:00Z", "content": line} for line in log.splitlines()]
        ask("UpdateLog", taskId=task["id"], rows=rows, noMore=True)
        ask("UpdateTask", state={"id": task["id"], "result": "RESULT_FAILURE"})

    def merge(self, number):
        """Gitea refuses while it is still checking the last push."""
        path = f"/repos/{self.repository}/pulls/{number}/merge"
        asking = {"json": {"Do": "merge"}, "auth": ("writer", self.server.tokens["writer"])}
        wait_for(lambda: self.server.http.post(path, **asking).is_success, 60, "a merge")

    def tip(self, branch):
        """Gitea takes a push in after it has answered it. Until then, this is None or older."""
        path = f"/repos/{self.repository}/branches/{branch}"
        answer = self.server.http.get(path, auth=("owner", self.server.tokens["owner"]))
        return answer.json()["commit"]["id"] if answer.is_success else None
