"""Failed checks, reviews and comments on a pull request, read as the texts of todos."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from loopx.integrations.forge.base import Authored, FailedCheck, Forge, LineComment, Review
from loopx.model.limits import CHECK_OUTPUT_CHARS
from loopx.model.spec import MADE_BY_LOOPX
from loopx.model.text import digest, fenced, head, one_line, printable, tail

TEXT_CHARS = 60_000


class Feedback(NamedTuple):
    todo_id: str
    title: str
    author: str | None
    """Who must have write access. None for a check, which the forge lets no stranger report."""
    details: Callable[[], str]
    """Called only for feedback that is taken up, as it may fetch a log."""

    def text(self) -> str:
        return head(printable(f"{self.title}\n\n{self.details()}").strip(), TEXT_CHARS)


def of_checks(forge: Forge, commit: str) -> Iterator[Feedback]:
    def feedback(check: FailedCheck) -> Feedback:
        def details() -> str:
            log = tail(printable(forge.log(check)), CHECK_OUTPUT_CHARS)
            report = "\n\n".join(filter(None, (head(check.summary, 2_000), check.url, log)))
            return f"What the forge reports:\n\n{fenced(report)}" if report else ""

        title = f'Fix the check "{one_line(check.name, 80)}", which failed on {commit[:12]}'
        return Feedback(_todo_id("check", digest(f"{commit} {check.name}")), title, None, details)

    return map(feedback, forge.failed_checks(commit))


def of_people(forge: Forge, number: int) -> Iterator[Feedback]:
    """LoopX's own comments are not among them, as none of those starts with `/loopx`."""
    reviews = forge.reviews(number)
    approved_at = {review.author: review.id for review in reviews if review.approves}
    for review in reviews:
        is_standing = review.asks_for_changes and review.id > approved_at.get(review.author, 0)
        if is_standing or _order(review) is not None:
            yield _review(review)
        elif not review.asks_for_changes:
            for line in review.comments:
                yield from _comment("line", line.id, line, f"At {_place(line)}:\n\n")
    for comment in forge.comments(number):
        yield from _comment("comment", comment.id, comment)


def visible(text: str) -> str:
    """The text without its HTML comments, which whoever approved it on the forge never saw."""
    return re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", text).strip()


def _review(review: Review) -> Feedback:
    remarks = [f"At {_place(each)}:\n{each.text}" for each in review.comments]
    text = "\n\n".join(filter(None, (_order(review) or review.text, *remarks)))
    title = f"Make the changes that {review.author} asks for in a review"
    return Feedback(_todo_id("review", review.id), title, review.author, lambda: text)


def _comment(kind: str, number: int, comment: Authored, place: str = "") -> Iterator[Feedback]:
    if order := _order(comment):
        title = f"Do what {comment.author} asks: {one_line(order, 80)}"
        yield Feedback(_todo_id(kind, number), title, comment.author, lambda: place + order)


def _order(comment: Authored) -> str | None:
    """What follows `/loopx`. None if the text does not start with that word."""
    found = re.match(r"(?is)/loopx(?:[\s:,]+(.*))?\Z", comment.text)
    return found and (found[1] or "")


def _place(comment: LineComment) -> str:
    return one_line(comment.path, 300) + (f":{comment.line}" if comment.line else "")


def _todo_id(kind: str, name: object) -> str:
    """The same feedback always gets the same id, which is what makes it one todo."""
    return f"{kind}{MADE_BY_LOOPX}pr-{name}"
