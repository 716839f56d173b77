"""The fleet's side of a chat: which messages it has handled, and what it says to them."""

from loopx.model.caching import cached_property
from loopx.model.change import Notice, NoticeKind
from loopx.settings import Settings
from loopx.state import outbox
from loopx.state.store import Store


class Chat:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _store(self) -> Store:
        return Store(self._settings)

    def has_handled(self, message_id: str) -> bool:
        return outbox.was_heard(self._store, message_id)

    def answer(self, message_id: str, text: str) -> None:
        """Answer a message and mark it handled, so that a refused command cannot apply later."""
        notice = Notice(NoticeKind.CHAT, "", self._store.now(), text)
        outbox.answer(self._store, message_id, notice)
