"""A goal's pull request, as the ledger knows it."""

from msgspec import Struct


class PullRequest(Struct, omit_defaults=True):
    head: str = ""
    """The proved commit that belongs on the forge."""
    number: int | None = None
    url: str = ""
    state: str = "opening"
