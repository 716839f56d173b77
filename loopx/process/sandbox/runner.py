"""Runs programs inside a sandbox, under the same supervision as any other."""

import asyncio
import marshal
import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopx.model.host import Obstacle
from loopx.model.process import Ending, Finished
from loopx.model.spec import Command
from loopx.model.text import one_line
from loopx.model.workspace import Mounts
from loopx.process import scratch
from loopx.process.environment import CERTIFICATES, PROXIES, program_of
from loopx.process.runner import LeasedRunner, RunnerWrapper
from loopx.process.sandbox import files, tools
from loopx.process.sandbox.bubblewrap import ISOLATION, find_bubblewrap
from loopx.process.sandbox.network import Network
from loopx.process.sandbox.proxy import Proxy

_ENTRY = str(Path(__file__).with_name("entry.py"))
_PYTHON = os.path.realpath(sys.executable)
_DEAF_TO_STOPS = ("/bin/sh", "-c", 'trap "" INT TERM; exec "$@"', "sh")
"""Bubblewrap would die of the first signal, and take the program's moment to clean up."""
_MOST_DENIALS = 20


@dataclass(frozen=True)
class Sandbox:
    """What a program may reach. It may also read the system and the worker's tools."""

    own: Path
    """Keeps the goal's home and temporary folder."""
    write: tuple[Path, ...] = ()
    read: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    programs: tuple[str, ...] = ()
    network: Network = field(default_factory=Network)
    users_folder: Path | None = None
    """The workspace, if it is the user's own folder and not a copy."""


class SandboxedRunner(RunnerWrapper):
    """A `Runner` whose programs are confined. One that cannot be confined does not start."""

    def __init__(
        self,
        runner: LeasedRunner,
        sandbox: Sandbox,
        on_denial: Callable[[str], None],
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """Both callbacks are called in the thread that runs a program."""
        super().__init__(runner)
        self._leased = runner
        self._sandbox, self._on_denial, self._on_wait = sandbox, on_denial, on_wait
        self._folders, self._not_its_own = scratch.open_folders(), set(scratch.open_folders())

    def run(self, command: Command, *, cwd: Path, env: Mapping[str, str], **how: Any) -> Finished:
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
        private = [folder for folder in self._folders if folder not in self._not_its_own]
        callers_wait = how.pop("on_wait", None)
        with ExitStack() as cleanup:
            for folder in private:
                cleanup.callback(files.remove_mount_point, self._sandbox.own, folder)
            try:
                more = Mounts(())
                if self._sandbox.users_folder:
                    more = cleanup.enter_context(
                        files.guarded_repository(self._sandbox.users_folder)
                    )
                wrapper = self._wrapper(command, cwd, Mounts((*more.write, *private), more.read))
                ways_out = _WaysOut(self._sandbox.network, env)
            except OSError as error:
                return Finished(Ending.NOT_STARTED, output=f"Could not start the sandbox: {error}")
            cleanup.callback(ways_out.close)

            def on_wait() -> None:
                while ways_out.denials:
                    self._on_denial(ways_out.denials.popleft())
                self._on_wait()
                if callers_wait:
                    callers_wait()

            finished = self._leased.run(
                (*wrapper, " ".join(map(str, ways_out.ports)), *argv),
                cwd=Path("/"),
                # Some builds of Python cannot start without this one variable.
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                on_wait=on_wait,
                channel=ways_out.inner_end.fileno(),
                **how,
            )
            while ways_out.denials:
                self._on_denial(ways_out.denials.popleft())
            return ways_out.judge(finished, argv[0] if argv else "a program")

    def _wrapper(self, command: Command, cwd: Path, more: Mounts) -> list[str]:
        if isinstance(bubblewrap := find_bubblewrap(), Obstacle):
            raise OSError(bubblewrap.problem)
        sandbox = self._sandbox
        programs = (_PYTHON, program_of(command) or "", *sandbox.programs)
        certificates = {os.environ.get(name, "") for name in CERTIFICATES}
        shown = tools.installations(programs, untrusted=sandbox.write)
        shown += filter(os.path.isabs, (_ENTRY, *certificates))
        mounts = files.mount_arguments(
            sandbox.own,
            (*sandbox.write, *more.write),
            (*sandbox.read, *more.read),
            shown,
            sandbox.hidden,
        )
        start = ("--chdir", str(cwd.absolute()), _PYTHON, "-IS", _ENTRY)
        return [*_DEAF_TO_STOPS, bubblewrap, *ISOLATION, *mounts, *start]


class _WaysOut:
    """The worker's side of `entry.py`: a thread that serves one program's proxy and ports."""

    def __init__(self, network: Network, env: Mapping[str, str]) -> None:
        self.ports = network.loopback_ports()
        self.denials: deque[str] = deque()
        self._denied: set[str] = set()
        self._proxy, self._env = Proxy(network, self._deny), env
        self._channel, self.inner_end = socket.socketpair()
        self._channel.setblocking(True)
        self.inner_end.setblocking(True)
        self._entered = False
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        threading.Thread(target=self._serve, name="sandbox-proxy", daemon=True).start()

    def judge(self, finished: Finished, program: str) -> Finished:
        """Tell a program that never started from one that failed."""
        if finished.ending is not Ending.EXITED or finished.ok:
            return finished
        if not self._entered:
            cause = one_line(finished.output, 500)
            return Finished(Ending.NOT_STARTED, output=f"Could not start the sandbox: {cause}")
        with suppress(OSError):
            if cause := self._channel.recv(200, socket.MSG_DONTWAIT).decode(errors="replace"):
                output = f"Could not start {one_line(program)} in the sandbox: {cause}"
                return Finished(Ending.NOT_STARTED, output=output)
        return finished

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self.inner_end.close()

    def _serve(self) -> None:
        listeners: list[socket.socket] = []
        with self._channel, asyncio.Runner(loop_factory=lambda: self._loop) as loop:
            with suppress(OSError):
                _, descriptors, _, _ = socket.recv_fds(self._channel, 1, len(self.ports) + 1)
                listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
                if listeners:
                    self._entered = True
                    self._channel.sendall(marshal.dumps(self._environment(listeners[-1])))
                    self._channel.shutdown(socket.SHUT_WR)
            loop.run(self._serve_until_closed(listeners))

    async def _serve_until_closed(self, listeners: list[socket.socket]) -> None:
        doors = zip(listeners, (*self.ports.values(), None), strict=False)
        servers = [await self._proxy.serve(listener, to) for listener, to in doors]
        await self._closing.wait()
        for server in servers:
            server.close()

    def _environment(self, proxy: socket.socket) -> dict[str, str]:
        """The worker's own proxy, whose address can have a password in it, is left out."""
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = dict.fromkeys(PROXIES, address) | {"NO_PROXY": "localhost,127.0.0.1,::1"}
        lower = {name.lower(): value for name, value in proxies.items()}
        places = {"HOME": files.home_inside(), "TMPDIR": "/tmp"}
        return {**self._env, **proxies, **lower, **places, "NODE_USE_ENV_PROXY": "1"}

    def _deny(self, refusal: str) -> None:
        if refusal not in self._denied and len(self._denied) < _MOST_DENIALS:
            self._denied.add(refusal)
            self.denials.append(refusal)
