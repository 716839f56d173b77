"""Callbacks are built here, and Lark's own SDK is the judge of which are genuine."""

import base64
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from Crypto.Cipher import AES
from Crypto.Util.Padding import pad
from fastapi import FastAPI
from fastapi.testclient import TestClient
from msgspec.structs import replace

from loopx import Client
from loopx.errors import Unavailable
from loopx.service.notices.chat import Chat
from loopx.web.lark import BODY_BYTES, router
from tests.service.people.lark_sdk import load_sdk
from tests.service.people.support import empty_outbox, gated, outbox

KEY, TOKEN = "encrypt-key-41d2", "verification-9b3e"
HOUR = 3600


def sealed(payload, key=KEY, age=0):
    start = os.urandom(16)
    cipher = AES.new(hashlib.sha256(key.encode()).digest(), AES.MODE_CBC, start)
    encrypted = base64.b64encode(start + cipher.encrypt(pad(json.dumps(payload).encode(), 16)))
    body = json.dumps({"encrypt": encrypted.decode()}).encode()
    timestamp, nonce = str(int(time.time() - age)), os.urandom(4).hex()
    signature = hashlib.sha256(f"{timestamp}{nonce}{key}".encode() + body).hexdigest()
    headers = {"X-Lark-Request-Timestamp": timestamp, "X-Lark-Request-Nonce": nonce}
    return body, {**headers, "X-Lark-Signature": signature}


def message(text, sender="ou_ada", sender_type="user", token=TOKEN, age=0, **fields):
    return {
        "schema": "2.0",
        "header": {"event_type": "im.message.receive_v1", "token": token},
        "event": {
            "sender": {"sender_id": {"open_id": sender}, "sender_type": sender_type},
            "message": {
                "message_id": f"om_{os.urandom(8).hex()}",
                "create_time": str(int((time.time() - age) * 1000)),
                "chat_type": "group",
                "message_type": "text",
                "content": json.dumps({"text": f"@_user_1 {text}"}),
                "mentions": [{"key": "@_user_1", "name": "LoopX"}],
                **fields,
            },
        },
    }


def poster(client):
    app = FastAPI()
    app.include_router(router(client))
    http = TestClient(app)
    return lambda body, headers: http.post("/lark/events", content=body, headers=headers)


@pytest.fixture
def worker(worker_with, lark, endpoint):
    """Its goal waits at the gate `ship`."""
    worker = worker_with(
        lark_webhook=lark.webhook,
        notify=(endpoint.apprise_url,),
        lark_encrypt_key=KEY,
        lark_verification_token=TOKEN,
        lark_senders=(("ou_ada", "Ada"),),
    )
    worker.client.settings = worker.settings
    worker.client.submit(gated())
    worker.drain()
    return worker


@pytest.fixture
def post(worker):
    return poster(worker.client)


def test_a_callback_is_genuine_exactly_when_larks_sdk_says_so(worker, post):
    sdk, heard = load_sdk(), []
    builder = sdk.EventDispatcherHandler.builder(KEY, TOKEN)
    oracle = builder.register_p2_customized_event("im.message.receive_v1", heard.append).build()
    challenge = {"type": "url_verification", "challenge": "abc", "token": TOKEN}
    hello = message("tell g Grüße")
    body, headers = sealed(hello)
    callbacks = [
        (200, sealed(challenge)[0], {}),
        (401, sealed({**challenge, "token": "other"})[0], {}),
        (401, body, {}),
        (401, body, {**headers, "X-Lark-Request-Nonce": "other"}),
        (401, sealed(message("approve g ship"))[0], headers),
        (401, *sealed(hello, key="other")),
        (401, *sealed(message("approve g ship", token="other"))),
        (401, json.dumps(hello).encode(), headers),
        (401, b'{"encrypt": "AAAA"}', headers),
        (401, b"\xff", headers),
        (200, body, headers),
    ]
    for status, content, sent in callbacks:
        request = sdk.RawRequest()
        request.uri, request.body, request.headers = "/lark/events", content, sent
        assert (oracle.do(request).status_code == 200) == (status == 200), (content, sent)
        assert post(content, sent).status_code == status

    assert post(sealed(challenge)[0], {}).json() == {"challenge": "abc"}
    assert [each.event for each in heard] == [hello["event"]]
    assert [(m["by"], m["text"]) for m in worker.client.inbox("g")] == [("Ada (Lark)", "Grüße")]
    assert worker.client.gates("g")


@pytest.mark.parametrize(("verb", "status"), [("approve", "done"), ("Reject", "dropped")])
def test_the_answer_that_a_notice_offers_closes_the_gate(worker, post, lark, verb, status):
    empty_outbox(worker)
    assert f"\n{verb.lower()} g ship NOTE" in lark.letters[0][1]
    assert post(*sealed(message(f"{verb} g ship Two\nlines"))).json()["result"] == "applied"

    (gate,) = worker.client.goal("g")["gates"]
    assert (gate["status"], gate["closed_by"], gate["note"]) == (status, "Ada (Lark)", "Two\nlines")


def test_a_message_applies_once_however_it_is_sent_again(worker, post):
    hello = message("tell g Hello", age=7.2 * HOUR)
    first = sealed(hello, age=7.2 * HOUR)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: post(*first), range(4)))

    for again in (first, sealed(hello)):
        assert "handled already" in post(*again).json()["reason"]
    assert len(worker.client.inbox("g")) == 1
    assert [notice["kind"] for notice in outbox(worker)].count("chat") == 1


def test_an_outage_between_the_effect_and_the_answer_does_not_repeat_it(worker, post, monkeypatch):
    def outage(*_):
        raise Unavailable("Redis is away")

    callback = sealed(message("tell g Hello"))
    with monkeypatch.context() as patch:
        patch.setattr(Chat, "answer", outage)
        assert post(*callback).status_code == 503

    assert post(*callback).json()["result"] == "applied"
    assert len(worker.client.inbox("g")) == 1


def test_a_refusal_is_told_to_the_chat_alone_and_stands_if_replayed(worker, post, lark, endpoint):
    callback = sealed(message("approve later ship"))
    assert post(*callback).json()["result"] == "refused"
    post(*sealed(message("ship it")))
    empty_outbox(worker)
    said = "\n".join(text for _, text in lark.letters)
    assert 'Refused for Ada: goal_id: no goal has the id "later"' in said
    assert "approve GOAL GATE [NOTE]" in said
    assert [title for title, _ in endpoint.letters] == ["g needs your decision"]

    worker.client.submit(gated(id="later"))
    worker.drain()
    assert post(*callback).json()["result"] == "refused"
    assert worker.client.gates("later")


def test_an_answer_written_long_before_the_gate_opened_is_refused(worker, post):
    assert "Answer again" in post(*sealed(message("approve g ship", age=HOUR))).json()["reason"]
    assert worker.client.gates("g")


def test_stale_callbacks_strangers_bots_and_chatter_change_nothing(worker, post):
    before = worker.client.history("g"), outbox(worker)
    other_event = {"schema": "2.0", "header": {"event_type": "im.chat.updated_v1", "token": TOKEN}}
    callbacks = [
        (401, "8 hours", sealed(message("tell g Hi"), age=9 * HOUR)),
        (401, "8 hours", sealed(message("tell g Hi", age=9 * HOUR))),
        (401, "clock", sealed(message("tell g Hi"), age=-HOUR)),
        (200, "ou_eve is not in", sealed(message("approve g ship", sender="ou_eve"))),
        (200, "ignored", sealed(message("approve g ship", sender_type="app"))),
        (200, "ignored", sealed(message("Lunch?", mentions=None))),
        (200, "ignored", sealed(other_event)),
        (400, "message_id", sealed(message("tell g Hi", message_id=None))),
        (413, "KB", (b" " * (BODY_BYTES + 1), {})),
    ]
    for status, words, callback in callbacks:
        response = post(*callback)
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert (worker.client.history("g"), outbox(worker)) == before


def test_with_redis_frozen_lark_is_told_to_send_again(worker, own_redis):
    with Client(own_redis.url) as client:
        client.settings = replace(worker.settings, redis_url=own_redis.url)
        own_redis.freeze()
        assert poster(client)(*sealed(message("tell g Hi"))).status_code == 503


def test_the_route_is_absent_until_it_is_set_up(worker_with):
    assert poster(worker_with().client)(*sealed(message("tell g Hi"))).status_code == 404
