"""The real Claude Code and Codex, cut off from everything but a scripted model server.

    with AgentPrograms() as agents:
        agents.model.script(Shell("echo fixed > app.py"), Answer("done", "Fixed it"))
        start_worker(env=os.environ | agents.env)

`agents.env` puts wrappers named `claude` and `codex` first on PATH. Only the program enters the
network namespace, so the worker and Redis need nothing special.
"""

import functools
import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.model_server import ModelServer

UNSHARE = ("unshare", "--user", "--map-root-user", "--net")
CODEX_SETTINGS = (
    'model_provider="scripted"',
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
)


@functools.cache
def can_isolate():
    works = bool(shutil.which("unshare")) and subprocess.run([*UNSHARE, "true"]).returncode == 0
    assert works or os.environ.get("CI") != "true", (
        "CI must run agent programs in a network namespace. On Ubuntu, allow one with: "
        "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    )
    return works


def _bundled(package, path):
    found = importlib.util.find_spec(package)
    assert found, f"{package} is missing: install the test extra"
    return str(Path(found.origin).parent / path)


class AgentPrograms:
    def __init__(self):
        # Not under pytest's folder, whose path can be too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="agents-", dir="/tmp")).resolve()
        self.home = self.folder / "home"
        (self.home / ".codex").mkdir(parents=True)
        self.model = ModelServer(self.folder / "model.sock")
        self.env = {
            "PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "CODEX_HOME": str(self.home / ".codex"),
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
        }
        """What a worker needs, on top of its own environment."""
        self.sign_in(ANTHROPIC_API_KEY="dummy", CODEX_API_KEY="dummy")
        self._write_wrappers()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def subscribe(self):
        """Claude Code tells when a usage limit ends only to a subscriber."""
        self.sign_in(CLAUDE_CODE_OAUTH_TOKEN="dummy", CODEX_API_KEY="dummy")

    def sign_in(self, **credentials):
        """Replace the dummy credentials of programs that start from now on."""
        env = {
            "HOME": str(self.home),
            "CODEX_HOME": self.env["CODEX_HOME"],
            "CLAUDE_CONFIG_DIR": self.env["CLAUDE_CONFIG_DIR"],
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        launch = {
            "isolated": can_isolate(),
            "claude": _bundled("claude_agent_sdk", "_bundled/claude"),
            "codex": _bundled("codex_cli_bin", "bin/codex"),
            "codex_settings": CODEX_SETTINGS,
            "env": env | credentials,
        }
        (self.folder / "launch.json").write_text(json.dumps(launch))

    def _write_wrappers(self):
        (self.folder / "bin").mkdir()
        launcher = Path(__file__).with_name("agent_launcher.py")
        unshare = (shutil.which("unshare"), *UNSHARE[1:]) if can_isolate() else ()
        for kind in ("claude", "codex"):
            words = [*unshare, sys.executable, "-IS", str(launcher), str(self.folder), kind]
            wrapper = self.folder / "bin" / kind
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            wrapper.chmod(0o755)
