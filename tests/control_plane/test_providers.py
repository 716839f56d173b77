import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopx.control_plane.quota.provider import static
from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.integrations.providers import provider_named
from loopx.model.units import SECOND
from tests.control_plane.scripts import PROVIDER, asked, behaviours, scripted

STATUS = {"goals": [{"id": "g", "todos": [{"text": "x"}]}]}
SIGNATURE = {"source_hash": "sha256:abc", "gate_id": "billing"}
YES = {"should_run": True, "effective_action": "run", "signature": SIGNATURE}
NO = {**YES, "should_run": False, "effective_action": "card-declined", "reason": "Pay first"}


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if server.manner == "silent":
            server.over.wait()
            return
        with suppress(OSError):
            self.send_response(server.code)
            self.end_headers()
            while server.manner == "trickle" and not server.over.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/check"
        server.code, server.body, server.manner = 200, json.dumps(YES).encode(), "prompt"
        server.asked, server.over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def failure(name, timeout=30 * SECOND):
    payload = build_quota_should_run(STATUS, "g", provider=provider_named(name, timeout))
    assert (payload["should_run"], payload["route"]) == (False, "blocked")
    assert payload["effective_action"] == "provider_unavailable"
    return payload["reason"]


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [
        (500, YES, "500"),
        (200, b"<html>", "not a JSON object"),
        (200, b"", "not a JSON object"),
        (200, [YES], "not a JSON object"),
        (200, {**YES, "should_run": "true"}, "should_run"),
        (200, {"should_run": True, "effective_action": "run"}, "signature"),
        (200, {**YES, "reason": "x" * 70_000}, "over 64 KB"),
    ],
)
def test_a_service_that_answers_outside_the_schema_has_said_no(service, code, body, words):
    service.code = code
    service.body = body if isinstance(body, bytes) else json.dumps(body).encode()

    assert words in failure(service.url)


@pytest.mark.parametrize("manner", ["silent", "trickle"])
def test_a_service_that_is_too_slow_has_said_no(service, manner):
    service.manner = manner

    assert failure(service.url, 300).endswith(("no answer within 300ms", "timed out"))


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (lambda _: 1 / 0, "division by zero"),
        (lambda _: sys.exit(0), "exit"),
        (lambda _: True, "must be an object"),
        (lambda _: {**YES, "effective_action": None}, "effective_action"),
    ],
)
def test_a_function_that_fails_has_said_no(behaviour, words):
    behaviours["provider"] = behaviour

    assert words in failure(PROVIDER)


def test_a_function_that_cannot_be_imported_has_said_no():
    assert "cannot be imported" in failure("no_such_module:check")


def test_a_worker_asks_the_service_again_until_it_says_yes(worker, client, service):
    service.body = json.dumps(NO).encode()
    client.submit(scripted(quota={"provider": service.url}))
    worker.drain()

    decision = client.should_run("g")
    assert (decision["effective_action"], decision["route"]) == ("card_declined", "blocked")
    assert decision["reason"] == "the quota provider said no: Pay first"
    assert (service.asked[0]["goal_id"], service.asked[0]["selected_todo_id"]) == ("g", "a")
    assert (asked("action"), client.goal("g")["spent"]["turns"]) == ([], 0)

    service.body = json.dumps(YES).encode()
    worker.run_until(lambda: client.goal("g")["status"] == "complete")


def test_a_reply_needs_no_providers_leave(worker, client):
    behaviours["provider"] = static.deny
    client.submit(scripted(quota={"provider": PROVIDER}))
    worker.drain()

    client.send_message("g", "Why?")
    worker.drain()

    assert asked("action") == ["inbox_reply"]
    assert "static gate" in client.should_run("g")["reason"]


@pytest.mark.parametrize("answer", [YES, NO])
def test_a_pause_that_comes_while_the_provider_thinks_is_obeyed(worker, client, answer):
    behaviours["provider"] = lambda _: client.pause("g") or answer
    client.submit(scripted(quota={"provider": PROVIDER}))

    shown = worker.drain()

    assert [each["skipped"] for each in shown] == ["stale_envelope", "stop_until_explicit_resume"]
    assert (asked("action"), client.goal("g")["status"]) == ([], "paused")
