"""A site is a set of interchangeable workers: they see the same folders and offer the same."""

import hashlib
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from loopx.errors import Unavailable
from loopx.model.units import SECOND
from loopx.settings import Settings, load_settings
from loopx.state.store import Batch, Store

_PLACE_DIGITS = 10
_TIME_TO_START = 30 * SECOND


def site_id(settings: Settings) -> str:
    """A digest of the worker's machine, home and offer, then one of LOOPX_SITE if that is set."""
    parts = (socket.gethostname(), os.path.realpath(settings.home), *sorted(settings.capabilities))
    place = _digest("\0".join((*parts, *settings.module_path)))
    return place + _digest(settings.site) if settings.site else place


def share_files(site: str, other: str) -> bool:
    """Whether two sites differ by LOOPX_SITE at most."""
    return site[:_PLACE_DIGITS] == other[:_PLACE_DIGITS]


@contextmanager
def own_site(goal_ids: Sequence[str], variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Send these goals' turns and polls to one worker, for as long as it lives.

    Enter it before the goals are submitted. Start the worker with this process's environment and
    the variables that it yields, which are `variables` and a site of the worker's own.
    """
    variables = {**variables, "LOOPX_SITE": os.urandom(8).hex()}
    settings = load_settings({**os.environ, **variables})
    store, site = Store(settings), site_id(settings)
    with store.redis:
        store.run(Batch().do("even_if_full").do("prefer_site", site, _TIME_TO_START, *goal_ids))
        try:
            yield variables
        finally:
            with suppress(Unavailable):
                store.run(Batch().do("even_if_full").do("prefer_site", site, 0), lambda: False)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_PLACE_DIGITS]
