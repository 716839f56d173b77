"""The first program inside a sandbox. It opens the ways out, and then becomes the real program.

It listens on the sandbox's own loopback and hands those sockets to the worker, so nothing of
LoopX's stays inside. It runs for every command, so it imports only what is built into Python.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

_CHANNEL = 3
_ANY_PORT = "0"


def _listen(port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(128)
    return listener


def main(ports: str, *argv: str) -> None:
    channel = _socket.socket(fileno=_CHANNEL)
    listeners = [_listen(int(port)) for port in (*ports.split(), _ANY_PORT)]
    descriptors = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in listeners)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    # The environment comes this way because bubblewrap, which runs outside, must not obey it.
    env = marshal.loads(b"".join(iter(lambda: channel.recv(65536), b"")))
    posix.set_inheritable(_CHANNEL, False)
    for name in ("SIGINT", "SIGTERM", "SIGPIPE", "SIGXFSZ"):
        _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
    cause = "it is not there. If it is outside, name its folder in sandbox.read"
    for folder in [""] if "/" in argv[0] else env.get("PATH", "/bin:/usr/bin").split(":"):
        try:
            posix.execve(f"{folder}/{argv[0]}" if folder else argv[0], argv, env)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            cause = str(error.strerror)
    channel.sendall(cause.encode())
    posix._exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
