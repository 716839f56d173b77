"""A sandbox's only way out: an HTTP proxy that keeps to the allow-lists."""

import asyncio
import base64
import re
import socket
import ssl
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from loopx.model.limits import KB
from loopx.process.environment import trusted_certificates
from loopx.process.sandbox.network import Address, Network, is_public, parse_address

_CONNECT_SECONDS = 30
_MOST_CONNECTIONS = 256
_REQUEST = re.compile(r"CONNECT (\S+) HTTP/1\.[01]|([A-Z]+) http://([^/?\s]+)(\S*) (HTTP/1\.[01])")
_HEADER = re.compile(r"([\w-]+):[ \t]*([^\r\n\0]*)")
_NOT_PASSED_ON = ("host", "connection", "proxy-connection", "proxy-authorization")

_Streams = tuple[StreamReader, StreamWriter]


class _Refused(Exception):
    """Its arguments are the status and the text of the answer."""


class Proxy:
    def __init__(self, network: Network, on_denial: Callable[[str], None]) -> None:
        self._network, self._on_denial = network, on_denial
        self._connections: set[object] = set()
        """Their tasks. The event loop alone would not keep one from being collected."""

    async def serve(self, listener: socket.socket, to: Address | None = None) -> asyncio.Server:
        """Answer proxy requests, or join each connection to the one address `to`."""

        async def on_connection(reader: StreamReader, writer: StreamWriter) -> None:
            self._connections.add(task := asyncio.current_task())
            endings = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
            with suppress(*endings), closing(writer):
                if len(self._connections) > _MOST_CONNECTIONS:
                    writer.transport.abort()
                elif to:
                    await _join((reader, writer), await asyncio.open_connection(*to))
                else:
                    await self._answer(reader, writer)
            self._connections.remove(task)

        return await asyncio.start_server(on_connection, sock=listener)

    async def _answer(self, reader: StreamReader, writer: StreamWriter) -> None:
        line, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        request, headers = _REQUEST.fullmatch(line), [_HEADER.fullmatch(each) for each in lines]
        try:
            named = request and parse_address(request[1] or request[3])
            if not request or not named or not all(headers):
                raise _Refused(400, "The sandbox's proxy takes CONNECT, and http:// addresses")
            target = Address(named.host, named.port or (443 if request[1] else 80))
            if request[1]:
                await self._tunnel(target, (reader, writer))
            else:
                kept = [(h[1], h[2]) for h in headers if h and h[1].lower() not in _NOT_PASSED_ON]
                await self._forward(target, request, kept, (reader, writer))
        except _Refused as refused:
            status, text = refused.args[0], f"{refused.args[1]}\n".encode()
            head = (f"HTTP/1.1 {status} Refused by LoopX", f"Content-Length: {len(text)}")
            writer.write(_head(*head, "Connection: close") + text)

    async def _tunnel(self, target: Address, inside: _Streams) -> None:
        outside, upstream = await self._connect(target, "https")
        if upstream:  # Its answer goes to the program as it is.
            head = (f"CONNECT {target} HTTP/1.1", f"Host: {target}", *_credentials(upstream))
            outside[1].write(_head(*head))
            with closing(outside[1]):
                inside[1].write(answer := await outside[0].readuntil(b"\r\n\r\n"))
                if re.match(rb"HTTP/1\.[01] 2", answer):
                    await _join(inside, outside)
        else:
            inside[1].write(_head("HTTP/1.1 200 Connection established"))
            await _join(inside, outside)

    async def _forward(
        self,
        target: Address,
        request: re.Match[str],
        headers: list[tuple[str, str]],
        inside: _Streams,
    ) -> None:
        """Pass on one request and nothing after it, which another proxy might send elsewhere."""
        _, method, host, path, version = request.groups()
        framing = ("content-length", "transfer-encoding")
        length, *more = [value for name, value in headers if name.lower() in framing] or ["0"]
        if more or not re.fullmatch("[0-9]{1,18}|chunked", length):
            raise _Refused(400, "The length of the request is unclear")
        outside, upstream = await self._connect(target, "http")
        path = path if path.startswith("/") else f"/{path}"
        line = f"{method} {f'http://{host}' if upstream else ''}{path} {version}"
        lines = [f"{name}: {value}" for name, value in headers]
        outside[1].write(
            _head(line, f"Host: {host}", *lines, *_credentials(upstream), "Connection: close")
        )
        await _join(inside, outside, _copy_body(inside[0], outside[1], length))

    async def _connect(self, target: Address, scheme: str) -> tuple[_Streams, SplitResult | None]:
        """Connect to the very numbers that were judged, or to the worker's own proxy."""
        self._require(target, public=is_public(target.host))  # Even a look-up would tell outsiders.
        upstream, numbers = _upstream(target, scheme), []
        with suppress(OSError, UnicodeError):
            found = await asyncio.get_running_loop().getaddrinfo(*target, type=socket.SOCK_STREAM)
            numbers = [str(address[0]) for *_, address in found]
        self._require(target, public=all(map(is_public, numbers)))
        tls: ssl.SSLContext | None = None
        port, cause = target.port, "its name is not known"
        if upstream:
            tls = trusted_certificates() if upstream.scheme == "https" else None
            numbers, port = [upstream.hostname or ""], upstream.port or (443 if tls else 80)
        for number in numbers:
            try:
                opening = asyncio.open_connection(number, port, ssl=tls)
                return await asyncio.wait_for(opening, _CONNECT_SECONDS), upstream
            except OSError as error:
                cause = str(error) or "it timed out"
        raise _Refused(502, f"The sandbox's proxy could not reach {target}: {cause}")

    def _require(self, target: Address, *, public: bool) -> None:
        if refusal := self._network.refusal(target, public=public):
            self._on_denial(refusal)
            raise _Refused(403, refusal)


def _upstream(target: Address, scheme: str) -> SplitResult | None:
    proxies = getproxies_environment()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or target.is_loopback or proxy_bypass(str(target)):
        return None
    upstream = urlsplit(url if "://" in url else f"http://{url}")
    if upstream.scheme not in ("http", "https"):
        raise _Refused(502, f"The sandbox cannot use the worker's {upstream.scheme} proxy")
    return upstream


def _credentials(upstream: SplitResult | None) -> list[str]:
    if not upstream or not upstream.username:
        return []
    pair = unquote(f"{upstream.username}:{upstream.password or ''}")
    return [f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}"]


def _head(*lines: str) -> bytes:
    return "\r\n".join((*lines, "", "")).encode("latin-1")


async def _join(
    inside: _Streams, outside: _Streams, sending: Awaitable[None] | None = None
) -> None:
    """Copy both ways until the outside has finished, or the inside has gone."""

    async def send() -> None:
        try:
            if sending:
                await sending
            else:
                await _copy(inside[0], outside[1])
                if outside[1].can_write_eof():
                    outside[1].write_eof()
        except (OSError, EOFError, ValueError):
            outside[1].transport.abort()

    sender = asyncio.create_task(send())
    try:
        await _copy(outside[0], inside[1])
    finally:
        sender.cancel()
        outside[1].transport.abort()


async def _copy(reader: StreamReader, writer: StreamWriter, size: int = 2**63) -> None:
    while size and (data := await reader.read(min(size, 64 * KB))):
        size -= len(data)
        writer.write(data)
        await writer.drain()


async def _copy_body(reader: StreamReader, writer: StreamWriter, length: str) -> None:
    if length != "chunked":
        await _copy(reader, writer, int(length))
        return
    while (size := int((await reader.readline()).partition(b";")[0], 16)) > 0:
        writer.write(b"%x\r\n" % size)
        await _copy(reader, writer, size)
        writer.write(b"\r\n")
        await reader.readexactly(2)
    writer.write(b"0\r\n\r\n")
