import os
import socket
import ssl
import threading

import psutil
import pytest

from loopx.model.limits import PROBE_OUTPUT_BYTES
from loopx.model.spec import MonitorSpec
from loopx.probes.probes import probe_command, probe_file, probe_url
from loopx.process import environment
from tests.service.monitors.support import Site, respond
from tests.support.certificates import self_signed
from tests.support.waiting import wait_for


def run(command, folder, timeout=20_000, cancelled=lambda: False, **env):
    return probe_command(command, folder, {"PATH": os.environ["PATH"], **env}, timeout, cancelled)


def get(url, timeout=20_000):
    return probe_url(MonitorSpec(url=url, timeout=timeout))


def test_a_commands_status_and_both_streams_are_its_result(folder):
    commands = ("echo a", "echo b", "echo a; exit 1", "echo a; echo b >&2")
    readings = [run(command, folder) for command in commands]
    assert [each.succeeded for each in readings] == [True, True, False, True]
    assert len({each.result_hash for each in readings}) == 4
    assert (readings[2].text, readings[2].error) == ("exit 1\na", "")
    assert run(("echo", "a"), folder) == readings[0]


@pytest.mark.parametrize("command", ["./absent", ("absent",), "cd .; ./absent", "kill -9 $$"])
def test_a_command_that_cannot_start_or_finish_is_an_error(command, folder):
    reading = run(command, folder)
    assert reading.error
    assert (reading.succeeded, reading.result_hash) == (False, None)


def test_a_command_past_its_time_limit_leaves_no_process(folder):
    reading = run("sleep 600 & echo $! > pid; wait", folder, timeout=1500)
    assert "did not finish within" in reading.error
    assert not psutil.pid_exists(int((folder / "pid").read_text()))


def test_long_output_is_cut_but_a_change_at_its_end_counts(folder):
    first, second = (run(f"head -c 3000000 /dev/zero | tr '\\0' x; echo {n}", folder) for n in "12")
    assert first.succeeded
    assert len(first.text) < 20_000
    assert first.result_hash != second.result_hash


def test_secrets_are_redacted_from_every_kind_of_probe(folder, site, monkeypatch):
    secret = "a-very-secret-value"
    monkeypatch.setattr(environment, "secret_values", lambda: (secret.encode(),))
    site.say(200, f"<{secret}>")
    (folder / "f").write_text(f"<{secret}>")
    for reading in (run('echo "<$T>"', folder, T=secret), get(site.url), probe_file(folder / "f")):
        assert reading.text.endswith("<[redacted]>")


def test_an_http_status_is_a_result_and_no_error(site):
    red = get(site.url)
    site.say(200, "pending")
    green = get(site.url)
    assert (red.succeeded, red.text, red.error) == (False, "HTTP 503\npending", "")
    assert green.succeeded
    assert green.result_hash != red.result_hash


def test_https_needs_a_certificate_that_the_worker_trusts(folder, monkeypatch):
    self_signed(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    with Site(tls) as site:
        assert "certificate verify failed" in get(site.url).error
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "cert"))
        assert get(site.url).text == "HTTP 503\npending"


def test_a_redirect_is_followed_to_a_path_that_is_not_ascii(site):
    def answer(handler):
        if handler.path == "/%C3%BC":
            respond(handler, 302, Location="/end")
        else:
            respond(handler, 200, handler.path)

    site.answer = answer
    assert get(f"{site.url}ü").text == f"HTTP 200 from {site.url}end, after a redirect\n/end"


@pytest.mark.parametrize("target", ["file://{folder}/f", "ftp://127.0.0.1:{port}/f", "data:,x"])
def test_a_redirect_cannot_leave_http(site, folder, target):
    (folder / "f").write_text("private")
    site.say(302, Location=target.format(folder=folder, port=site.port))
    assert "neither http nor https" in get(site.url).error


def test_endless_redirects_are_an_error(site):
    site.say(302, Location="/")
    assert "redirected more than 10" in get(site.url).error


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_a_trickle_is_hung_up_on_at_the_time_limit(site, start):
    hung_up = threading.Event()

    def trickle(handler):
        try:
            handler.wfile.write(start)
            while not site.closing.wait(0.02):
                handler.wfile.write(b"x")
        except OSError:
            hung_up.set()

    site.answer = trickle
    assert "no answer within 700ms" in get(site.url, timeout=700).error
    wait_for(hung_up.is_set)


def test_an_endless_body_is_read_up_to_the_limit(site):
    def flood(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not site.closing.is_set():
            handler.wfile.write(b"x" * 65536)

    site.answer = flood
    assert get(site.url).succeeded


def test_half_an_answer_a_refusal_and_a_failed_handshake_are_errors(site):
    site.say(200, "short", **{"Content-Length": 100})
    assert "middle of the answer" in get(site.url).error
    assert get(site.url.replace("http", "https"), timeout=3000).error
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        error = get(f"http://127.0.0.1:{unheard.getsockname()[1]}/?key=hidden").error
    assert "could not connect" in error
    assert "hidden" not in error


def test_a_files_existence_and_content_are_its_result(folder):
    path = folder / "f"
    missing = probe_file(path)
    path.touch()
    empty = probe_file(path)
    path.write_bytes(b"\xff\x00 text")
    filled = probe_file(path)
    os.utime(path, (1, 1))
    assert (missing.succeeded, missing.error, empty.succeeded) == (False, "", True)
    assert len({missing.result_hash, empty.result_hash, filled.result_hash}) == 3
    assert probe_file(path) == filled
    assert probe_file(path / "below") == missing


def test_a_fifo_a_folder_and_a_huge_file_are_safe_to_watch(folder):
    before = probe_file(folder)
    os.mkfifo(folder / "fifo")
    assert probe_file(folder / "fifo").succeeded
    assert probe_file(folder).result_hash != before.result_hash
    with (folder / "huge").open("wb") as huge:
        huge.truncate(10_000 * PROBE_OUTPUT_BYTES)
        first = probe_file(folder / "huge")
        huge.truncate(10_001 * PROBE_OUTPUT_BYTES)
    assert first.succeeded
    assert probe_file(folder / "huge").result_hash != first.result_hash
