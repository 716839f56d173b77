"""TCP proxies on loopback that let a write reach its server, and then lose the reply."""

import re
import select
import socket
import threading
from contextlib import suppress


class Proxy:
    """A subclass says what each kind of write, and a reply that confirms one, look like."""

    WRITES: dict[str, bytes]
    CONFIRMED: bytes

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.lost = []
        """The kinds of the writes that applied unheard."""
        self.is_down = False
        """While it is, every connection is cut."""
        self._wanted = []
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_next(self, *kinds):
        with self._lock:
            self._wanted += kinds

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        address, request = ("127.0.0.1", self._server_port), b""
        with suppress(OSError), client, socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if self.is_down or not (data := source.recv(1 << 16)):
                    return
                if source is client:
                    request += data
                    server.sendall(data)
                elif data.startswith(self.CONFIRMED) and self._loses(request):
                    return
                else:
                    request = b""
                    client.sendall(data)

    def _loses(self, request):
        with self._lock:
            kind = next((k for k in self._wanted if re.search(self.WRITES[k], request)), None)
            if kind:
                self._wanted.remove(kind)
                self.lost.append(kind)
            return kind

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class LossyProxy(Proxy):
    """In front of Redis. Each kind of commit is known by a step that only it has."""

    WRITES = {  # noqa: RUF012
        "claim": b"\r\nlease\r\n",
        "settle": b"\r\nend_lease\r\n",
        "commit": b"\r\nremember\r\n",
        "removal": b"\r\nDEL\r\n",
    }
    CONFIRMED = b"*3\r\n$2\r\nok\r\n"

    def __init__(self, server):
        super().__init__(server.port)
        self.url = f"redis://127.0.0.1:{self.port}/0"


class ForgeProxy(Proxy):
    """In front of Gitea."""

    WRITES = {  # noqa: RUF012
        "pull request": rb"^POST \S+/pulls ",
        "comment": rb"^POST \S+/comments ",
        "push": rb"^POST \S+/git-receive-pack ",
    }
    CONFIRMED = b"HTTP/1.1 20"

    def __init__(self, server):
        super().__init__(int(server.url.rpartition(":")[2]))
        self.url = f"http://127.0.0.1:{self.port}"
