"""Takes a notice from the outbox to every channel that does not have it yet."""

import logging
import random
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeAlias

from msgspec.structs import replace

from loopx.control_plane.scheduler.backoff import doubling
from loopx.errors import Unavailable
from loopx.model.change import Notice, NoticeKind
from loopx.model.units import DAY, MINUTE, SECOND, Millis
from loopx.service.notices.channel import BUSY, Channel
from loopx.service.notices.channels import configured
from loopx.service.notices.wording import compose, title_of
from loopx.state import codec, outbox
from loopx.state.ledger import Ledger
from loopx.state.store import Store

SEND_TIMEOUT: Millis = 10 * SECOND
RETAKE_AFTER: Millis = MINUTE
"""If its worker dies, a notice is taken again after this long."""
LONGEST_PACE: Millis = 8 * SECOND
"""A notice whose turn at a paced channel is further off than this goes back to the outbox."""
FIRST_RETRY: Millis = 2 * SECOND
GIVE_UP_AFTER: Millis = DAY

_Sends: TypeAlias = dict[Channel, Future[str | None]]

logger = logging.getLogger(__name__)


def deliver(ledger: Ledger, notice_id: str) -> None:
    """Start to send a notice. It returns at once, as the calling thread is one that polls need."""
    store = ledger.store
    if not (channels := configured(store.settings)):
        outbox.remove(store, notice_id)
        return
    if (notice := outbox.take(store, notice_id, RETAKE_AFTER)) is None:
        return
    letter = None
    with suppress(*codec.UNREADABLE):
        letter = compose(ledger, notice)
    if letter is None:
        outbox.remove(store, notice_id)
        return
    owed = [channel for channel in channels if _is_owed(channel, notice)]
    delays = [outbox.pace(store, each.id, LONGEST_PACE) if each.is_paced else 0 for each in owed]
    sends = {each: each.start(letter, delay) for each, delay in zip(owed, delays, strict=True)}
    # Not a daemon, so that a worker that is stopping records what it has sent.
    threading.Thread(
        target=_see_through, args=(store, notice_id, notice, sends), daemon=False
    ).start()


def unsent(store: Store) -> list[str]:
    """The title of each notice that some channel has yet to take, oldest first."""
    return [title_of(notice) for notice in outbox.waiting(store)]


def _is_owed(channel: Channel, notice: Notice) -> bool:
    wanted = channel.is_lark or notice.kind is not NoticeKind.CHAT
    return wanted and channel.id not in notice.delivered_to


def _see_through(store: Store, notice_id: str, notice: Notice, sends: _Sends) -> None:
    pacing = LONGEST_PACE if any(channel.is_paced for channel in sends) else 0
    wait(sends.values(), (pacing + SEND_TIMEOUT) / SECOND)
    started = {c: sent for c, sent in sends.items() if not sent.done() or sent.result() != BUSY}
    about = f"the {notice.kind} notice of {notice.goal_id or 'a command'}"
    reached = []
    for channel, outcome in started.items():
        if problem := outcome.result() if outcome.done() else "no answer in time":
            logger.warning("%s did not take %s: %s", channel.name, about, problem)
        else:
            reached.append(channel.id)
    attempts = notice.attempts + (len(reached) < len(started))
    notice = replace(notice, attempts=attempts, delivered_to=(*notice.delivered_to, *reached))
    with suppress(Unavailable):  # Its alarm rings, and the notice is sent again.
        age = store.now() - notice.at
        if len(reached) == len(sends):
            outbox.remove(store, notice_id)
        elif age > GIVE_UP_AFTER:
            logger.error("Gave up on %s, after a day", about)
            outbox.remove(store, notice_id)
        else:
            outbox.put_back(store, notice_id, notice, store.now() + _delay(attempts, age))


def _delay(attempts: int, age: Millis) -> Millis:
    """The wait before the next try. It grows with failures, and with a long queue's age."""
    queueing = int(random.uniform(0.5, 1) * min(max(age // 4, SECOND), 5 * MINUTE))
    return max(queueing, doubling(FIRST_RETRY, attempts) if attempts else 0)
