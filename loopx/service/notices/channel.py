"""A channel is one place that notices go to. A hung one ties up only a few threads of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeAlias

from loopx.errors import LoopXError
from loopx.model.text import digest
from loopx.model.units import SECOND, Millis
from loopx.service.notices.wording import Letter

SENDS_AT_ONCE = 4
BUSY = "busy"

Send: TypeAlias = Callable[[Letter], None]
"""A LoopXError from it is safe to log. Any other error may quote the channel's address."""


class Channel:
    def __init__(
        self, name: str, url: str, send: Send, *, is_lark: bool = False, is_paced: bool = False
    ) -> None:
        self.name, self.is_lark, self.is_paced = name, is_lark, is_paced
        self.id = digest(url, 8)
        """Stands for the URL, which is a secret, in the ledger."""
        self._send = send
        self._room = threading.Semaphore(SENDS_AT_ONCE)

    def start(self, letter: Letter, delay: Millis | None) -> Future[str | None]:
        """Send after `delay`, or with none, not at all. The future gets None, BUSY or a problem."""
        outcome: Future[str | None] = Future()
        if delay is None:
            outcome.set_result(BUSY)
        else:
            timer = threading.Timer(delay / SECOND, lambda: outcome.set_result(self._try(letter)))
            timer.daemon = True
            timer.start()
        return outcome

    def _try(self, letter: Letter) -> str | None:
        if not self._room.acquire(blocking=False):
            return BUSY
        try:
            self._send(letter)
        except LoopXError as error:
            return str(error)
        except Exception as error:
            return type(error).__name__
        finally:
            self._room.release()
        return None
