"""A TCP proxy on loopback that lets a commit reach Redis, and then loses its reply."""

import select
import socket
import threading
from contextlib import suppress

# A step that only this kind of commit has, as it looks on the wire.
STEPS = {
    "claim": b"\r\nlease\r\n",
    "settle": b"\r\nend_lease\r\n",
    "commit": b"\r\nremember\r\n",
    "removal": b"\r\nDEL\r\n",
}
APPLIED = b"*3\r\n$2\r\nok\r\n"


class LossyProxy:
    def __init__(self, server):
        self._server_port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.lost = []
        """The kinds of the commits that applied unheard."""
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
                if not (data := source.recv(1 << 16)):
                    return
                if source is client:
                    request += data
                    server.sendall(data)
                elif data.startswith(APPLIED) and self._loses(request):
                    return
                else:
                    request = b""
                    client.sendall(data)

    def _loses(self, request):
        with self._lock:
            kind = next((kind for kind in self._wanted if STEPS[kind] in request), None)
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
