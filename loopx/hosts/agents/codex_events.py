"""The parts of Codex's `--json` output and conversation file that LoopX reads."""

from msgspec import Struct


class Tokens(Struct):
    input_tokens: int = 0
    """With those that were read from the cache or written to it."""
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0


class HttpFailure(Struct):
    http_status_code: int | None = None


class Error(Struct):
    message: str = ""
    codex_error_info: str | dict[str, HttpFailure] | None = None
    """Only the conversation file has it."""

    @property
    def kind(self) -> str:
        info = self.codex_error_info
        return next(iter(info), "") if isinstance(info, dict) else info or ""

    @property
    def http_status(self) -> int | None:
        info = self.codex_error_info
        return info[self.kind].http_status_code if info and isinstance(info, dict) else None


class Change(Struct):
    kind: str = ""
    path: str = ""


class Item(Struct):
    type: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str | None = None
    changes: list[Change] = []


class Event(Struct):
    type: str
    thread_id: str = ""
    message: str = ""
    item: Item | None = None
    usage: Tokens | None = None
    error: Error | None = None


class Window(Struct):
    used_percent: float = 0
    resets_at: float | None = None


class RateLimits(Struct):
    primary: Window | None = None
    secondary: Window | None = None

    @property
    def resets_at(self) -> float | None:
        """When every window that is used up has room again."""
        full = (w for w in (self.primary, self.secondary) if w and w.used_percent >= 100)
        return max((w.resets_at for w in full if w.resets_at), default=None)


class Payload(Struct):
    type: str = ""
    role: str = ""
    model: str | None = None
    to_model: str | None = None
    """The service has handed the turn to another model."""
    usage: Tokens | None = None
    rate_limits: RateLimits | None = None
    error: Error | None = None


class Record(Struct):
    """A line of the conversation file."""

    type: str
    payload: Payload
