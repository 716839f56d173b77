"""An HTTP GET with a wall-clock limit. A socket's time-out alone never stops a slow trickle."""

import socket
import ssl
import string
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import quote, urljoin, urlsplit, urlunsplit

from loopx.model.units import SECOND, Millis, format_duration

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_WAIT_SECONDS = 0.25


class FetchError(Exception):
    """No whole answer came. The message leaves out the URL, which may hold a secret."""


def fetch(
    url: str, timeout: Millis, most_bytes: int, cancelled: Callable[[], bool]
) -> tuple[int, bytes]:
    """The status, whatever it is, and the start of the body."""
    request = _Request(url, timeout, most_bytes)
    give_up_at = time.monotonic() + timeout / SECOND
    request.start()
    while request.is_alive() and (left := give_up_at - time.monotonic()) > 0 and not cancelled():
        request.join(min(left, _WAIT_SECONDS))
    outcome = request.outcome
    request.hang_up()
    if isinstance(outcome, str):
        raise FetchError(outcome)
    return outcome


class _Request(threading.Thread):
    def __init__(self, url: str, timeout: Millis, most_bytes: int) -> None:
        super().__init__(name="loopx-probe", daemon=True)
        self.outcome: tuple[int, bytes] | str = f"no answer within {format_duration(timeout)}"
        self._url, self._seconds, self._most_bytes = url, timeout / SECOND, most_bytes
        self._sockets: list[socket.socket] | None = []
        self._sockets_lock = threading.Lock()

    def run(self) -> None:
        try:
            self.outcome = self._follow(self._url)
        except FetchError as error:
            self.outcome = str(error)
        except OSError as error:
            if not isinstance(cause := getattr(error, "reason", error), TimeoutError):
                self.outcome = f"could not connect: {cause}"
        except (HTTPException, ValueError) as error:
            self.outcome = f"the exchange was not valid HTTP ({type(error).__name__})"

    def track(self, connected: socket.socket) -> None:
        with self._sockets_lock:
            if self._sockets is None:
                raise TimeoutError
            self._sockets.append(connected.dup())  # TLS takes the original away.

    def hang_up(self) -> None:
        """Ends any read that is still waiting, and so the thread."""
        with self._sockets_lock:
            sockets, self._sockets = self._sockets or [], None
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _follow(self, url: str) -> tuple[int, bytes]:
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(_Handler())
        opener.add_handler(urllib.request.UnknownHandler())
        opener.addheaders = [("User-Agent", "loopx")]
        for _ in range(_MOST_REDIRECTS + 1):
            with opener.open(_web_url(url), timeout=self._seconds) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return response.status, self._body(response)
                url = urljoin(url, response.headers["Location"])
        raise FetchError(f"it was redirected more than {_MOST_REDIRECTS} times")

    def _body(self, response: HTTPResponse) -> bytes:
        body = response.read(self._most_bytes)
        if response.length and len(body) < self._most_bytes:
            raise FetchError("the connection closed in the middle of the answer")
        return body


def _web_url(url: str) -> str:
    scheme, host, path, query, _ = urlsplit(url)
    if scheme not in ("http", "https"):
        raise FetchError("it leads to a URL that is neither http nor https")
    path, query = (quote(part, safe=string.punctuation) for part in (path, query))
    return urlunsplit((scheme, host, path, query, ""))


class _Plain(HTTPConnection):
    def connect(self) -> None:
        super().connect()
        request = threading.current_thread()
        assert isinstance(request, _Request)
        request.track(self.sock)


class _Secure(HTTPSConnection, _Plain):
    """In this order, the socket is tracked before the handshake, which can trickle too."""


class _Handler(urllib.request.AbstractHTTPHandler):
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Plain, request)

    def https_open(self, request: urllib.request.Request) -> HTTPResponse:
        return self.do_open(_Secure, request, context=_trust())


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()
