"""A project on a real Gitea, whose maintainer labels issues, asks for changes, and merges."""

import itertools

from tests.support.gitea import GiteaProject
from tests.system.chaos.projects import Project

TEMPLATE = "issue"
REQUESTS = ("check", "review", "comment")


class Forge:
    """LoopX reaches Gitea through `proxy`, and people reach it directly."""

    def __init__(self, server, proxy, folder):
        self.proxy, self._site = proxy, GiteaProject(server, private=True)
        site = self._site
        self.url = f"{proxy.url}/{site.repository}.git"
        self.env = {
            "LOOPX_FORGE": "gitea",
            "LOOPX_FORGE_URL": proxy.url,
            "LOOPX_FORGE_TOKEN": site.token,
            "LOOPX_FORGE_POLL": "2s",
        }
        (git_folder,) = server.folder.rglob(f"{site.repository}.git")
        self.project = Project(site.push_url, git_folder, folder / "forge-clone")
        self.goal_ids = []
        """One for each issue that has been labelled."""
        self._asked = {}

    def label_an_issue(self):
        number = self._site.open_issue("writer", "Do each step")
        self._site.label(number, "writer")
        self.goal_ids.append(f"{TEMPLATE}-{number}")

    def attend(self, rng, goal):
        """Ask for a change, or merge, once the goal says that it has done all that was asked."""
        site, number = self._site, goal["pull_request"]["number"]
        asked = self._asked.setdefault(number, [])
        if sum(todo["added_by"] == "the forge" for todo in goal["todos"]) < len(asked):
            return
        pull = site.call("owner", "GET", f"/pulls/{number}")
        if len(asked) == number % 3:
            path, writer = f"/repos/{site.repository}/pulls/{number}/merge", "writer"
            auth = (writer, site.server.tokens[writer])
            site.server.http.post(path, json={"Do": "merge"}, auth=auth)  # It may conflict.
            return
        asked.append(request := rng.choice(REQUESTS))
        if request == "check":
            # Gitea's own record of the head lags behind a push.
            head = self.project.tip(pull["head"]["ref"])
            site.report(head, f"lint-{len(asked)}", "failure", "Too short")
        elif request == "review":
            site.review(number, "writer", "changes", "Say more")
        else:
            site.comment(number, "writer", "/loopx Say more")
        if request != "check" and rng.random() < 0.5:
            branch = rng.choice(("main", pull["head"]["ref"]))
            self.project.meddle(rng, goal["id"], branch, may_clash=branch != "main")

    def pulls(self):
        """The branch of each pull request."""
        return [pull["head"]["label"] for pull in self._every("/pulls?state=all")]

    def comments(self):
        """Each of LoopX's comments, with its place."""
        return [
            (each["pull_request_url"] or each["issue_url"], each["body"])
            for each in self._every("/issues/comments?")
            if each["user"]["login"] == "bot"
        ]

    def _every(self, path):
        pages = (self._site.call("owner", "GET", f"{path}&page={n}") for n in itertools.count(1))
        return itertools.chain.from_iterable(itertools.takewhile(bool, pages))
