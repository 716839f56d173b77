import sys

import pytest

from loopx.errors import BadInput
from loopx.hosts.command import CommandHost
from loopx.hosts.registry import host_for, host_kinds
from tests.support.inline import InlineWorker

PLUGIN = """
class Echo:
    def check(self, spec, env): return None
    def run(self, call): return call
"""
# It uses only the names and the order of arguments that release 2512737 had.
OLDER_PLUGIN = """
from loopx.hosts.base import Host, HostCall
from loopx.hosts.environment import allowed_environment, missing_program, program_of, redact
from loopx.hosts.exchange import failure, report_of, request_of
from loopx.hosts.scratch import private_folder
from loopx.model.budget import Usage
from loopx.model.host import Conversation, HostReport, HostResult, HostStatus, ProposedTodo, Trouble
from loopx.model.process import Ending, StopReason

class Older:
    def check(self, spec, env):
        return Trouble("Not installed", "Install it") if spec.options["fails"] == "check" else None

    def run(self, call):
        if call.spec.options["fails"] == "run":
            return HostReport(trouble=Trouble(problem="Not logged in", fix="Log in"))
        call.runner.ensure_held()
        with private_folder(outside=call.workspace) as folder:
            command = f"echo made > {folder}/file && cp {folder}/file ."
            finished = call.runner.run(command, cwd=call.workspace, env=call.env, timeout=60_000)
        call.report_usage(Usage(7))
        result = HostResult(HostStatus.DONE, redact("Made it"), Usage(7), (), "", None)
        return HostReport(result, "", None, not finished.ok, Usage(7), "1.0", Conversation("c"))
"""
ENTRY_POINTS = """
[loopx.hosts]
echo = echo_host:Echo
command = echo_host:Echo
older = older_host:Older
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
    (tmp_path / "older_host.py").write_text(OLDER_PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    host_for.cache_clear()
    yield
    host_for.cache_clear()
    sys.modules.pop("echo_host", None)
    sys.modules.pop("older_host", None)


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


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_host_written_for_the_last_release_still_works(settings, sandbox):
    with InlineWorker(settings) as worker:
        for fails in ("check", "run", "never"):
            host = {"kind": "older", "options": {"fails": fails}}
            goal = {"id": fails, "objective": "Make it", "host": host, "accept": "test -f file"}
            worker.client.submit(goal | {"todos": ["Make it"], "sandbox": sandbox})
        worker.drain()

        assert "Not installed" in worker.client.should_run("check")["reason"]
        assert "Not logged in" in worker.client.should_run("run")["reason"]
        goal = worker.client.goal("never")
        assert (goal["status"], goal["spent"]["tokens"]) == ("complete", 7)
