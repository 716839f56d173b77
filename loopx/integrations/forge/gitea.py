"""Gitea."""

import html
import re
from collections.abc import Callable
from datetime import datetime
from itertools import count
from typing import cast

from msgspec import Struct, field

from loopx.integrations.forge.api import Api, ForgeError, Memory
from loopx.integrations.forge.base import (
    Authored,
    Comment,
    DescribedPull,
    FailedCheck,
    Forge,
    Issue,
    Label,
    Labelling,
    LineComment,
    P,
    Review,
    T,
    User,
)
from loopx.model.units import Millis

PAGE = 50
_REVISIONS_KEPT = 20
"""At this many, Gitea starts to thin out an issue's history."""


class _Event(Authored):
    type: str
    created_at: datetime
    label: Label | None = None
    old_title: str = ""


_Timeline = cast(type[list[_Event]], list[_Event] | None)
"""An empty one is sent as null."""


class _Review(Comment):
    state: str
    dismissed: bool = False
    comments_count: int = 0


class _ReviewComment(LineComment, kw_only=True):
    position: int = 0
    original_position: int = 0


class _Status(Struct):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Statuses(Struct):
    statuses: list[_Status] | None = None


class _Job(Struct):
    id: int
    html_url: str = ""


class _Jobs(Struct):
    jobs: list[_Job] | None = None


class _Team(Struct):
    units_map: dict[str, str] | None = None


class _Revision(Struct):
    name: str
    value: int


class _Revisions(Struct):
    results: list[_Revision] | None


class _Difference(Struct):
    markup: str = field(name="diffHtml")


class Gitea(Forge):
    ONLY_ISSUES = "&type=issues"

    def __init__(self, site: str, token: str, repository: str, memory: Memory, poll: Millis):
        api = Api(f"{site}/api/v1", {"authorization": f"token {token}"}, memory, 0, poll)
        super().__init__(api, repository)
        self._site = site

    def labelling(self, number: int, label: str) -> Labelling | None:
        last = None
        # Asked for no page, the timeline comes whole. Its pages have no true total.
        for event in self.api.get(f"{self.path}/issues/{number}/timeline", _Timeline) or ():
            name = event.label.name if event.label else ""
            if event.type == "label" and event.text and name.casefold() == label.casefold():
                last = Labelling(event.author, event.created_at)
            elif event.type == "change_title" and last and last.title is None:
                last.title = event.old_title
        return last

    def text_when_labelled(self, issue: Issue, labelling: Labelling) -> str | None:
        """Read from the issue's page: the API has no edit history. A private one hides it."""
        history = f"{self._site}/{self.repository}/issues/{issue.number}/content-history"
        try:
            revisions = self.api.page(f"{history}/list?comment_id=0", _Revisions).content.results
            if not revisions:
                return issue.text
            # Newest first. An edit in the very second of the label counts as a later one.
            labelled = next((r for r in revisions if _written_at(r) < labelling.at), revisions[-1])
            if labelled is revisions[0]:
                return issue.text
            if len(revisions) >= _REVISIONS_KEPT:
                return None
            url = f"{history}/detail?comment_id=0&history_id={labelled.value}"
            markup = self.api.page(url, _Difference).content.markup
        except ForgeError as error:
            if error.passing:
                raise
            return super().text_when_labelled(issue, labelling)
        kept = re.sub(r"<span class='gd'>[^<]*</span>|<[^>]*>", "", markup)
        return html.unescape(kept).replace("\r\n", "\n").strip()

    def pulls_from(self, branch: str) -> list[DescribedPull]:
        closed = f"{self.path}/pulls?state=closed&sort=recentupdate&limit={PAGE}&page=1"
        pulls = self._list("/pulls?state=open", DescribedPull)
        pulls += self.api.get(closed, list[DescribedPull])
        return [pull for pull in pulls if pull.is_from(branch)]

    def reviews(self, number: int) -> list[Review]:
        """Gitea also marks a verdict as dismissed when its author gives another. That one stays."""
        reviews = self._list(f"/pulls/{number}/reviews", _Review)
        standing = {
            each.author: each.id
            for each in reviews
            if each.state == "REQUEST_CHANGES" and not each.dismissed
        }
        return [
            Review(
                each.id,
                user=each.user,
                body=each.body,
                asks_for_changes=each.state == "REQUEST_CHANGES",
                approves=each.state == "APPROVED",
                comments=self._line_comments(number, each),
            )
            for each in reviews
            if each.state not in ("PENDING", "REQUEST_REVIEW")
            and (not each.dismissed or each.id < standing.get(each.author, 0))
        ]

    def failed_checks(self, commit: str) -> list[FailedCheck]:
        statuses = self._pages(f"/commits/{commit}/status", _Statuses, lambda p: p.statuses or [])
        return [
            FailedCheck(status.context, status.description, status.target_url)
            for status in statuses
            if status.status in ("failure", "error")
        ]

    def log(self, check: FailedCheck) -> str:
        """Only a repository's owner can look a job's id up. A public job's page has the log too."""
        page = re.search(r"/actions/runs/\d+/jobs/\d+$", check.url)
        if page is None or f"/{self.repository}/".lower() not in check.url.lower():
            return ""
        try:
            jobs = self._pages("/actions/jobs?status=failure", _Jobs, lambda p: p.jobs or [])
        except ForgeError as error:
            if error.passing:
                raise
            return self.api.log(f"{self._site}/{self.repository}{page[0]}/logs")
        job = next((job.id for job in jobs if job.html_url.endswith(page[0])), None)
        return super().log(FailedCheck(check.name, job=job))

    def can_write(self, login: str) -> bool:
        """Only a repository's administrator may ask this outright. Others see its assignees."""
        try:
            return super().can_write(login)
        except ForgeError as error:
            if error.status != 403:
                raise
        if login not in (user.login for user in self.api.get(f"{self.path}/assignees", list[User])):
            return False
        if self._has_team_of_readers():
            problem = f"Gitea does not let this token see whether {login} can write"
            raise ForgeError(problem, f"Make its user an administrator of {self.repository}")
        return True

    def _has_team_of_readers(self) -> bool:
        """Whether the assignees may include people who cannot write."""
        try:
            teams = self.api.get(f"{self.path}/teams", list[_Team])
        except ForgeError as error:
            if error.status != 405:  # No organization owns the repository.
                raise
            return False
        return any(
            (team.units_map or {}).get("repo.code") in (None, "none", "read") for team in teams
        )

    def _line_comments(self, number: int, review: _Review) -> list[LineComment]:
        if not review.comments_count:
            return []
        path = f"{self.path}/pulls/{number}/reviews/{review.id}/comments"
        comments = self.api.get(path, list[_ReviewComment])
        for comment in comments:
            comment.line = comment.position or comment.original_position or None
        return list(comments)

    def _pages(
        self, path: str, kind: type[P], items: Callable[[P], list[T]], shared: bool = False
    ) -> list[T]:
        """Several lists have no Link header, and a site can make pages smaller than asked."""
        found: list[T] = []
        url = f"{self.api.root}{self.path}{path}{'&' if '?' in path else '?'}limit={PAGE}"
        for number in count(1):
            page = self.api.page(f"{url}&page={number}", kind, shared=shared)
            found += items(page.content)
            if 0 < page.total <= len(found) or not items(page.content):
                break
        return found


def _written_at(revision: _Revision) -> datetime:
    if found := re.search(r'<relative-time [^>]*datetime="([^"]+)"', revision.name):
        return datetime.fromisoformat(found[1])
    raise ForgeError("this Gitea shows an issue's history in an unknown way", "Upgrade LoopX")
