"""Reads what a model's reply used, as the reply passes by."""

import json
from contextlib import suppress
from typing import Any

from loopx.integrations.meter.prices import Tokens
from loopx.integrations.meter.requests import Dialect, tier_of

_OPENINGS = ("message_start", "ping", "response.created", "response.in_progress")
_ENDINGS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_FAILURES = ("error", "response.failed")


class Reply:
    def __init__(self, dialect: Dialect, *, is_stream: bool) -> None:
        self.model = ""
        self.tier: dict[str, str] = {}
        self._dialect, self._is_stream = dialect, is_stream
        self._unread = bytearray()
        self._usage: dict[str, Any] = {}
        self._has_output = self._has_ended = self._has_failed = False

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if self._is_stream and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read_line(line)

    def used(self) -> Tokens | None:
        """Call it once the reply is over. None: its end, or its usage, was not seen."""
        if self._is_stream:
            self._read_line(self._unread)
        else:
            self._read(self._unread)
        if self._has_failed and not self._has_output:
            return self._tokens() or Tokens()
        return self._tokens() if self._has_ended or not self._is_stream else None

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._has_ended |= line[5:].strip() == b"[DONE]" and self._dialect is Dialect.CHAT
            self._read(line[5:])

    def _read(self, data: bytearray) -> None:
        with suppress(ValueError, AttributeError, RecursionError):
            event = json.loads(data)
            kind = event.get("type") or ("error" if event.get("error") else None)
            self._has_ended |= kind in _ENDINGS
            self._has_failed |= kind in _FAILURES
            self._has_output |= kind not in (*_OPENINGS, *_FAILURES)
            inner = event.get("response") or event.get("message")
            fields = inner if isinstance(inner, dict) else event
            self.model = str(fields.get("model") or self.model)
            if usage := fields.get("usage"):
                # Later events give running totals, and leave out what has not changed.
                self._usage |= {name: value for name, value in usage.items() if value is not None}
                self.tier |= tier_of(fields) | tier_of(usage)

    def _tokens(self) -> Tokens | None:
        usage = self._usage
        with suppress(KeyError, TypeError, AttributeError):
            if self._dialect is Dialect.MESSAGES:
                hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
                written = usage.get("cache_creation_input_tokens", hour) - hour
                cached = usage.get("cache_read_input_tokens", 0)
                tokens = Tokens(
                    usage["input_tokens"], cached, written, hour, usage["output_tokens"]
                )
            else:
                is_chat = self._dialect is Dialect.CHAT
                read, wrote = ("prompt", "completion") if is_chat else ("input", "output")
                details = usage.get(f"{read}_tokens_details") or {}
                cached = details.get("cached_tokens") or 0
                written = details.get("cache_write_tokens") or 0
                fresh = usage[f"{read}_tokens"] - cached - written
                # Some services count reasoning in the total alone.
                rest = usage.get("total_tokens", 0) - usage[f"{read}_tokens"]
                tokens = Tokens(fresh, cached, written, 0, max(usage[f"{wrote}_tokens"], rest))
            if all(type(count) is int and count >= 0 for count in tokens):
                return tokens
        return None
