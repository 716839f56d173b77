"""Becomes a real agent program that has a scratch home and talks to the scripted model server.

Usage: agent_launcher.py FOLDER KIND PROGRAM ARGS... The wrappers of `agent_programs` run it.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import sys
import threading
import time

KEPT = ("PATH", "TZ", "TMPDIR", "VIRTUAL_ENV", "PYTHONPATH", "CLAUDE_CODE_MAX_RETRIES")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def raise_loopback():
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


def connect(folder):
    server = socket.socket(socket.AF_UNIX)
    server.connect(f"{folder}/model.sock")
    return server


def announce(folder, args):
    start = {"args": args, "env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid()}
    body = json.dumps(start)
    with connect(folder) as server:
        server.sendall(
            f"POST /started HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        server.recv(1024)


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def accept_forever(listener, folder):
    while True:
        ends = listener.accept()[0], connect(folder)
        for direction in (ends, ends[::-1]):
            threading.Thread(target=pump, args=direction, daemon=True).start()


def start_relay(folder):
    """Join a loopback port to the server's socket, for as long as this process lives."""
    listener = socket.create_server(("127.0.0.1", 0))
    program = os.getpid()
    if os.fork() == 0:
        os.setpgid(0, 0)
        os.closerange(0, 3)
        threading.Thread(target=accept_forever, args=(listener, folder), daemon=True).start()
        while os.getppid() == program:
            time.sleep(0.05)
        os._exit(0)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def main(folder, kind, program, *args):
    with open(f"{folder}/launch.json") as file:
        launch = json.load(file)
    if launch["isolated"]:
        raise_loopback()
    env = {name: os.environ[name] for name in KEPT if name in os.environ} | launch["env"]
    if "NO_USER_NAMESPACES" in env:
        assert launch["isolated"], "the limit must be that of the test's own namespace"
        with open("/proc/sys/user/max_user_namespaces", "w") as limit:
            limit.write("0")
    if "--version" not in args and args[0] != "sandbox":
        announce(folder, args)
        env["ANTHROPIC_BASE_URL"] = url = start_relay(folder)
        if kind == "qwen":
            env["OPENAI_BASE_URL"] = f"{url}/v1"
        if kind == "codex":
            provider = (
                f'{{name="scripted",base_url="{url}/v1",env_key="CODEX_API_KEY",'
                "request_max_retries=0,stream_max_retries=0}"
            )
            settings = (f"model_providers.scripted={provider}", *launch["codex_settings"])
            args = (args[0], *(f"--config={setting}" for setting in settings), *args[1:])
    os.execve(program, [program, *args], env)


if __name__ == "__main__":
    main(*sys.argv[1:])
