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
from loopx.service.notices.channel import Channel
from loopx.service.notices.channels import configured
from loopx.service.notices.wording import compose
from loopx.state import codec, outbox
from loopx.state.ledger import Ledger
from loopx.state.store import Store

SEND_TIMEOUT: Millis = 10 * SECOND
HOLD: Millis = MINUTE
"""If its worker dies, a notice is taken again after this long."""
FIRST_RETRY: Millis = 2 * SECOND
GIVE_UP_AFTER: Millis = DAY

_Sends: TypeAlias = dict[Channel, Future[str | None] | None]

logger = logging.getLogger(__name__)


def deliver(ledger: Ledger, notice_id: str) -> None:
    """Returns before any channel has answered, since the calling thread is one that polls need."""
    store = ledger.store
    if not (channels := configured(store.settings)):
        outbox.remove(store, notice_id)
        return
    if (notice := outbox.take(store, notice_id, HOLD)) is None:
        return
    letter = None
    with suppress(*codec.UNREADABLE):
        letter = compose(ledger, notice)
    if letter is None:
        outbox.remove(store, notice_id)
        return
    sends = {channel: channel.start(letter) for channel in channels if _is_owed(channel, notice)}
    # Not a daemon, so that a worker that is stopping records what it has sent.
    threading.Thread(
        target=_see_through, args=(store, notice_id, notice, sends), daemon=False
    ).start()


def _is_owed(channel: Channel, notice: Notice) -> bool:
    wanted = channel.is_lark or notice.kind is not NoticeKind.CHAT
    return wanted and channel.id not in notice.delivered_to


def _see_through(store: Store, notice_id: str, notice: Notice, sends: _Sends) -> None:
    started = {channel: outcome for channel, outcome in sends.items() if outcome is not None}
    wait(started.values(), SEND_TIMEOUT / SECOND)
    about = f"the {notice.kind} notice of {notice.goal_id or 'a command'}"
    reached = []
    for channel, outcome in started.items():
        if problem := outcome.result() if outcome.done() else "no answer in time":
            logger.warning("%s did not take %s: %s", channel.name, about, problem)
        else:
            reached.append(channel.id)
    attempts = notice.attempts + (len(reached) < len(started))
    notice = replace(notice, attempts=attempts, delivered_to=(*notice.delivered_to, *reached))
    with suppress(Unavailable):  # The hold runs out, and the notice is sent again.
        age = store.now() - notice.at
        if len(reached) == len(sends):
            outbox.remove(store, notice_id)
        elif age > GIVE_UP_AFTER:
            logger.error("Gave up on %s, after a day", about)
            outbox.remove(store, notice_id)
        else:
            outbox.put_back(store, notice_id, notice, store.now() + _delay(attempts, age))


def _delay(attempts: int, age: Millis) -> Millis:
    """Waiting for a busy channel is no failure, but a long queue must not be looked at often."""
    queueing = int(random.uniform(0.5, 1) * min(max(age // 4, SECOND), 5 * MINUTE))
    return max(queueing, doubling(FIRST_RETRY, attempts) if attempts else 0)
