"""The meter's door: a server on loopback that takes a host's requests for one turn."""

import hmac
import json
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import httpx

from loopx.errors import LeaseLost, Unavailable
from loopx.integrations.meter.account import Account, OutOfBudget
from loopx.integrations.meter.replies import Reply
from loopx.integrations.meter.requests import Dialect, Request, Unbounded
from loopx.integrations.meter.services import Service, service_of
from loopx.model.budget import Usage
from loopx.model.host import Obstacle
from loopx.model.limits import MB
from loopx.model.text import one_line
from loopx.process.environment import REDACTED, trusted_certificates, without_model_keys

_PAID = {
    "/v1/messages": Dialect.MESSAGES,
    "/v1/responses": Dialect.RESPONSES,
    "/v1/chat/completions": Dialect.CHAT,
}
_FREE = ("POST /v1/messages/count_tokens", "POST /v1/responses/input_tokens", "GET /v1/models")
_NOT_PASSED_ON = frozenset(
    """host connection keep-alive upgrade te expect transfer-encoding content-length
    content-encoding accept-encoding authorization x-api-key api-key proxy-authorization
    proxy-connection set-cookie""".split()  # noqa: SIM905
)
_NEVER_SENT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)
_TIMEOUT = httpx.Timeout(900, connect=30)
_LARGEST_REQUEST = 64 * MB
_LAST_REPLIES_SECONDS = 2


class Meter(socketserver.ThreadingTCPServer):
    """Serves from its creation until `close`, when its stand-in key dies."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        account: Account,
        on_out_of_budget: Callable[[], None],
        on_refusal: Callable[[Obstacle], None],
    ) -> None:
        """The callbacks are called in the server's threads."""
        self.account, self.on_out_of_budget, self.on_refusal = account, on_out_of_budget, on_refusal
        self.key = f"sk-loopx-{secrets.token_hex(24)}"
        self.is_open = True
        limits = httpx.Limits(max_connections=None)
        self.client = httpx.Client(verify=trusted_certificates(), timeout=_TIMEOUT, limits=limits)
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self._serve, name="meter", daemon=True).start()

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a host's variables, with the meter in place of every model service and key."""
        keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"), self.key)
        direct = (env.get("no_proxy") or env.get("NO_PROXY") or "").split(",")
        no_proxy = ",".join(dict.fromkeys(filter(None, (*direct, "127.0.0.1"))))
        return {
            **without_model_keys(env),
            **keys,
            "ANTHROPIC_BASE_URL": f"http://{self.address}",
            "OPENAI_BASE_URL": f"http://{self.address}/v1",
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if "*" in direct else no_proxy),
        }

    def close(self) -> Usage:
        """Return what the turn used. A request that is still under way costs its reservation."""
        usage = self.account.close(_LAST_REPLIES_SECONDS)
        self.is_open = False
        return usage

    def _serve(self) -> None:
        self.timeout = 0.5
        with self, self.client:
            while self.is_open:
                self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: Meter
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def do_POST(self) -> None:
        meter, path = self.server, self.path.partition("?")[0]
        given = self.headers["x-api-key"] or (self.headers["authorization"] or "")[len("Bearer ") :]
        length = self.headers["content-length"] or "0"
        if (
            not length.isdecimal()
            or int(length) > _LARGEST_REQUEST
            or self.headers["transfer-encoding"]
        ):
            return self._refuse(
                411, f"Send a Content-Length, of at most {_LARGEST_REQUEST // MB} MB"
            )
        body = self.rfile.read(int(length))
        if not meter.is_open or not hmac.compare_digest(given.encode(), meter.key.encode()):
            return self._refuse(
                401, "This is not the key of a running turn", "authentication_error"
            )
        dialect = _PAID.get(path) if self.command == "POST" else None
        if not dialect and f"{self.command} {path}" not in _FREE:
            served = ", ".join(_PAID)
            return self._refuse(404, f"The meter serves {served}, and not {one_line(path, 80)}")
        is_anthropics = "/messages" in path or (not dialect and self.headers["anthropic-version"])
        maker = "anthropic" if is_anthropics else "openai"
        if not (service := service_of(maker)):
            fix = f"Start the worker with {maker.upper()}_API_KEY set"
            return self._obstruct(Obstacle(f"The meter has no key for {path}", fix))
        if dialect:
            return self._pay_for(dialect, service, body)
        return self._relay(service, body, lambda _: None)

    do_GET = do_HEAD = do_POST

    def _pay_for(self, dialect: Dialect, service: Service, body: bytes) -> None:
        account = self.server.account
        try:
            request = Request(dialect, body)
            reservation = account.reserve(request, service)
        except OutOfBudget:
            self.server.on_out_of_budget()
            return self._refuse(402, "The turn's allowance cannot pay for this", "billing_error")
        except Unbounded as error:
            return self._obstruct(error.obstacle)
        except (LeaseLost, Unavailable) as error:
            return self._refuse(503, f"The request could not be reserved: {error}", "api_error")
        except ValueError as error:
            return self._refuse(400, f"The meter cannot read the request: {error}")
        reply: Reply | None = Reply(dialect, is_stream=False)  # Unseen, and so charged in full.

        def on_answer(response: httpx.Response | None) -> Reply | None:
            nonlocal reply
            reply = None
            if response and response.is_success:
                is_stream = "event-stream" in response.headers.get("content-type", "")
                reply = Reply(dialect, is_stream=is_stream)
            return reply

        try:
            return self._relay(service, request.with_limit(reservation.limit), on_answer)
        finally:
            with suppress(LeaseLost, Unavailable):  # The ledger still has the reservation.
                account.settle(reservation, reply)

    def _relay(
        self,
        service: Service,
        body: bytes,
        on_answer: Callable[[httpx.Response | None], Reply | None],
    ) -> None:
        """Send the request on, and its reply back. `on_answer` gets None if it never left."""
        url = service.url + self.path.removeprefix("/v1")
        headers = dict(_passed_on(self.headers.items())) | service.authorisation
        headers["accept-encoding"] = "identity"  # Compression would gather a stream's events.
        try:
            request = self.server.client.build_request(
                self.command, url, headers=headers, content=body
            )
            response = self.server.client.send(request, stream=True)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            if isinstance(error, (*_NEVER_SENT, httpx.InvalidURL, UnicodeError)):
                on_answer(None)
            cause = f"The meter could not reach the model service: {error!r}"
            return self._refuse(502, cause.replace(service.key, REDACTED), "api_error")
        try:
            return self._stream(response, service, on_answer(response))
        except httpx.HTTPError:
            self.close_connection = True  # The host sees the reply break off, as it did.
        finally:
            response.close()

    def _stream(self, response: httpx.Response, service: Service, reply: Reply | None) -> None:
        """Read to the end even if the host has gone, since the end says what the reply cost."""
        lines = [f"HTTP/1.1 {response.status_code} {response.reason_phrase}"]
        lines += [f"{name}: {value}" for name, value in _passed_on(response.headers.multi_items())]
        self._write("\r\n".join((*lines, "transfer-encoding: chunked", "", "")).encode())
        if response.is_success:
            chunks: Iterable[bytes] = response.iter_bytes()
        else:  # An error can quote the key.
            chunks = [response.read().replace(service.key.encode(), REDACTED.encode())]
        for chunk in filter(None, chunks):
            if not self.server.is_open:
                self.close_connection = True
                return
            self._write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if reply:
                reply.feed(chunk)
        self._write(b"0\r\n\r\n")

    def _write(self, data: bytes) -> None:
        with suppress(OSError):
            self.wfile.write(data)

    def _obstruct(self, obstacle: Obstacle) -> None:
        self.server.on_refusal(obstacle)
        self._refuse(400, f"{obstacle.problem}. {obstacle.fix}")

    def _refuse(self, status: int, message: str, kind: str = "invalid_request_error") -> None:
        """Both makers' clients read this shape."""
        body = json.dumps({"type": "error", "error": {"type": kind, "message": message}}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self._write(body)


def _passed_on(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _NOT_PASSED_ON]
