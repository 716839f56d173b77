"""What LoopX asks of a forge, and the part of it that GitHub and Gitea answer alike.

Records that are decoded from an answer have the forge's own field names, and only those in use.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar
from urllib.parse import quote

from msgspec import Struct

from loopx.integrations.forge.api import PERMISSIONS, Api, ForgeError

T = TypeVar("T")
P = TypeVar("P")


class User(Struct):
    login: str = ""


class Label(Struct):
    name: str = ""


class Authored(Struct, kw_only=True):
    user: User | None = None
    body: str | None = None

    @property
    def author(self) -> str:
        """Empty for an account that has been deleted."""
        return self.user.login if self.user else ""

    @property
    def text(self) -> str:
        return (self.body or "").replace("\r\n", "\n").strip()


class Issue(Authored):
    number: int
    title: str
    state: str
    updated_at: datetime
    labels: list[Label | str] = []
    pull_request: dict[str, object] | None = None

    def is_open_with(self, label: str) -> bool:
        names = (each if isinstance(each, str) else each.name for each in self.labels)
        return self.state == "open" and label.casefold() in map(str.casefold, names)


class Repository(Struct):
    id: int
    permissions: dict[str, bool] = {}


class End(Struct):
    """The head or the base of a pull request."""

    ref: str
    sha: str
    repo: Repository | None = None


class Pull(Struct):
    number: int
    html_url: str
    state: str
    updated_at: str
    head: End
    base: End
    merged_at: str | None = None
    merged_by: User | None = None

    def is_from(self, branch: str) -> bool:
        """A stranger's fork can have a branch of the same name."""
        head, base = self.head.repo, self.base.repo
        return self.head.ref == branch and bool(head and base and head.id == base.id)


class DescribedPull(Pull):
    body: str | None = None


class Comment(Authored):
    id: int


class LineComment(Comment):
    path: str
    line: int | None = None
    """In the file, as the review saw it."""


class Review(Comment):
    asks_for_changes: bool = False
    approves: bool = False
    comments: list[LineComment] = []


class FailedCheck(Struct):
    name: str
    summary: str = ""
    url: str = ""
    job: int | None = None


class Labelling(Struct):
    """Who last put a label on an issue, and when."""

    by: str
    at: datetime
    title: str | None = None
    """What the title was then, if it has changed since."""


class Forge(ABC):
    """One repository. Every method raises ForgeError."""

    ONLY_ISSUES = ""
    """The part of a query that leaves out pull requests."""

    def __init__(self, api: Api, repository: str) -> None:
        self.api, self.repository, self.path = api, repository, f"/repos/{repository}"

    def user(self) -> str:
        """Whose token it is. Empty for one that is good, but may not ask: an app's, for example."""
        try:
            return self.api.get("/user", User).login
        except ForgeError as error:
            if error.status != 403:
                raise
        return ""

    def check_access(self) -> None:
        """Raise if the repository is hidden or read-only. Not every kind of token is told which."""
        if not self.api.get(self.path, Repository).permissions.get("push", True):
            raise ForgeError(f"the token cannot write to {self.repository}", PERMISSIONS)

    def labelled_issues(self, label: str) -> list[Issue]:
        """The open ones, as of this poll. Gitea lists every issue for a label that it lacks."""
        query = f"/issues?state=open&labels={quote(label, safe='')}{self.ONLY_ISSUES}"
        issues = self._list(query, Issue, shared=True)
        return [each for each in issues if not each.pull_request and each.is_open_with(label)]

    def issue(self, number: int) -> Issue | None:
        """None if it has been deleted."""
        try:
            return self.api.get(f"{self.path}/issues/{number}", Issue)
        except ForgeError as error:
            if error.status not in (404, 410):
                raise
        self.check_access()  # It may be the whole repository that is hidden.
        return None

    def text_when_labelled(self, issue: Issue, labelling: Labelling) -> str | None:
        """The issue's body at that time. None if it may have been edited since."""
        return issue.text if issue.updated_at <= labelling.at else None

    def open_pulls(self) -> list[Pull]:
        """As of this poll."""
        return self._list("/pulls?state=open", Pull, shared=True)

    def pull(self, number: int) -> Pull:
        return self.api.get(f"{self.path}/pulls/{number}", Pull)

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return self.api.send("POST", f"{self.path}/pulls", fields, Pull)

    def describe_pull(self, number: int, body: str) -> None:
        self.api.send("PATCH", f"{self.path}/pulls/{number}", {"body": body}, Pull)

    def comments(self, number: int) -> list[Comment]:
        """On an issue, or in a pull request's conversation."""
        return self._list(f"/issues/{number}/comments", Comment)

    def comment_once(self, number: int, text: str, marker: str) -> None:
        """Post a comment, unless one that ends in this marker is there already."""
        if not any(comment.text.endswith(marker) for comment in self.comments(number)):
            body = {"body": f"{text}\n\n{marker}"}
            self.api.send("POST", f"{self.path}/issues/{number}/comments", body, Comment)

    def tip(self, branch: str) -> str:
        """As of this poll."""
        commit = self.api.get(f"{self.path}/branches/{quote(branch)}", _Branch, shared=True).commit
        return commit.sha or commit.id

    def can_write(self, login: str) -> bool:
        if not login:
            return False
        try:
            path = f"{self.path}/collaborators/{quote(login, safe='')}/permission"
            return self.api.get(path, _Access).permission in ("write", "admin", "owner")
        except ForgeError as error:
            if error.status != 404:
                raise
        return False

    def log(self, check: FailedCheck) -> str:
        """The end of a failed check's log, or "" if the forge has none."""
        url = f"{self.api.root}{self.path}/actions/jobs/{check.job}/logs"
        return self.api.log(url) if check.job else ""

    @abstractmethod
    def labelling(self, number: int, label: str) -> Labelling | None: ...

    @abstractmethod
    def pulls_from(self, branch: str) -> list[DescribedPull]:
        """The branch's open pull request, and those that were closed lately."""

    @abstractmethod
    def reviews(self, number: int) -> list[Review]:
        """Those that have been submitted and not dismissed, oldest first."""

    @abstractmethod
    def failed_checks(self, commit: str) -> list[FailedCheck]:
        """Those whose latest run on this commit failed."""

    @abstractmethod
    def _pages(
        self, path: str, kind: type[P], items: Callable[[P], list[T]], shared: bool = False
    ) -> list[T]:
        """The items of every page, where a page decodes as `kind`."""

    def _list(self, path: str, item: type[T], shared: bool = False) -> list[T]:
        return self._pages(path, list[item], lambda page: page, shared)  # type: ignore[valid-type]


class _Access(Struct):
    permission: str


class _Commit(Struct):
    sha: str = ""
    id: str = ""


class _Branch(Struct):
    commit: _Commit
