"""What a handler is given, and what it gives back."""

import logging
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from loopx.client import Client

Document: TypeAlias = dict[str, Any]

FAILED = 1
BAD_INPUT = 2
WORK_LEFT = 3

EVERY_ONE = 2**31 - 1
"""As the limit of a list."""


def killed_by(signal_number: int) -> int:
    """The exit status that a shell gives a program which that signal ended."""
    return 128 + signal_number


class Answer(NamedTuple):
    document: object
    """Printed with `--format json`. None: the handler has printed it."""
    lines: Iterable[str] = ()
    """Printed otherwise."""
    status: int = 0


class Call:
    """One use of the command. It reaches Redis only if its handler asks for the client."""

    def __init__(self, args: Namespace, as_json: bool) -> None:
        self.args, self.as_json = args, as_json
        self._client: Client | None = None
        self._log = logging.StreamHandler()

    @property
    def client(self) -> "Client":
        if self._client is None:
            from loopx.client import Client

            self._client = Client()
            if level := self._client.settings.log_level:
                self._log.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
                logging.getLogger("loopx").setLevel(level)
                logging.getLogger("loopx").addHandler(self._log)
        return self._client

    def given(self, *names: str) -> Document:
        """Those of these options that were used."""
        return {name: value for name in names if (value := getattr(self.args, name)) is not None}

    def close(self) -> None:
        logging.getLogger("loopx").removeHandler(self._log)
        if self._client is not None:
            self._client.close()
