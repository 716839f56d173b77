"""LoopX's HTTP client: httpx, with a limit on each request's wall-clock time and size.

It follows the process's proxy and certificate variables. httpx is loaded at the first request.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from loopx.errors import LoopXError
from loopx.model.limits import MB
from loopx.model.units import SECOND, Millis, format_duration

if TYPE_CHECKING:
    import ssl

    import httpx

Refusal: TypeAlias = Callable[[str, int], str | None]
"""Given a host and a port, why they may not be reached."""

_MOST_REDIRECTS = 10
_WAIT_SECONDS = 0.25
# Compression would let a small answer fill the memory.
_OWN_HEADERS = {"user-agent": "loopx", "accept-encoding": "identity"}


class HttpError(LoopXError):
    """No whole answer came. The message leaves out the URL, which may hold a secret."""


class Response(msgspec.Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes
    is_cut: bool = False
    """The body went on past the size limit."""
    redirected_to: str | None = None
    """Where redirects ended, without the query or a password."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> Millis | None:
        """The wait that Retry-After asks for, whether it gives seconds or a date."""
        from email.utils import parsedate_to_datetime

        text = self.headers.get("retry-after", "").strip()
        try:
            if text.isdecimal():
                return int(text) * SECOND
            return max(0, int((parsedate_to_datetime(text).timestamp() - time.time()) * SECOND))
        except (ValueError, OverflowError):
            return None


def request(
    method: str,
    url: str,
    *,
    timeout: Millis,
    most_bytes: int = MB,
    headers: Mapping[str, str] | None = None,
    json: object = None,
    keep_end: bool = False,
    cancelled: Callable[[], bool] = lambda: False,
    refusal: Refusal = lambda host, port: None,
) -> Response:
    """Send one request, follow its redirects, and return the answer, whatever its status.

    `headers` go only to the URL's own scheme, host and port. The body is its first `most_bytes`,
    or with `keep_end` its last. Raises HttpError at `timeout`, or once `cancelled` says so,
    and if `refusal` gives a reason against any address on the way.
    """
    import httpx

    sent = {name.lower(): value for name, value in (headers or {}).items()}
    content = None if json is None else msgspec.json.encode(json)
    own = _OWN_HEADERS | ({} if content is None else {"content-type": "application/json"})
    trust = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    sockets = _Sockets()
    outcome: list[Response | Exception] = []

    def exchange() -> None:
        try:
            with httpx.Client(verify=trust, timeout=timeout / SECOND, headers=own) as client:
                first = client.build_request(
                    method, url, headers=sent, content=content, extensions={"trace": sockets.track}
                )
                outcome.append(_follow(client, first, sent, most_bytes, keep_end, refusal))
        except Exception as error:
            outcome.append(error)

    # A socket's time-out never stops a slow trickle, nor a name lookup.
    thread = threading.Thread(target=exchange, name="loopx-http", daemon=True)
    give_up_at = time.monotonic() + timeout / SECOND
    thread.start()
    while thread.is_alive() and (left := give_up_at - time.monotonic()) > 0 and not cancelled():
        thread.join(min(left, _WAIT_SECONDS))
    result = outcome[0] if outcome else httpx.TimeoutException("")
    sockets.hang_up()
    if isinstance(result, Exception):
        raise HttpError(_problem(result, timeout))
    return result


def _follow(
    client: "httpx.Client",
    first: "httpx.Request",
    private: Mapping[str, str],
    most_bytes: int,
    keep_end: bool,
    refusal: Refusal,
) -> Response:
    """Follow redirects. httpx would read each one's body whole, and pass on most headers."""
    sending = first
    for _ in range(_MOST_REDIRECTS + 1):
        url = sending.url
        if url.scheme not in ("http", "https"):
            raise HttpError("it leads to a URL that is neither http nor https")
        if reason := refusal(url.host, url.port or (443 if url.scheme == "https" else 80)):
            raise HttpError(reason)
        if (url.scheme, url.netloc) != (first.url.scheme, first.url.netloc):
            for name in private:
                sending.headers.pop(name, None)
        answer = client.send(sending, stream=True)
        try:
            if answer.next_request is None:
                body, is_cut = _read(answer, most_bytes, keep_end)
                end = f"{url.scheme}://{url.netloc.decode()}{url.path}"
                moved = None if sending is first else end
                return Response(answer.status_code, dict(answer.headers), body, is_cut, moved)
            sending = answer.next_request
        finally:
            answer.close()
    raise HttpError(f"it was redirected more than {_MOST_REDIRECTS} times")


def _read(answer: "httpx.Response", most_bytes: int, keep_end: bool) -> tuple[bytes, bool]:
    body, is_cut = bytearray(), False
    for chunk in answer.iter_raw():
        body += chunk
        if len(body) > most_bytes:
            if not keep_end:
                return bytes(body[:most_bytes]), True
            del body[:-most_bytes]
            is_cut = True
    return bytes(body), is_cut


def _problem(error: Exception, timeout: Millis) -> str:
    """Word a failure. Most of httpx's own texts can quote a URL or a header."""
    import httpx

    if isinstance(error, HttpError):
        return str(error)
    if isinstance(error, httpx.TimeoutException):
        return f"no answer within {format_duration(timeout)}"
    if isinstance(error, httpx.NetworkError | httpx.ProxyError):
        return f"could not connect: {error}"
    if isinstance(error, httpx.InvalidURL):
        return "it leads to a URL that is malformed, or neither http nor https"
    if isinstance(error, ImportError):
        return "could not connect: a SOCKS proxy needs the Python package socksio"
    if "complete message body" in str(error):
        return "the connection closed in the middle of the answer"
    return f"the exchange was not valid HTTP ({type(error).__name__})"


class _Sockets:
    """The sockets of one request, so that another thread can end it."""

    def __init__(self) -> None:
        self._open: list[socket.socket] | None = []
        self._lock = threading.Lock()

    def track(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            with self._lock:
                if self._open is None:
                    info["return_value"].close()
                    raise TimeoutError
                # A copy, as TLS takes the original away.
                self._open.append(info["return_value"].get_extra_info("socket").dup())

    def hang_up(self) -> None:
        with self._lock:
            sockets, self._open = self._open or [], None
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@cache
def _trust(*_variables: str | None) -> "ssl.SSLContext":
    """The system's certificates, which are slow to load. The arguments only key the cache."""
    import ssl

    return ssl.create_default_context()


for _name in ("httpx", "httpcore"):  # They log each URL, and a webhook's is its secret.
    logging.getLogger(_name).setLevel(logging.WARNING)
