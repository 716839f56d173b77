import sys

import pytest

from loopx.errors import BadInput
from loopx.hosts.command import CommandHost
from loopx.hosts.registry import host_for, host_kinds

PLUGIN = """
class Echo:
    def check(self, spec, env): return None
    def run(self, call): return call
"""
ENTRY_POINTS = """
[loopx.hosts]
echo = echo_host:Echo
command = echo_host:Echo
broken = echo_host:Absent
shapeless = builtins:object
"""


@pytest.fixture(autouse=True)
def installed_plugin(tmp_path, monkeypatch):
    info = tmp_path / "echo_host-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: echo-host\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "echo_host.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    host_for.cache_clear()
    yield
    host_for.cache_clear()
    sys.modules.pop("echo_host", None)


@pytest.mark.parametrize("kind", ["command", "python", "claude", "codex", "acp"])
def test_each_built_in_host_is_made_once(kind):
    assert host_for(kind) is host_for(kind)
    assert type(host_for(kind)).__name__ == f"{kind.title()}Host"


def test_an_installed_package_adds_a_kind():
    assert "echo" in host_kinds()
    assert host_for("echo").run("a call") == "a call"


def test_a_package_cannot_replace_a_built_in_kind():
    assert isinstance(host_for("command"), CommandHost)
    assert host_kinds().count("command") == 1


@pytest.mark.parametrize(
    ("kind", "problem"),
    [("comand", "Use one of: command"), ("broken", "Absent"), ("shapeless", "check and run")],
)
def test_an_unknown_or_broken_kind_is_refused(kind, problem):
    with pytest.raises(BadInput, match=problem):
        host_for(kind)
