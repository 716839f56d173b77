"""Named tokens, their roles, sessions, and a monitor's own secret."""

import hmac
import inspect
import re

import httpx
import pytest

from loopx import Client
from loopx.actions import ACTIONS
from loopx.errors import BadInput, NotFound
from loopx.web import access
from tests.support.waiting import wait_for
from tests.web.conftest import serving
from tests.web.goals import a_goal, gated

# Written out, so that a change to the table has to be made twice.
ADDED_BY = {
    "viewer": "overview status report_since goals summaries goal wait should_run history logs "
    "report prompt diff inbox gates pools triggers preferences",
    "approver": "approve reject",
    "operator": "pause resume retry cancel land reject_turn add_todo complete_todo drop_todo "
    "send_message monitor_poll set_quota set_pool prefer revoke feedback pause_trigger "
    "resume_trigger run_trigger",
    "admin": "submit try_checks remove remove_trigger prune export import_file tokens "
    "create_token revoke_token",
}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def token_of(client, role, name=None, **options):
    return client.create_token(name or f"the-{role}", role, **options)["token"]


def signed_in(site, secret):
    """The cookies of a session."""
    answer = httpx.post(f"{site}/sign-in", data={"token": secret, "name": "Eve"}, trust_env=False)
    assert answer.status_code == 303
    return answer.cookies


def test_every_method_of_the_client_is_in_the_table():
    methods = {name for name, _ in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"}
    assert methods - ACTIONS.keys() == {"acting_as", "close", "status_json"}


def test_each_role_may_do_its_own_actions_and_those_of_the_roles_before_it(client, stranger):
    allowed = set()
    for role, added in ADDED_BY.items():
        allowed |= set(added.split())
        headers, answered = bearer(token_of(client, role)), set()
        for name, action in ACTIONS.items():
            method, path = re.sub("{.*?}", "x", action.route).split()
            status = stranger.request(method, f"/api{path}", headers=headers).status_code
            assert status in (200, 403, 404, 409, 422), (role, name)
            answered |= {name} if status != 403 else set()
        assert answered == allowed, role
        assert stranger.get("/metrics", headers=headers).status_code == 200
        fed = stranger.post("/api/goals/x/monitors/x", headers=headers)
        assert fed.status_code == (404 if "monitor_poll" in allowed else 403)
    assert allowed == ACTIONS.keys()


@pytest.mark.parametrize("field", ["validate", " VALIDATE "])
def test_only_an_admin_adds_a_todo_that_has_a_command(client, stranger, field):
    client.submit(a_goal(todos=[]))
    for role, status in (("operator", 403), ("admin", 201)):
        headers, todo = bearer(token_of(client, role)), {"text": role}
        add = stranger.post("/api/goals/docs/todos", json={**todo, field: "id"}, headers=headers)
        assert add.status_code == status
    assert [todo["text"] for todo in client.goal("docs")["todos"]] == ["admin"]


def test_the_history_has_the_tokens_name_whatever_its_holder_says(client, stranger):
    client.submit(gated())
    headers = {**bearer(token_of(client, "operator", "ada")), "X-LoopX-Actor": "someone else"}
    stranger.post("/api/goals/docs/pause", headers=headers)
    assert client.history("docs")[-1]["by"] == "ada"


def test_a_token_is_stored_hashed_and_named_once(client, api, worker):
    made = api.post("/api/tokens", json={"name": "ci", "role": "viewer", "expires": "1h"})
    secret = made.json()["token"]
    assert made.status_code == 201
    assert secret[-48:] not in str(worker.ledger.store.fetch("HGETALL", worker.ledger.keys.tokens))
    assert secret[-48:] not in api.get("/api/tokens").text + api.get("/api/export").text
    assert api.get("/api/goals", headers=bearer(secret[:-48] + "0" * 48)).status_code == 401
    for name, role, field in (
        ("ci", "admin", "name"),
        ("file", "admin", "name"),
        ("x", "", "role"),
    ):
        with pytest.raises(BadInput, match=f"^{field}: "):
            client.create_token(name, role)
    with pytest.raises(NotFound):
        client.revoke_token("nobody")
    assert [(each["name"], each["role"]) for each in client.tokens()] == [("ci", "viewer")]


def test_revocation_expiry_and_signing_out_apply_at_once_on_every_server(client, site, token):
    with serving(client) as other:

        def opens(headers=None, cookies=None):
            # A cookie is named for its host, which a balancer keeps the same for all servers.
            headers = {"Host": site.removeprefix("http://"), **(headers or {})}
            with httpx.Client(headers=headers, cookies=cookies, trust_env=False) as http:
                [status] = {http.get(f"{each}/metrics").status_code for each in (site, other)}
            return status == 200

        secret = token_of(client, "viewer", "ada")
        session = signed_in(site, secret)
        assert opens(bearer(secret))
        assert opens(cookies=session)
        client.revoke_token("ada")
        assert opens(bearer(token_of(client, "admin", "ada")))
        assert not opens(bearer(secret))
        assert not opens(cookies=session)

        brief = token_of(client, "viewer", expires=3)
        session = signed_in(site, brief)
        wait_for(lambda: client.tokens()[1]["expired"])
        assert not opens(bearer(brief))
        assert not opens(cookies=session)

        session = signed_in(site, token)
        with httpx.Client(cookies=session, trust_env=False) as http:
            csrf = re.search(r'name="csrf" value="(\w+)"', http.get(site).text)[1]
            http.post(f"{site}/sign-out", data={"csrf": csrf})
        assert not opens(cookies=session)


def test_a_session_is_tied_to_its_cookie_its_token_and_its_week(worker, monkeypatch):
    store = worker.ledger.store
    server = access.Access(store, "own")
    viewer = server.token(token_of(worker.client, "viewer", "ada"))
    cookie = server.start_session("Eve", viewer)
    caller, _ = server.session(cookie)
    assert (caller.name, caller.role) == ("ada", "viewer")
    as_admin = access.urlsafe_b64encode(f'["","ada","{caller.csrf}"]'.encode()).decode()
    for wrong in (as_admin.rstrip("="), cookie[:-4], "", "é"):
        assert server.session(wrong) is None

    cookie = server.start_session("Eve", server.token("own"))
    assert access.Access(store, "own").session(cookie)[0].name == "Eve"
    assert access.Access(store, "another").session(cookie) is None
    monkeypatch.setattr(access, "SESSION_SECONDS", 1)
    cookie = server.start_session("Eve", viewer)
    wait_for(lambda: server.session(cookie) is None)


def test_guessing_is_answered_with_429_and_locks_nobody_out(client, stranger, site, token):
    named = token_of(client, "viewer")
    tries = range(access.FAILURES_A_MINUTE)
    assert {stranger.get("/api/goals", headers=bearer(n)).status_code for n in tries} == {401}

    late = stranger.get("/api/goals", headers=bearer("wrong"))
    assert (late.status_code, late.headers["Retry-After"]) == (429, "60")
    assert stranger.post("/sign-in", data={"token": "wrong"}).status_code == 429
    for right in (token, named):
        assert stranger.get("/api/goals", headers=bearer(right)).status_code == 200
        assert signed_in(site, right)


def test_a_monitors_secret_opens_its_own_webhook_and_nothing_else(client, stranger, monkeypatch):
    def signature(body, secret):
        return {"X-Hub-Signature-256": f"sha256={hmac.digest(secret, body, 'sha256').hex()}"}

    monkeypatch.setenv("CI_SECRET", "s3cret")
    monkeypatch.setenv("EMPTY_SECRET", "")
    secrets = {"ci": "CI_SECRET", "empty": "EMPTY_SECRET", "plain": None}
    monitors = [{"id": name, "on_change": "Look", "secret": secrets[name]} for name in secrets]
    client.submit(a_goal(monitors=monitors, todos=[]))
    for path, headers, status in (
        ("monitors/ci", bearer("s3cret"), 200),
        ("monitors/ci", signature(b"red", b"s3cret"), 200),
        ("monitors/ci", {}, 401),
        ("monitors/ci", bearer("guess"), 401),
        ("monitors/ci", signature(b"green", b"s3cret"), 401),
        ("monitors/empty", signature(b"red", b""), 401),
        ("monitors/plain", bearer("s3cret"), 401),
        ("monitors/unknown", bearer("s3cret"), 401),
        ("pause", bearer("s3cret"), 401),
    ):
        answer = stranger.post(f"/api/goals/docs/{path}", content=b"red", headers=headers)
        assert answer.status_code == status, (path, headers)
        assert status != 200 or answer.json() == {"ok": True}
    fed = [event["by"] for event in client.history("docs") if event["kind"] == "monitor"]
    assert fed == ["webhook"] * 2
