import json
import os
import socket
import sys
from types import SimpleNamespace

import psutil
import pytest

from loopx.model.process import Ending, StopReason
from loopx.process.environment import allowed_environment
from loopx.process.runner import LeasedRunner
from loopx.process.sandbox.logins import lent_logins
from loopx.process.sandbox.network import Network
from loopx.process.sandbox.runner import Sandbox, SandboxedRunner

LONG = 120_000
CURL = "curl -sS --noproxy ''"
"""Uses the proxy for loopback too."""


@pytest.fixture
def box(home, tmp_path):
    work, denials, leased = tmp_path / "work", [], LeasedRunner(LONG)
    work.mkdir()

    def run(command, network=(), write=(), read=(), hidden=(), env=(), **how):
        lists = Network({"network": tuple(network)})
        sandbox = Sandbox(tmp_path / "own", (work, *write), read, hidden, network=lists)
        runner = SandboxedRunner(leased, sandbox, denials.append)
        env = allowed_environment(()) | dict(env)
        return runner.run(command, cwd=work, env=env, **{"timeout": LONG, **how})

    return SimpleNamespace(run=run, work=work, denials=denials, leased=leased)


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_program_writes_only_what_is_its_own(box, home, tmp_path):
    for name in ("cache", "notes"):
        (home / name).mkdir()
    (home / "notes/a").write_text("noted")
    script = f"touch made ~/cache/made ~/made /tmp/made {tmp_path}/made; touch ~/notes/b; cat ~/*/a"
    finished = box.run(script, write=(home / "cache",), read=(home / "notes",))
    assert "Read-only" in finished.output
    assert finished.output.endswith("noted")
    made = {path.parent for path in tmp_path.rglob("made") if "own" not in path.parts}
    assert made == {box.work, home / "cache"}
    assert box.run("test -e ~/made -a -e /tmp/made -a ! -w /usr -a ! -w /").ok


def test_it_reads_neither_the_home_nor_a_hidden_folder_nor_other_processes(box, home, tmp_path):
    (tmp_path / "shown/loopx").mkdir(parents=True)
    (tmp_path / "shown/loopx/token").write_text("a secret")
    (tmp_path / "shown/open").write_text("open")
    script = f"cat ~/secret {tmp_path}/shown/loopx/token {tmp_path}/shown/open; ls /proc"
    output = box.run(script, read=(tmp_path / "shown",), hidden=(tmp_path / "shown/loopx",)).output
    assert "open" in output
    assert "user's secret" not in output
    assert "a secret" not in output
    assert len([name for name in output.split() if name.isdigit()]) < 5


def test_a_unix_socket_outside_is_closed_even_in_a_folder_that_is_shown(box, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "s"))
        server.listen()
        finished = box.run((sys.executable, "-c", connect, str(folder / "s")), read=(folder,))
    assert "ConnectionRefusedError" in finished.output or "PermissionError" in finished.output


def test_tools_under_the_home_run_and_their_neighbours_stay_hidden(box, home, monkeypatch):
    program(home / ".local/share/agent/versions/2", "echo agent")
    program(home / ".nvm/v1/lib/node_modules/tool/cli", 'cat "$(dirname "$(realpath "$0")")/data"')
    (home / ".nvm/v1/lib/node_modules/tool/data").write_text("tool\n")
    program(home / ".cargo/bin/cargo", "echo cargo")
    for secret in (".cargo/credentials.toml", ".local/share/keyring"):
        (home / secret).write_text("a secret")
    for link, target in {
        ".local/bin/agent": home / ".local/share/agent/versions/2",
        ".local/bin/notes": home / "secret",
        ".nvm/v1/bin/tool": "../lib/node_modules/tool/cli",
    }.items():
        (home / link).parent.mkdir(exist_ok=True)
        (home / link).symlink_to(target)
    folders = (f"{home}/{name}/bin" for name in (".local", ".nvm/v1", ".cargo"))
    monkeypatch.setenv("PATH", ":".join((*folders, str(home), os.defpath)))
    output = box.run("agent; tool; cargo; grep -Rs secret ~").output
    assert output.split() == ["agent", "tool", "cargo"]


def test_links_that_a_program_leaves_open_nothing_for_the_next(box, home, tmp_path, monkeypatch):
    program(home / "private/run", "echo a secret")
    (home / ".cache/tool").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    script = f"ln -s {home}/private bin; ln -s {home} lent; ln -s {tmp_path}/elsewhere ~/.cache"
    (home / ".config/tool").mkdir(parents=True)
    script += "; touch ~/.config"
    assert box.run(script).ok
    monkeypatch.setenv("PATH", f"{box.work}/bin:{os.defpath}")
    shown = (box.work / "lent", home / ".cache/tool", home / ".config/tool")
    finished = box.run("cat bin/run lent/secret 2>/dev/null; ls ~/.cache", read=shown)
    assert finished.output == "tool\n"
    assert not os.listdir(tmp_path / "elsewhere")


def test_its_variables_do_not_reach_bubblewrap(box):
    output = box.run(("/bin/true",), env={"LD_PRELOAD": "missing.so"}).output
    assert output.count("missing.so") == 1


def test_an_address_is_reached_only_once_it_is_listed(box, site):
    ways = (f"{CURL} -d body", f"{CURL} --proxytunnel -d body", "curl -sS -d body")
    script = "; ".join(f"{way} http://{site.address}/a?b; echo" for way in ways)
    assert "reached" not in box.run(script).output
    assert site.seen == []
    assert box.denials == [
        f"The sandbox refused {site.address}. "
        f'To allow it, put under [sandbox]: network = ["{site.address}"]'
    ]
    assert box.run(script, network=[site.address]).output.split("\n")[:3] == ["reached body"] * 3
    assert {line for line, _ in site.seen} == {"POST /a?b HTTP/1.1"}


def test_a_wildcard_does_not_open_a_name_that_leads_to_loopback(box, site, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: look_up("127.0.0.1", *rest))
    script = f"{CURL} http://app.example.test:{site.port}/"
    assert "refused" in box.run(script, network=["*", "*.example.test"]).output
    assert site.seen == []
    assert "reached" in box.run(script, network=["app.example.test"]).output


def test_a_server_inside_is_reached_on_loopback(box):
    script = (
        "import http.server as h, subprocess, threading\n"
        "server = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=server.serve_forever, daemon=True).start()\n"
        "subprocess.run(['curl', '-s', f'http://localhost:{server.server_port}/'])"
    )
    assert "Directory listing" in box.run((sys.executable, "-c", script)).output


def test_the_workers_own_proxy_is_used_and_its_password_kept(box, site, monkeypatch):
    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setenv("all_proxy", f"http://me:password@{site.address}")
    urls = ("http://a.test/", "--proxytunnel http://a.test/", "http://b.test/")
    output = box.run("; ".join(("env", *(f"{CURL} {url}" for url in urls))), ["a.test"]).output
    assert output.count("reached") == 2
    assert "password" not in output
    asked = ["GET http://a.test/ HTTP/1.1", "CONNECT a.test:80 HTTP/1.1", "GET / HTTP/1.1"]
    assert [line for line, _ in site.seen] == asked
    assert site.seen[0][1]["proxy-authorization"] == "Basic bWU6cGFzc3dvcmQ="


@pytest.mark.parametrize("reason", [StopReason.CANCELLED, StopReason.LEASE_LOST])
def test_a_stopped_program_leaves_no_process(box, reason):
    tree = []

    def stop(_):
        tree.extend(psutil.Process().children(recursive=True))
        tree[:] = [each for each in tree if each.name() in ("sleep", "bwrap")]
        box.leased.stop(reason)

    script = "trap 'touch tidied; exit' INT; setsid sh -c 'echo up; exec sleep 99' & wait"
    assert box.run(script, on_stdout=stop).ending is Ending.STOPPED
    assert tree
    assert not any(each.is_running() for each in tree)
    assert (box.work / "tidied").exists() == (reason is StopReason.CANCELLED)


def test_input_and_endings_are_those_of_any_program(box):
    finished = box.run("cat; yes | head -1; exit 3", stdin=b"in\n")
    assert (finished.ending, finished.code, finished.output) == (Ending.EXITED, 3, "in\ny\n")
    assert box.run(("no-such-program",)).ending is Ending.NOT_STARTED


def test_a_renewed_login_goes_both_ways_and_nothing_else_comes_back(home, tmp_path):
    users, folder = home / "auth.json", tmp_path / "state"
    copy = folder / "agent/auth.json"
    users.write_text('{"token": 1}')
    logins = {"agent/auth.json": users, "other/auth.json": home / "missing"}
    with lent_logins(folder, logins) as synchronise:
        assert copy.read_text() == '{"token": 1}'
        for writer, reader, token in ((copy, users, 2), (users, copy, 3)):
            writer.write_text(json.dumps({"token": token}))
            synchronise()
            assert json.loads(reader.read_text()) == {"token": token}
        for broken in ('{"tok', "{}", '{"token": null}', '["token"]'):
            copy.write_text(broken)
            synchronise()
        (home / "another.json").write_text('{"token": "another"}')
        copy.unlink()
        copy.symlink_to(home / "another.json")
    assert users.read_text() == '{"token": 3}'
    assert not os.path.lexists(copy)
