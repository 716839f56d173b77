"""The real Claude Code, Codex and Qwen Code, cut off from everything but a scripted model server.

    with AgentPrograms() as agents:
        agents.model.script(Shell("echo fixed > app.py"), Answer("done", "Fixed it"))
        start_worker(env=os.environ | agents.env)

`agents.env` puts wrappers named `claude` and `codex` first on PATH. Only the program enters the
network namespace, so the worker and Redis need nothing special.
"""

import contextlib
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

import platformdirs

from tests.support.model_server import ModelServer

UNSHARE = ("unshare", "--user", "--map-root-user", "--net")
CACHE = platformdirs.user_cache_path("loopx-tests")
QWEN = "@qwen-code/qwen-code@0.15.10"
QWEN_ARGS = ("--acp", "--auth-type=openai", "--model=gpt-5")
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


def real_program(kind):
    """The path of the program itself. Qwen Code, an ACP agent, is installed on first use."""
    if kind == "claude":
        return _bundled("claude_agent_sdk", "_bundled/claude")
    if kind == "codex":
        return _bundled("codex_cli_bin", "bin/codex")
    folder = CACHE / QWEN.rpartition("/")[2]
    if not folder.exists():
        assert shutil.which("npm"), "npm is missing: install Node.js 20 or later"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            options = ("--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund")
            subprocess.run(["npm", "install", *options, f"--prefix={draft}/new", QWEN], check=True)
            with contextlib.suppress(OSError):  # Another test process was first.
                os.rename(f"{draft}/new", folder)
    return str(folder / "node_modules/.bin/qwen")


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
        self.sign_in(ANTHROPIC_API_KEY="dummy", CODEX_API_KEY="dummy", OPENAI_API_KEY="dummy")
        (self.folder / "bin").mkdir()
        self.add("claude")
        self.add("codex")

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
            "QWEN_CODE_NO_RELAUNCH": "1",  # Or it starts twice.
        }
        launch = {
            "isolated": can_isolate(),
            "codex_settings": CODEX_SETTINGS,
            "env": env | credentials,
        }
        (self.folder / "launch.json").write_text(json.dumps(launch))

    def add(self, kind):
        """Put a wrapper for the program on PATH."""
        launcher = Path(__file__).with_name("agent_launcher.py")
        unshare = (shutil.which("unshare"), *UNSHARE[1:]) if can_isolate() else ()
        words = [*unshare, sys.executable, "-IS", str(launcher), str(self.folder), kind]
        wrapper = self.folder / "bin" / kind
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*words, real_program(kind)])} "$@"\n')
        wrapper.chmod(0o755)
