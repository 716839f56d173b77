"""Real workers, beat and commands, on one home and one namespace."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil

import loopx
from loopx.model.caching import cached_property
from loopx.settings import load_settings
from tests.support.waiting import wait_for

REPOSITORY = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
CELERY = (PROGRAMS / "celery", "-A", "loopx")


def unique_namespace():
    return f"test-{uuid.uuid4().hex[:10]}"


class Process:
    """A program in a session of its own, with both output streams in `log`."""

    def __init__(self, argv, env, cwd, log_path):
        self.argv = [str(word) for word in argv]
        self._log_path = log_path
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                self.argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self._process.poll() is None

    def wait_for_log(self, text, timeout=60):
        def logged():
            alive = self.alive
            found = text in self.log
            assert found or alive, f"{self.argv} ended before it said {text!r}:\n{self.log}"
            return found

        wait_for(logged, timeout, f"{text!r} from {self.argv}")
        return self

    def wait(self, timeout=60):
        """The exit status."""
        return self._process.wait(timeout)

    def kill(self):
        """kill -9 of this process alone."""
        self._process.kill()
        self._process.wait()

    def terminate(self):
        self._process.terminate()

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group."""
        os.killpg(self.pid, signal.SIGINT)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill_tree(self):
        descendants = []
        if self.alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendants = psutil.Process(self.pid).children(recursive=True)
        self.kill()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class Fleet:
    """A context manager. With no `server`, it runs on the embedded one.

    Keyword arguments, here and in each method, are environment variables.
    """

    def __init__(self, folder, server=None, **env):
        self.folder = Path(folder)
        self.server = server
        self.processes = []
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        self.env = {
            **{name: text for name, text in os.environ.items() if not name.startswith("LOOPX_")},
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(REPOSITORY),
            "PYTHONUNBUFFERED": "1",
            "LOOPX_HOME": str(self.folder / "home"),
            "LOOPX_NAMESPACE": unique_namespace(),
            **({"LOOPX_REDIS_URL": server.url} if server else {}),
        }
        self.env = self._env_with(env)

    @property
    def settings(self):
        return load_settings(self.env)

    @cached_property
    def client(self):
        """On the embedded server, this makes the test's own process a user until it ends."""
        settings = self.settings
        return loopx.Client(settings.redis_url, namespace=settings.namespace, home=settings.home)

    def start(self, argv, cwd=None, **env):
        log_path = self.folder / "logs" / f"{uuid.uuid4().hex[:8]}.log"
        process = Process(argv, self._env_with(env), cwd or self.folder, log_path)
        self.processes.append(process)
        return process

    def start_worker(self, slots=2, home=None, cwd=None, flags=(), **env):
        if home:
            env["LOOPX_HOME"] = home
        worker = self.start([*CELERY, "worker", "-c", slots, *flags], cwd, **env)
        return worker.wait_for_log(" ready.")

    def start_beat(self, cwd=None, **env):
        return self.start([*CELERY, "beat"], cwd, **env).wait_for_log("is starting.")

    def run(self, argv, cwd=None, input="", timeout=120, **env):
        return subprocess.run(
            [str(word) for word in argv],
            env=self._env_with(env),
            cwd=cwd or self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def loopx(self, *args, **options):
        """Runs the command to its end. It takes the options of `run`."""
        return self.run([PROGRAMS / "loopx", *args], **options)

    def _env_with(self, changes):
        """A value of None unsets its variable."""
        merged = {**self.env, **changes}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def close(self):
        """Ends all that it started, and prints the logs, which pytest shows on a failure."""
        for process in self.processes:
            process.kill_tree()
            print(f"--- {' '.join(process.argv)[:200]}\n{process.log[-20_000:]}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
