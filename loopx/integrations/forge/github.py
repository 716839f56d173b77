"""GitHub, and GitHub Enterprise."""

from collections.abc import Callable
from datetime import datetime
from urllib.parse import quote

from msgspec import Struct, field

from loopx.integrations.forge.api import Api, Memory
from loopx.integrations.forge.base import (
    Comment,
    DescribedPull,
    FailedCheck,
    Forge,
    Label,
    Labelling,
    LineComment,
    P,
    Review,
    T,
    User,
)
from loopx.model.units import SECOND, Millis

SITE = "https://github.com"
PAGE = 100


class _Rename(Struct):
    old: str = field(name="from")


class _Event(Struct):
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None
    rename: _Rename | None = None


class _Review(Comment):
    state: str


class _ReviewComment(LineComment, kw_only=True):
    pull_request_review_id: int | None = None
    original_line: int | None = None


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(Struct):
    slug: str = ""


class _Run(Struct):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    html_url: str | None = None
    app: _App | None = None


class _Runs(Struct):
    check_runs: list[_Run]


class _Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


def api_root(site: str) -> str:
    has_api_host = site == SITE or site.endswith(".ghe.com")
    return site.replace("://", "://api.") if has_api_host else f"{site}/api/v3"


class GitHub(Forge):
    def __init__(self, site: str, token: str, repository: str, memory: Memory, poll: Millis):
        headers = {
            "authorization": f"Bearer {token}",
            "accept": "application/vnd.github+json",
            "x-github-api-version": "2022-11-28",
        }
        # GitHub asks for a second between writes. Its own hosting is what enforces that.
        root = api_root(site)
        write_gap = 0 if root.endswith("/api/v3") else SECOND
        super().__init__(Api(root, headers, memory, write_gap, poll), repository)

    def labelling(self, number: int, label: str) -> Labelling | None:
        last = None
        for event in self._list(f"/issues/{number}/events", _Event):
            name = event.label.name if event.label else ""
            if event.event == "labeled" and name.casefold() == label.casefold():
                last = Labelling(event.actor.login if event.actor else "", event.created_at)
            elif event.rename and last and last.title is None:
                last.title = event.rename.old
        return last

    def pulls_from(self, branch: str) -> list[DescribedPull]:
        head = quote(f"{self.repository.partition('/')[0]}:{branch}", safe="")
        pulls = self._list(f"/pulls?state=all&head={head}", DescribedPull)
        return [pull for pull in pulls if pull.is_from(branch)]

    def reviews(self, number: int) -> list[Review]:
        reviews = {
            each.id: Review(
                each.id,
                user=each.user,
                body=each.body,
                asks_for_changes=each.state == "CHANGES_REQUESTED",
                approves=each.state == "APPROVED",
            )
            for each in self._list(f"/pulls/{number}/reviews", _Review)
            if each.state not in ("PENDING", "DISMISSED")
        }
        for comment in self._list(f"/pulls/{number}/comments", _ReviewComment) if reviews else ():
            if review := reviews.get(comment.pull_request_review_id or 0):
                comment.line = comment.line or comment.original_line
                review.comments.append(comment)
        return list(reviews.values())

    def failed_checks(self, commit: str) -> list[FailedCheck]:
        runs = self._pages(f"/commits/{commit}/check-runs", _Runs, lambda page: page.check_runs)
        statuses = self._pages(f"/commits/{commit}/status", _Statuses, lambda page: page.statuses)
        failed = [
            FailedCheck(
                run.name,
                "\n".join(filter(None, (run.output.title, run.output.summary, run.output.text))),
                run.html_url or "",
                # A check run of GitHub Actions has the id of its job.
                run.id if run.app and run.app.slug == "github-actions" else None,
            )
            for run in runs
            if run.conclusion in ("failure", "timed_out")
        ]
        return failed + [
            FailedCheck(status.context, status.description or "", status.target_url or "")
            for status in statuses
            if status.state in ("failure", "error")
        ]

    def _pages(
        self, path: str, kind: type[P], items: Callable[[P], list[T]], shared: bool = False
    ) -> list[T]:
        def may_grow(content: P) -> bool:
            return not shared and len(items(content)) == PAGE  # Shared lists are newest first.

        found: list[T] = []
        url = f"{self.api.root}{self.path}{path}{'&' if '?' in path else '?'}per_page={PAGE}"
        while url:
            page = self.api.page(url, kind, shared=shared, may_grow=may_grow)
            found += items(page.content)
            url = page.next
        return found
