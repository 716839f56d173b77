"""A channel is one place that notices go to. A hung one ties up only a few threads of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeAlias

from loopx.model.text import digest
from loopx.service.notices.wording import Letter

SENDS_AT_ONCE = 4

Send: TypeAlias = Callable[[Letter], None]


class Undelivered(Exception):
    """Its message is safe to log. That of any other error may quote the channel's address."""


class Channel:
    def __init__(self, name: str, url: str, send: Send, *, is_lark: bool = False) -> None:
        self.name, self.is_lark = name, is_lark
        self.id = digest(url, 8)
        """Stands for the URL, which is a secret, in the ledger."""
        self._send = send
        self._room = threading.Semaphore(SENDS_AT_ONCE)

    def start(self, letter: Letter) -> Future[str | None] | None:
        """The future gets what went wrong, or None. A busy channel starts nothing."""
        if not self._room.acquire(blocking=False):
            return None
        outcome: Future[str | None] = Future()
        threading.Thread(target=lambda: outcome.set_result(self._try(letter)), daemon=True).start()
        return outcome

    def _try(self, letter: Letter) -> str | None:
        try:
            self._send(letter)
        except Undelivered as error:
            return str(error)
        except Exception as error:
            return type(error).__name__
        finally:
            self._room.release()
        return None
