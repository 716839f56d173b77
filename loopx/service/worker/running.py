"""A running turn, as its worker sees it: its runner, its log and its usage so far."""

import codecs
import threading
from dataclasses import dataclass, field

from loopx.model.budget import Usage
from loopx.model.limits import KB
from loopx.model.process import StopReason
from loopx.model.turn import Turn
from loopx.process.environment import Redactor
from loopx.process.runner import LeasedRunner
from loopx.state.records import LogChunk

_PENDING_BYTES = 256 * KB


class TurnLog:
    """Output on its way to the ledger. It never makes a host wait, and a flood loses its middle."""

    def __init__(self, turn_key: str) -> None:
        self.sending = threading.Lock()
        """Locked from `drain` until its chunks are stored, which keeps them in order."""
        self._turn_key = turn_key
        self._lock = threading.Lock()
        self._pending: dict[str, bytearray] = {}
        self._dropped: dict[str, int] = {}
        self._streams: dict[str, tuple[Redactor, codecs.IncrementalDecoder]] = {}

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def write(self, source: str, data: bytes) -> None:
        with self._lock:
            if source not in self._streams:
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                self._streams[source] = (Redactor(), decoder)
            pending = self._pending.setdefault(source, bytearray())
            pending += self._streams[source][0].feed(data)
            if (excess := len(pending) - _PENDING_BYTES) > 0:
                del pending[:excess]
                self._dropped[source] = self._dropped.get(source, 0) + excess

    def drain(self, *, final: bool = False) -> list[LogChunk]:
        with self._lock:
            chunks = []
            for source, (redactor, decoder) in self._streams.items():
                data = self._pending.pop(source, b"") + (redactor.flush() if final else b"")
                text = decoder.decode(data, final)
                if dropped := self._dropped.pop(source, 0):
                    text = f"\n[{dropped:,} bytes left out]\n{text}"
                if text:
                    chunks.append(LogChunk(self._turn_key, source, text))
            return chunks


@dataclass(slots=True)
class RunningTurn:
    goal_id: str
    turn: Turn
    runner: LeasedRunner
    log: TurnLog
    started: bool
    """Whether the ledger knows that the turn has reached its host."""
    usage: Usage = field(default_factory=Usage)
    is_metered: bool = False
    """Only the meter stores its usage. A late renewal would put back an older figure."""

    def report_usage(self, usage: Usage) -> None:
        """Take a running host's total so far, and stop the host if that is past its allowance."""
        self.usage = usage
        if self.turn.allowance.is_exceeded_by(self.usage):
            self.runner.stop(StopReason.OVER_ALLOWANCE)
