"""Requests to a forge's REST API: conditional, paged, one at a time, and within its rate limits."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import msgspec
from msgspec import Struct

from loopx.errors import LoopXError
from loopx.integrations import http
from loopx.model.limits import KB, MB
from loopx.model.text import digest, one_line
from loopx.model.units import DAY, HOUR, MINUTE, SECOND, Millis

T = TypeVar("T")

TIMEOUT: Millis = 30 * SECOND
PERMISSIONS = "Let the token read checks, and write contents, issues and pull requests there"
_ANSWER_BYTES = 32 * MB
_LOG_BYTES = 64 * KB


class ForgeError(LoopXError):
    """A request failed. A `passing` failure needs no one's help, only `retry_at` to come."""

    def __init__(
        self, problem: str, fix: str, status: int = 0, passing: bool = False, retry_at: Millis = 0
    ) -> None:
        super().__init__(f"{problem}. {fix}")
        self.problem, self.fix, self.status = problem, fix, status
        self.passing, self.retry_at = passing, retry_at


class Memory(Protocol):
    """What the workers of a fleet share, so that they spend one rate limit as one client."""

    fresh_since: Millis
    """A shared answer that was fetched since then is not asked for again."""

    def now(self) -> Millis: ...

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, value: bytes, lasts: Millis) -> None: ...

    def before_write(self) -> None:
        """Raise if another worker may have taken this job over."""


class Page(Struct, Generic[T]):
    content: T
    fetched_at: Millis
    etag: str = ""
    next: str = ""
    total: int = 0


class _Pause(Struct):
    until: Millis
    problem: str
    fix: str
    streak: int = 0


class _Message(Struct):
    message: str = ""
    errors: list[object] | None = None


class _Line:
    """One process's requests to one site."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.next_write = 0.0


_LINES: defaultdict[str, _Line] = defaultdict(_Line)


class Api:
    def __init__(
        self, root: str, headers: Mapping[str, str], memory: Memory, write_gap: Millis, poll: Millis
    ) -> None:
        self.root, self._headers, self._memory = root, headers, memory
        self._write_gap, self._poll = write_gap, poll
        self._client = digest(f"{root} {headers['authorization']}", 16)
        self._line = _LINES[root]

    def get(self, path: str, kind: type[T], *, shared: bool = False) -> T:
        """With `shared`, one request in each poll serves every goal that asks."""
        return self.page(self.root + path, kind, shared=shared).content

    def page(
        self,
        url: str,
        kind: type[T],
        *,
        shared: bool = False,
        may_grow: Callable[[T], bool] = lambda _: False,
    ) -> Page[T]:
        """An ETag covers the body alone, so a last page that `may_grow` a successor keeps none."""
        name = f"answer:{digest(f'{self._client} {url}', 32)}"
        with self._line.lock:
            known = self._recall(name, Page[kind])  # type: ignore[valid-type]
            if known and shared and known.fetched_at > self._memory.fresh_since:
                return known
            asked_at = self._memory.now()
            condition = {"if-none-match": known.etag} if known and known.etag else {}
            answer = self._request("GET", url, condition)
            if known and answer.status == 304:
                page = known
                page.fetched_at = asked_at
            else:
                page = Page(self._decode(answer, kind), asked_at, next=_next_page(url, answer))
                total = answer.headers.get("x-total-count", "")
                page.total = int(total) if total.isdecimal() else 0
                if page.next or not may_grow(page.content):
                    page.etag = answer.headers.get("etag", "")
            if shared or page.etag or known:
                self._memory.put(name, msgspec.json.encode(page), DAY)
            return page

    def send(self, method: str, path: str, fields: Mapping[str, object], kind: type[T]) -> T:
        with self._line.lock:
            time.sleep(max(0, self._line.next_write - time.monotonic()))
            self._memory.before_write()
            try:
                return self._decode(self._request(method, self.root + path, json=fields), kind)
            finally:
                self._line.next_write = time.monotonic() + self._write_gap / SECOND

    def log(self, url: str) -> str:
        """The end of a job's log, or "" if it has gone or cannot be had."""
        try:
            with self._line.lock:
                answer = self._request("GET", url, is_log=True)
        except ForgeError as error:
            if error.retry_at:
                raise
            return ""
        return answer.body.decode(errors="replace")

    def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] = {},
        json: object = None,
        is_log: bool = False,
    ) -> http.Response:
        pause = self._recall(f"pause:{self._client}", _Pause)
        if pause is not None and pause.until > self._memory.now():
            raise ForgeError(pause.problem, pause.fix, passing=True, retry_at=pause.until)
        try:
            answer = http.request(
                method,
                url,
                timeout=TIMEOUT,
                most_bytes=_LOG_BYTES if is_log else _ANSWER_BYTES,
                headers={**self._headers, **headers},
                json=json,
                keep_end=is_log,
            )
        except http.HttpError as error:
            problem = f"the forge at {self.root} cannot be reached: {error}"
            fix = "LoopX keeps trying. If it lasts, check LOOPX_FORGE_URL and the network"
            if is_log:  # Logs are served from another host.
                raise ForgeError(problem, fix) from None
            # Without a pause, each waiting goal would sit out a time-out of its own.
            raise self._pause(min(self._poll, 10 * SECOND), problem, fix) from None
        if limited := self._heed_limits(answer, pause.streak if pause else 0):
            raise limited
        if not answer.ok and answer.status != 304:
            raise self._refusal(method, url, answer)
        return answer

    def _heed_limits(self, answer: http.Response, streak: int) -> ForgeError | None:
        """Pause every request for as long as the answer asks. Returns the error of a refusal."""
        refused = answer.status in (403, 429, 503)
        reset = answer.headers.get("x-ratelimit-reset", "")
        wait = answer.retry_after if refused else None
        if answer.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            wait = max(wait or 0, int(reset) * SECOND - self._memory.now())
        if wait is None:
            if answer.status != 429 and not (refused and b"rate limit" in answer.body.lower()):
                return None
            wait = min(MINUTE << streak, HOUR)
        problem = "the forge asks for a pause, as its rate limit is reached or it is busy"
        fix = "LoopX waits. If it happens often, give LoopX a token of its own"
        error = self._pause(min(max(wait, SECOND), DAY), problem, fix, streak + 1)
        return error if refused else None

    def _pause(self, wait: Millis, problem: str, fix: str, streak: int = 0) -> ForgeError:
        pause = _Pause(self._memory.now() + wait, problem, fix, streak)
        self._memory.put(f"pause:{self._client}", msgspec.json.encode(pause), wait + 5 * MINUTE)
        return ForgeError(problem, fix, passing=True, retry_at=pause.until)

    def _refusal(self, method: str, url: str, answer: http.Response) -> ForgeError:
        status, request = answer.status, f"{method} {url.removeprefix(self.root).split('?')[0]}"
        try:
            said = msgspec.json.decode(answer.body, type=_Message)
            words = f"{said.message} {said.errors or ''}"
        except msgspec.DecodeError:
            words = ""
        words = one_line(words.replace(self._headers["authorization"].split()[-1], "…"), 200)
        problem = f"the forge answered {status} to {request}{': ' if words else ''}{words}"
        if status == 401:
            fix = "Set LOOPX_FORGE_TOKEN to a token that has not expired, and restart the workers"
            return ForgeError("the forge refused the token (401)", fix, status)
        if status >= 500 or status == 408:
            return ForgeError(problem, "LoopX keeps trying", status, passing=True)
        if status == 404:  # Which is also how a private repository is hidden.
            fix = "Check LOOPX_FORGE and the repository's name, and that the token can see it"
            return ForgeError(problem, fix, status)
        return ForgeError(problem, PERMISSIONS if status == 403 else "Mend that there", status)

    def _decode(self, answer: http.Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=kind)
        except msgspec.DecodeError as error:
            problem = f"{self.root} does not answer as this kind of forge does ({error})"
            raise ForgeError(problem, "Check LOOPX_FORGE and LOOPX_FORGE_URL") from None

    def _recall(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._memory.get(name) or b"", type=kind)
        except msgspec.DecodeError:
            return None


def _next_page(url: str, answer: http.Response) -> str:
    """Only the link's query is taken, so that no answer can send the token elsewhere."""
    found = re.search(r'\?([^<>]*)>;\s*rel="next"', answer.headers.get("link", ""))
    return f"{url.partition('?')[0]}?{found[1]}" if found else ""
