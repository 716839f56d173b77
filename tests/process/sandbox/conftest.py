import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopx.process.environment import PROXIES


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's home, with a secret in it."""
    home = tmp_path / "user"
    home.mkdir()
    (home / "secret").write_text("the user's secret")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", os.defpath)
    for name in (*PROXIES, *map(str.lower, PROXIES)):
        monkeypatch.delenv(name, raising=False)
    return home


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers))
        body = b"reached " + self.rfile.read(int(self.headers["content-length"] or 0))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, self.headers))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        self.handle_one_request()


@contextlib.contextmanager
def _site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.seen, server.port = [], server.server_address[1]
        server.address = f"127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    """A web server outside the sandbox. It can also play the worker's own proxy."""
    with _site() as server:
        yield server
