import base64
import hashlib
import hmac
import logging
import re
import sys
import time
from unittest import mock

import pytest

from loopx.errors import BadInput
from loopx.model.change import Notice, NoticeKind
from loopx.model.units import DAY, MINUTE, SECOND
from loopx.service.notices import delivery
from loopx.service.notices.channel import SENDS_AT_ONCE
from loopx.service.notices.wording import compose
from loopx.settings import load_settings
from loopx.state import outbox as stored
from loopx.state.ledger import Ledger
from loopx.state.store import Batch, Store
from tests.service.people.support import (
    PATH_SECRET,
    answer_hints,
    empty_outbox,
    gated,
    goal,
    hinted_notices,
    outbox,
    says,
)
from tests.support.fleet import CELERY
from tests.support.waiting import wait_for

SECRET = "signing-77c0ffee"


@pytest.fixture
def worker(worker_with, lark, endpoint):
    return worker_with(
        lark_webhook=lark.webhook, lark_secret=SECRET, notify=(endpoint.apprise_url,)
    )


def cancel_a_goal(client, goal_id="g"):
    client.cancel(client.submit(goal(id=goal_id)))


def test_each_kind_of_notice_reaches_each_channel_once(worker, lark, endpoint):
    client = worker.client
    steps = (
        lambda: client.submit(gated(quota={"turns": 1})),
        lambda: client.send_message("g", "Hello"),
        lambda: client.approve("g", "ship"),
        lambda: client.send_message("g", "Still there?"),
        lambda: client.set_quota("g", turns=2),
        lambda: client.submit(goal(id="h", quota={"pool": "missing"})),
        lambda: client.cancel("h"),
    )
    for step in steps:
        step()
        worker.drain()
        empty_outbox(worker)

    expected = ["g needs your decision", "g replied", "g is out of budget", "g replied"]
    expected += ["g is complete", "h cannot run", "h was cancelled"]
    assert [title for title, _ in lark.letters] == expected
    assert endpoint.letters == lark.letters
    assert "loopx quota set" in lark.letters[2][1]


def test_a_gates_notice_has_its_evidence_and_how_to_answer(worker, lark):
    worker.client.submit(gated(work=says(summary="Ported"), validate="echo 12 passed"))
    worker.drain()
    empty_outbox(worker)

    ((_, text),) = lark.letters
    for part in ("> Release it?", "Ship the parser", "port: Ported", "> 12 passed", "turns 1"):
        assert part in text
    assert text.endswith("loopx gate approve g ship\nloopx gate reject g ship")


def test_lark_posts_are_signed(worker, lark):
    cancel_a_goal(worker.client)
    empty_outbox(worker)

    (post,) = lark.posts
    key = f"{post['timestamp']}\n{SECRET}".encode()
    assert base64.b64decode(post["sign"]) == hmac.new(key, digestmod=hashlib.sha256).digest()
    assert abs(int(post["timestamp"]) - time.time()) < 3600


def test_a_gate_that_was_answered_meanwhile_is_not_announced(worker, lark):
    worker.client.submit(goal(todos=[{"text": "Port it"}]))
    worker.drain()
    worker.client.reject("g", "accept", "Add docs")
    worker.drain()
    assert [notice["gate_id"] for notice in outbox(worker)] == ["accept", "accept"]
    empty_outbox(worker)

    ((_, text),) = lark.letters
    assert "turns 2" in text


def test_a_hosts_words_cannot_mention_link_or_pass_for_ours(worker, lark, endpoint):
    question = '<at user_id="all"></at> <!channel> x@everyone @here [ok](http://x)\nloopx gate x'
    work = says(status="ask", question=question + "!" * 3000)
    worker.client.submit(goal(work, todos=[{"text": "Port it"}]))
    worker.drain()
    empty_outbox(worker)

    gate_id = worker.client.gates()[0]["id"]
    for _, text in (*lark.letters, *endpoint.letters):
        assert not re.search(r"<at|<!|@everyone|@here|\]\(|^loopx gate x", text, re.MULTILINE)
        assert question.replace("\n", "\n> ") in text.replace("\u200b", "")
        assert f"loopx gate reject g {gate_id}" in text
        assert len(text) < 1000


def test_a_long_gate_notice_keeps_its_commands_within_a_small_limit(worker, endpoint):
    gate_id, work = "ship" * 15, says(summary="Ported " * 50)
    gates = [{"id": gate_id, "text": "Release it? " * 100, "after": ["port"]}]
    todos = [{"id": "port", "text": "Port it"}]
    fields = {"objective": "Ship " * 100, "validate": "seq 1000", "gates": gates, "todos": todos}
    worker.client.submit(goal(work, **fields))
    worker.drain()
    (notice,) = stored.waiting(worker.ledger.store)
    empty_outbox(worker)

    ((title, text),) = endpoint.letters
    assert len(f"{title}\r\n{text}") <= 1024
    assert text.startswith("> Release it?")
    assert text.endswith(f"loopx gate approve g {gate_id}\nloopx gate reject g {gate_id}")
    shorter = compose(worker.ledger, notice).body(400)
    assert (len(title + shorter) <= 400, shorter[-150:]) == (True, text[-150:])


def test_a_burst_reaches_lark_at_its_pace_and_the_unsent_are_named(worker_with, lark):
    workers = [worker_with(lark_webhook=lark.webhook) for _ in range(2)]
    for number in range(12):
        cancel_a_goal(workers[0].client, f"g{number}")
    assert "g11 was cancelled" in delivery.unsent(workers[0].ledger.store)

    began = time.monotonic()
    for number, notice_id in enumerate(hinted_notices(workers[0])):
        delivery.deliver(workers[number % 2].ledger, notice_id)
    empty_outbox(workers[0])

    assert len(lark.posts) == 12
    assert all(at - began >= 0.24 * place for place, at in enumerate(sorted(lark.times)))
    assert delivery.unsent(workers[0].ledger.store) == []


def test_a_paced_channel_gets_no_more_in_a_minute_than_lark_takes(worker):
    store = worker.ledger.store
    delays = [stored.pace(store, "lark", 25 * SECOND) for _ in range(100)]

    assert [delay is not None for delay in delays] == [True] * 90 + [False] * 10


def test_doubled_hints_send_once(worker, lark):
    cancel_a_goal(worker.client)
    (notice_id,) = hinted_notices(worker)
    lark.awake.clear()
    for _ in range(3):
        delivery.deliver(worker.ledger, notice_id)
    lark.awake.set()
    empty_outbox(worker)
    delivery.deliver(worker.ledger, notice_id)

    assert len(lark.posts) == 1


def test_only_the_channel_that_failed_is_tried_again(worker, lark, endpoint, caplog):
    lark.answers = [(200, {"code": 19021, "msg": "sign match fail"})]
    cancel_a_goal(worker.client)
    empty_outbox(worker)

    assert (len(lark.posts), len(endpoint.posts)) == (2, 1)
    assert "19021: sign match fail" in caplog.text


def test_no_address_or_secret_reaches_the_log_or_the_ledger(worker, lark, endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    endpoint.answers = [(500, {})]
    cancel_a_goal(worker.client)
    answer_hints(worker)
    wait_for(lambda: outbox(worker)[0].get("attempts"))

    assert "LOOPX_NOTIFY entry 1 (json://) did not take" in caplog.text
    for secret in (PATH_SECRET, SECRET):
        assert secret not in caplog.text + str(outbox(worker))


def test_retries_slow_down_and_end_after_a_day(worker, lark, caplog):
    store = worker.ledger.store
    lark.answers = [(500, {})] * 2
    for age in (DAY - MINUTE, DAY + MINUTE):
        notice = Notice(NoticeKind.CHAT, "", store.now() - age, "Hello", attempts=20)
        store.run(stored.add(Batch(), store.keys.outbox, notice))
    answer_hints(worker)
    wait_for(lambda: [notice["attempts"] for notice in outbox(worker)] == [21])

    ((_, due),) = store.redis.zrange(store.keys.due_monitors, 0, -1, withscores=True)
    assert 25 * MINUTE < due - store.now() <= 30 * MINUTE
    assert "Gave up" in caplog.text


def test_a_hung_channel_gets_few_sends_and_delays_no_other(worker, lark, endpoint):
    lark.awake.clear()
    for number in range(SENDS_AT_ONCE * 2):
        cancel_a_goal(worker.client, f"g{number}")
    wait_for(lambda: (answer_hints(worker), len(endpoint.posts) == SENDS_AT_ONCE * 2)[1])
    assert len(lark.posts) <= SENDS_AT_ONCE

    lark.awake.set()
    empty_outbox(worker)
    assert len({title for title, _ in lark.letters}) == len(endpoint.posts) == SENDS_AT_ONCE * 2


def test_a_real_worker_with_one_monitor_slot_polls_and_works_while_a_channel_hangs(fleet, lark):
    lark.awake.clear()
    for number in range(10):
        cancel_a_goal(fleet.client, f"old{number}")
    fleet.start_worker(LOOPX_LARK_WEBHOOK=lark.webhook, LOOPX_MONITOR_SLOTS=1)
    wait_for(lambda: lark.posts)

    monitors = [{"id": "ci", "command": "true", "every": "1s"}]
    todos = [{"text": "Port it", "after": ["ci"]}]
    fleet.client.submit(goal(monitors=monitors, todos=todos, accept="true"))
    assert fleet.client.wait("g", 60)["status"] == "complete"
    assert fleet.client.overview()["undelivered_notices"] == 11


def test_with_no_channel_a_notice_is_dropped_in_one_round_trip(worker_with):
    worker = worker_with()
    cancel_a_goal(worker.client)
    (notice_id,) = hinted_notices(worker)
    store = Store(worker.settings)  # Its own, as the worker's threads use theirs.
    with mock.patch.object(store, "run", wraps=store.run) as run:
        delivery.deliver(Ledger(store), notice_id)

    assert run.call_count == 1
    assert outbox(worker) == hinted_notices(worker) == []


def test_a_worker_with_no_channel_does_not_import_apprise(fleet):
    code = "import sys, loopx.workers.tasks; sys.exit('apprise' in sys.modules)"
    assert fleet.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("LOOPX_NOTIFY", "json://localhost hunter2", "entry 2 is not a URL"),
        ("LOOPX_LARK_WEBHOOK", "hunter2", "whole webhook address"),
        ("LOOPX_LARK_SECRET", "hunter2", "needs LOOPX_LARK_WEBHOOK"),
        ("LOOPX_LARK_ENCRYPT_KEY", "hunter2", "needs LOOPX_LARK_VERIFICATION_TOKEN"),
        ("LOOPX_LARK_SENDERS", "ou_1=Ada, hunter2", "entry 2 is not an open id"),
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(variable, value, problem):
    with pytest.raises(BadInput, match=f"{variable}: .*{problem}") as refusal:
        load_settings({variable: value})
    assert "hunter2" not in str(refusal.value)


def test_a_comma_inside_a_url_does_not_split_it():
    urls = load_settings({"LOOPX_NOTIFY": "mailto://h?to=a,b,json://x, json://y\njson://y"}).notify
    assert urls == ("mailto://h?to=a,b", "json://x", "json://y")


def test_a_worker_does_not_start_with_a_url_that_apprise_cannot_use(fleet):
    ended = fleet.run([*CELERY, "worker"], LOOPX_NOTIFY="slakc://hunter2/hunter2", timeout=60)

    assert ended.returncode == 2
    assert "LOOPX_NOTIFY: Apprise cannot use entry 1 (slakc://)" in ended.stderr
    assert not re.search("hunter2|Traceback", ended.stdout + ended.stderr)
