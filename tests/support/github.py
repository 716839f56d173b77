"""A stand-in for GitHub with one repository. It follows GitHub's OpenAPI description.

Each request and each successful reply is validated, and a violation fails the test. The
repository is a bare one on disk. Methods that are not routes are what people do there.
"""

import functools
import hashlib
import itertools
import json
import re
import subprocess
import threading
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.github_description import Operation

TOKEN = "stand-in-token"
REPO = "/repos/{owner}/{repo}"
ACCESS = {"owner": "admin", "bot": "write", "writer": "write"}
ROUTES = []

operation = functools.cache(Operation)


@functools.lru_cache(2000)
def _reply(method, path, status, facts):
    return json.dumps(operation(method, path).reply(status, json.loads(facts))).encode()


def route(method, path):
    pattern = re.sub(r"\{\w+\}", "([^/]+)", path.replace(REPO, "/repos/owner/project"))

    def add(handler):
        ROUTES.append((method, path, pattern.replace("branches/([^/]+)", "branches/(.+)"), handler))
        return handler

    return add


class Raw(NamedTuple):
    """A reply as it is sent: a refusal, a redirect or a log."""

    status: int
    headers: Mapping = MappingProxyType({})
    body: bytes = b'{"message": "Refused"}'


class Server:
    """Serves `answer(method, target, headers, body) -> Raw | None` on loopback. None hangs up."""

    def __init__(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if reply := answer(self.command, self.path, self.headers, body):
                    self.send_response(reply.status)
                    for name, value in {**reply.headers, "content-length": len(reply.body)}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(reply.body)

            do_GET = do_POST = do_PATCH = handle_any

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class GitHubStandIn:
    kind, repository, token = "github", "owner/project", TOKEN

    def __init__(self, folder):
        self.remote = self.push_url = str(folder / "owner" / "project.git")
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.remote], check=True)
        self.requests = []
        """The method, path and status of each."""
        self.fault = lambda method, path: None
        """Returns a Raw to send instead, or "lose" to apply the request and hang up."""
        self.log_requests = []
        self.heads = {}
        """Branches that exist only in name, for tests that need many."""
        self._issues, self._statuses, self._runs, self._logs = {}, {}, {}, {}
        self._ids, self._lock, self._violations = itertools.count(1001), threading.RLock(), []
        self._server, self._storage = Server(self._answer), Server(self._stored_log)
        self.url = self._server.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()
        self._storage.close()
        assert not self._violations, self._violations

    def open_issue(self, by, title, body=""):
        number = len(self._issues) + 1
        self._issues[number] = {
            "number": number,
            "title": title,
            "body": body,
            "user": {"login": by},
            "state": "open",
            "labels": [],
            "events": [],
            "comments": [],
        }
        self._touch(number)
        return number

    def label(self, number, by, name="loopx"):
        self._issues[number]["labels"].append({"name": name})
        self._event(number, by, "labeled", label={"name": name, "color": "00aa00"})

    def unlabel(self, number, name="loopx"):
        self._issues[number]["labels"].remove({"name": name})
        self._event(number, "writer", "unlabeled", label={"name": name, "color": "00aa00"})

    def edit(self, number, by, **fields):
        issue = self._issues[number]
        if "title" in fields:
            rename = {"from": issue["title"], "to": fields["title"]}
            self._event(number, by, "renamed", rename=rename)
        issue.update(fields)
        self._touch(number)

    def close(self, number):
        self.edit(number, "writer", state="closed")

    def comment(self, number, by, text):
        comment = {"id": next(self._ids), "user": {"login": by}, "body": text}
        self._issues[number]["comments"].append(comment)
        self._touch(number)
        return comment

    def comments(self, number):
        return [comment["body"] for comment in self._issues[number]["comments"]]

    def issue(self, number):
        return self._issues[number]

    def pulls(self):
        return [issue for issue in self._issues.values() if "branch" in issue]

    def review(self, number, by, verdict, body="", lines=()):
        state = {"changes": "CHANGES_REQUESTED", "approve": "APPROVED", "comment": "COMMENTED"}
        pull, review = self._issues[number], {"user": {"login": by}, "id": next(self._ids)}
        pull["reviews"].append({**review, "state": state.get(verdict, "PENDING"), "body": body})
        pull["lines"] += [
            {**review, "id": next(self._ids), "pull_request_review_id": review["id"]}
            | {"path": path, "line": line, "body": text}
            for path, line, text in lines
        ]
        self._touch(number)

    def report(self, commit, name, state, description=""):
        status = {"context": name, "state": state, "description": description}
        self._statuses.setdefault(commit, {})[name] = status

    def fail_job(self, commit, name, log):
        job = next(self._ids)
        self._logs[f"/{job}"] = log
        run = {"id": job, "name": name, "status": "completed", "conclusion": "failure"}
        self._runs.setdefault(commit, []).append({**run, "app": {"slug": "github-actions"}})

    def merge(self, number):
        pull = self._issues[number]
        self._git("update-ref", f"refs/heads/{pull['base']}", self.tip(pull["branch"]))
        pull["merged_at"] = self._now()
        for closed in [number, *re.findall(r"(?i)(?:closes|fixes) #(\d+)", pull["body"])]:
            self.close(int(closed))

    def tip(self, branch):
        return self.heads.get(branch) or self._git(
            "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}"
        )

    def _git(self, *words):
        return subprocess.check_output(["git", "-C", self.remote, *words], text=True).strip()

    def _now(self):
        """Each thing that happens takes a second."""
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._ids))
        return f"{moment:%Y-%m-%dT%H:%M:%SZ}"

    def _touch(self, number):
        self._issues[number]["updated_at"] = self._now()

    def _event(self, number, by, event, **facts):
        self._touch(number)
        at = self._issues[number]["updated_at"]
        facts |= {"event": event, "actor": {"login": by}, "created_at": at}
        self._issues[number]["events"].append(facts)

    def _answer(self, method, target, headers, body):
        url = urlsplit(target)
        path, query = unquote(url.path.removeprefix("/api/v3")), dict(parse_qsl(url.query))
        reply = fault = self.fault(method, path)
        with self._lock:
            if headers["authorization"] != f"Bearer {TOKEN}":
                reply = Raw(401, {}, b'{"message": "Bad credentials"}')
            elif not isinstance(fault, Raw):
                try:
                    reply = self._route(method, path, query, json.loads(body) if body else None)
                except Exception as error:
                    self._violations.append(f"{method} {target}: {error!r:.600}")
                    reply = Raw(500)
            if reply.headers.get("etag", 0) == headers["if-none-match"]:
                reply = Raw(304, {}, b"")
            self.requests.append((method, path, reply.status))
        return None if fault == "lose" else reply

    def _route(self, method, path, query, body):
        if path.startswith("/repos/") and not re.match("/repos/owner/project(/|$)", path):
            return Raw(404, {}, b'{"message": "Not Found"}')
        ((template, found, handler),) = [
            (template, found, handler)
            for verb, template, pattern, handler in ROUTES
            if verb == method and (found := re.fullmatch(pattern, path))
        ]
        operation(method, template).check_request(query, body)
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        headers = {}

        def paged(items):
            if len(items) > page * size:
                following = urlencode(query | {"page": page + 1})
                headers["link"] = f'<{self.url}/api/v3{path}?{following}>; rel="next"'
            return items[(page - 1) * size : page * size]

        facts = handler(self, *found.groups(), query=query, body=body, paged=paged)
        if isinstance(facts, Raw):
            return facts
        status = 201 if method == "POST" else 200
        content = _reply(method, template, status, json.dumps(facts))
        if method == "GET":
            headers["etag"] = f'W/"{hashlib.sha1(content).hexdigest()}"'
        return Raw(status, headers, content)

    def _stored_log(self, method, target, headers, body):
        self.log_requests.append(dict(headers))
        return Raw(200, {}, self._logs[target].encode())

    def _as_issue(self, issue):
        names = ("number", "title", "body", "user", "state", "labels", "updated_at")
        return {n: issue[n] for n in names} | ({"pull_request": {}} if "branch" in issue else {})

    def _as_pull(self, pull):
        names = ("number", "title", "body", "state", "updated_at", "merged_at")
        head = {
            "ref": pull["branch"],
            "sha": self.tip(pull["branch"]),
            "repo": {"id": pull["repo"]},
        }
        return {name: pull[name] for name in names} | {
            "html_url": f"{self.url}/{self.repository}/pull/{pull['number']}",
            "head": head,
            "base": {"ref": pull["base"], "repo": {"id": 1}},
        }

    def add_pull(self, branch, title="", body="", base="main", repo=1):
        pull = self._issues[self.open_issue("bot", title, body)]
        pull.update(branch=branch, base=base, repo=repo, merged_at=None, reviews=[], lines=[])
        return pull

    @route("GET", "/user")
    def _get_user(self, **_):
        return {"login": "bot"}

    @route("GET", REPO)
    def _get_repository(self, **_):
        return {"id": 1, "permissions": {"push": True}}

    @route("GET", REPO + "/issues")
    def _list_issues(self, query, paged, **_):
        wanted, issues = {"name": query["labels"]}, reversed(self._issues.values())
        found = [i for i in issues if i["state"] == query["state"] and wanted in i["labels"]]
        return [self._as_issue(issue) for issue in paged(found)]

    @route("GET", REPO + "/issues/{issue_number}")
    def _get_issue(self, number, **_):
        issue = self._issues.get(int(number))
        return self._as_issue(issue) if issue else Raw(404)

    @route("GET", REPO + "/issues/{issue_number}/events")
    def _list_events(self, number, paged, **_):
        return paged(self._issues[int(number)]["events"])

    @route("GET", REPO + "/issues/{issue_number}/comments")
    def _list_comments(self, number, paged, **_):
        return paged(self._issues[int(number)]["comments"])

    @route("POST", REPO + "/issues/{issue_number}/comments")
    def _create_comment(self, number, body, **_):
        return self.comment(int(number), "bot", body["body"])

    @route("GET", REPO + "/pulls")
    def _list_pulls(self, query, paged, **_):
        found = [
            pull
            for pull in reversed(self.pulls())
            if query["state"] in ("all", pull["state"])
            and query.get("head") in (None, f"owner:{pull['branch']}")
        ]
        return [self._as_pull(pull) for pull in paged(found)]

    @route("POST", REPO + "/pulls")
    def _create_pull(self, body, **_):
        is_open = any((p["branch"], p["state"]) == (body["head"], "open") for p in self.pulls())
        if is_open or not self.tip(body["head"]):
            return Raw(422, {}, b'{"message": "Validation Failed"}')
        return self._as_pull(self.add_pull(body["head"], body["title"], body["body"], body["base"]))

    @route("GET", REPO + "/pulls/{pull_number}")
    def _get_pull(self, number, **_):
        pull = self._issues[int(number)]
        return self._as_pull(pull) | {"merged_by": pull["merged_at"] and {"login": "writer"}}

    @route("PATCH", REPO + "/pulls/{pull_number}")
    def _update_pull(self, number, body, **_):
        self.edit(int(number), "bot", **body)
        return self._get_pull(number)

    @route("GET", REPO + "/pulls/{pull_number}/reviews")
    def _list_reviews(self, number, paged, **_):
        return paged(self._issues[int(number)]["reviews"])

    @route("GET", REPO + "/pulls/{pull_number}/comments")
    def _list_review_comments(self, number, paged, **_):
        return paged(self._issues[int(number)]["lines"])

    @route("GET", REPO + "/branches/{branch}")
    def _get_branch(self, branch, **_):
        return {"name": branch, "commit": {"sha": self.tip(branch)}}

    @route("GET", REPO + "/commits/{ref}/check-runs")
    def _list_check_runs(self, commit, paged, **_):
        runs = self._runs.get(commit, [])
        return {"total_count": len(runs), "check_runs": paged(runs)}

    @route("GET", REPO + "/commits/{ref}/status")
    def _get_status(self, commit, paged, **_):
        return {"statuses": paged(list(self._statuses.get(commit, {}).values()))}

    @route("GET", REPO + "/actions/jobs/{job_id}/logs")
    def _get_log(self, job, **_):
        return Raw(302, {"location": f"{self._storage.url}/{job}"}, b"")

    @route("GET", REPO + "/collaborators/{username}/permission")
    def _get_permission(self, user, **_):
        return Raw(404) if user == "nobody" else {"permission": ACCESS.get(user, "read")}
