"""How long lists are shown: a page at a time, or their first few with a way to more."""

from math import ceil
from typing import Annotated

from fastapi import Query

from loopx.client import Document

PAGE_SIZE = 25
CARDS_SHOWN = 5
MOST_SHOWN = 1000
EVENTS_AT_ONCE = 400

PageNumber = Annotated[int, Query(ge=1, le=10**6)]
HowMany = Annotated[int, Query(ge=1, le=MOST_SHOWN)]


def page_of(rows: list[Document], number: int, total: int) -> Document:
    """One page of a list, for the pager."""
    return {"rows": rows, "number": number, "total": total, "size": PAGE_SIZE}


def last_page(total: int) -> int:
    return max(ceil(total / PAGE_SIZE), 1)


def more_than(shown: int) -> int | None:
    """How many "Show more" asks for. None once that is as many as a page may have."""
    return min(shown * 4, MOST_SHOWN) if shown < MOST_SHOWN else None
