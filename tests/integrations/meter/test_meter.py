import json
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from loopx.errors import Unavailable
from loopx.integrations.meter.account import Account
from loopx.integrations.meter.prices import PriceList
from loopx.integrations.meter.server import Meter
from loopx.model.budget import Allowance, Usage
from loopx.model.spec import Prices
from loopx.model.units import DOLLAR
from tests.integrations.meter.conftest import KEY
from tests.support.certificates import self_signed
from tests.support.model_server import HttpError, ModelServer, Say
from tests.support.waiting import wait_for

MESSAGES, RESPONSES, CHAT = PATHS = ("/v1/messages", "/v1/responses", "/v1/chat/completions")
SERVERS_PRICES = Prices(3 * DOLLAR, 15 * DOLLAR, 300_000, 3_750_000)
GREEDY = Say("more", input_tokens=None, output_tokens=10**6)
CLIENT = httpx.Client(trust_env=False, timeout=60)


class Turn:
    """A meter, with a host's view of it and all that it told the worker."""

    def __init__(self, micros=10 * DOLLAR, tokens=None, prices=SERVERS_PRICES, save=None):
        self.saved, self.refusals, self.ran_out = [], [], threading.Event()
        allowance = Allowance(tokens, micros)
        self.account = Account(allowance, PriceList(prices), save or self.saved.append)
        self.meter = Meter(self.account, self.ran_out.set, self.refusals.append)

    def request(self, path=MESSAGES, said=("Hello",), **fields):
        items = [{"role": "user", "content": each} for each in said]
        body = {"model": "claude-sonnet-4-5", "input" if path == RESPONSES else "messages": items}
        headers = {"authorization": f"Bearer {self.meter.key}"}
        url = f"http://{self.meter.address}{path}"
        return CLIENT.build_request("POST", url, headers=headers, json=body | fields)

    def ask(self, *args, **fields):
        return CLIENT.send(self.request(*args, **fields))

    def close(self):
        return self.meter.close()


@pytest.fixture
def turn_with(model):
    turns = []
    yield lambda **options: turns.append(Turn(**options)) or turns[-1]
    for turn in turns:
        turn.close()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", PATHS)
def test_the_charge_is_the_services_own_bill(model, turn_with, path, stream):
    model.otherwise = Say("Hi", input_tokens=11, cached_tokens=23, written_tokens=7)
    turn = turn_with()
    for _ in range(3):
        assert "Hi" in turn.ask(path, stream=stream).text
    assert turn.close() == model.bill == Usage(3 * 61, 1099)


@pytest.mark.parametrize(
    ("path", "fields", "step", "micros"),
    [
        (MESSAGES, {}, {"cached_tokens": 1000, "written_tokens": 1000}, 3000 + 300 + 3750 + 1500),
        (MESSAGES, {}, {"cached_tokens": 200_000}, 6000 + 120_000 + 2250),  # A long context.
        (RESPONSES, {"model": "gpt-5"}, {"cached_tokens": 1000}, 1250 + 125 + 1000),
        (CHAT, {"model": "gpt-5", "service_tier": "priority"}, {}, 2500 + 2000),
        (CHAT, {"model": "anthropic/claude-haiku-4-5"}, {}, 1000 + 500),  # Behind a gateway.
        (MESSAGES, {"model": "claude-opus-5-20"}, {}, 5000 + 2500),  # Too new: as claude-opus-5.
    ],
)
def test_prices_come_from_the_table(model, turn_with, path, fields, step, micros):
    model.script(Say("Hi", input_tokens=1000, output_tokens=100, **step))
    turn = turn_with(prices=None)
    turn.ask(path, **fields)
    assert turn.close().micros == micros


@pytest.mark.parametrize("path", PATHS)
def test_the_real_key_goes_only_to_the_service(model, turn_with, path):
    model.script(HttpError(401, message=f"{KEY} is wrong"))
    turn = turn_with()
    env = turn.meter.environment({"ANTHROPIC_AUTH_TOKEN": "other", "CONFIG": f"key={KEY}"})
    assert "ANTHROPIC_AUTH_TOKEN" not in env
    answer = turn.ask(path)
    assert answer.status_code == 401
    assert KEY not in f"{answer.text} {env}"
    assert KEY in str(model.headers[0])
    assert turn.meter.key not in str(model.headers[0])
    assert turn.close() == Usage()


def test_a_stand_in_key_serves_only_its_own_running_turn(model, turn_with):
    model.otherwise = Say("Hi")
    turn, other = turn_with(), turn_with()
    borrowed = turn.request()
    borrowed.headers["authorization"] = f"Bearer {other.meter.key}"
    assert CLIENT.send(borrowed).status_code == 401
    assert turn.ask().status_code == 200  # Its connection stays open.
    turn.close()
    assert turn.ask().status_code == 401
    assert len(model.requests) == 1


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("limit", [{"micros": DOLLAR}, {"micros": None, "tokens": 50_000}])
def test_greedy_hosts_at_once_get_nearly_all_of_the_limit_and_no_more(
    model, turn_with, path, limit
):
    model.otherwise, turn = GREEDY, turn_with(**limit)

    def spend(seed):
        chance = random.Random(seed)
        while True:
            fields = {"max_tokens": chance.randint(1, 9000)} if path != RESPONSES else {}
            said = ["x" * chance.randint(0, 2000)]
            answer = turn.ask(path, said, stream=chance.random() < 0.5, **fields)
            if answer.status_code != 200:
                return answer.status_code

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(spend, range(6))) == {402}
    assert turn.ran_out.is_set()
    assert turn.close() == model.bill
    share = model.bill.tokens / 50_000 if limit["micros"] is None else model.bill.micros / DOLLAR
    assert 0.9 <= share <= 1


def test_a_long_conversation_is_bounded_by_the_services_count_of_its_start(model, turn_with):
    model.otherwise = Say("more", input_tokens=None, output_tokens=300)
    turn, said = turn_with(micros=DOLLAR), ["x" * 80_000]  # Its bytes alone would reserve $0.24.
    while turn.ask(said=said, max_tokens=32_000).status_code == 200:
        said.append("And then?")
    assert 0.9 * DOLLAR <= turn.close().micros == model.bill.micros <= DOLLAR


def test_a_lowered_limit_lowers_thinking_too(model, turn_with):
    model.script(GREEDY)
    thinking = {"type": "enabled", "budget_tokens": 31_999}
    turn_with(micros=DOLLAR // 10).ask(max_tokens=32_000, thinking=thinking)
    sent = json.loads(model.requests[0])
    assert 1024 <= sent["thinking"]["budget_tokens"] < sent["max_tokens"] < 6667


def test_each_choice_is_paid_for(model, turn_with):
    model.script(GREEDY)
    turn_with(micros=None, tokens=10_000).ask(CHAT, n=10, model="gpt-5")
    assert 900 < json.loads(model.requests[0])["max_completion_tokens"] < 1000


def test_a_stream_is_passed_on_as_it_comes_and_is_reserved_first(model, turn_with):
    turn, rest, in_ledger = turn_with(), threading.Event(), []
    model.script(lambda: in_ledger.extend(turn.saved) or Say("Hi", pause=rest))
    answer = CLIENT.send(turn.request(stream=True, max_tokens=1000), stream=True)
    lines = answer.iter_lines()
    assert next(lines) == "event: message_start"
    assert in_ledger[0].micros > 15_000
    rest.set()
    assert "event: message_stop" in lines
    wait_for(lambda: turn.saved[-1] == model.bill)


def test_nothing_leaves_unless_the_ledger_took_the_reservation(model, turn_with):
    def save(_):
        raise Unavailable("Redis is away")

    turn = turn_with(save=save)
    assert turn.ask().status_code == 503
    assert (model.requests, turn.close()) == ([], Usage())


@pytest.mark.parametrize("path", PATHS)
def test_a_reply_that_breaks_off_is_charged_its_reservation(model, turn_with, path):
    model.script(Say("Hi", breaks_off=True))
    turn = turn_with()
    with pytest.raises(httpx.RemoteProtocolError):
        turn.ask(path, stream=True)
    assert turn.close() == turn.saved[0]
    assert turn.saved[0].micros > model.bill.micros


def test_a_reply_that_the_host_left_is_charged_what_it_cost(model, turn_with):
    turn, rest = turn_with(), threading.Event()
    model.script(Say("Hi", pause=rest))
    CLIENT.send(turn.request(stream=True), stream=True).close()
    rest.set()
    wait_for(lambda: turn.saved[-1] == model.bill)


def test_a_service_that_cannot_be_reached_costs_nothing(model, turn_with):
    turn = turn_with()
    model.close()
    assert turn.ask().status_code == 502
    assert turn.close() == Usage()


def test_the_workers_proxy_carries_the_request(model, turn_with, monkeypatch):
    model.script(Say("Hi"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://model.invalid")
    monkeypatch.setenv("http_proxy", model.url)
    assert turn_with().ask().status_code == 200
    assert model.headers[0]["host"] == "model.invalid"


@pytest.mark.parametrize(("variable", "status"), [("NODE_EXTRA_CA_CERTS", 200), ("UNUSED", 502)])
def test_the_workers_certificates_are_trusted(turn_with, monkeypatch, tmp_path, variable, status):
    certificate, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ModelServer(tls=tls) as service:
        service.script(Say("Hi"))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", service.url)
        monkeypatch.setenv(variable, str(certificate))
        assert turn_with().ask().status_code == status


PDF = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("path", "fields", "fix"),
    [
        (MESSAGES, {"model": "home-made"}, "host.prices"),
        (MESSAGES, {"speed": "fast"}, "host.prices"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "s"}]}, "Take that tool"),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, "Take that"),
        (MESSAGES, {"mcp_servers": [{"name": "s"}]}, "Turn that off"),
        (RESPONSES, {"background": True}, "Turn that off"),
        (CHAT, {"web_search_options": {}}, "Turn that off"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "raise the turn's allowance"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "raise the turn's allowance"),
        (MESSAGES, {"said": [[{"type": "tool_result", "content": [PDF]}]]}, "send text"),
    ],
)
def test_what_has_no_bound_is_refused_with_the_fix(model, turn_with, path, fields, fix):
    turn = turn_with(micros=DOLLAR, prices=None)
    answer = turn.ask(path, **fields)
    assert (answer.status_code, model.requests) == (400, [])
    assert fix in turn.refusals[0].fix in answer.json()["error"]["message"]


def test_an_image_counts_by_rule_and_an_unpriced_model_counts_in_tokens(model, turn_with):
    model.script(Say("Hi"))
    turn = turn_with(micros=None, tokens=6000, prices=None)
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 100_000}}
    assert turn.ask(said=[[image]], model="home-made", max_tokens=50).status_code == 200
    assert turn.saved[0].tokens > 5000
    assert turn.close() == Usage(100, 0)


def test_text_cannot_pass_as_an_image_or_as_a_caches_mark(model, turn_with):
    model.otherwise, text = GREEDY, "x" * 100_000
    turn = turn_with(micros=None, tokens=20_000)
    disguised = {"role": "user", "type": "image", "content": text}
    assert turn.ask(messages=[disguised]).status_code == 402
    for mark, status in (("", 200), (text, 402)):
        call = {"type": "tool_use", "input": {"type": "any", "cache_control": mark}}
        assert turn.ask(said=[[call]], max_tokens=1).status_code == status


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [
        *((MESSAGES, {"max_tokens": limit}, 400) for limit in (-1, "9", 1.5, True)),
        (MESSAGES, {"model": None}, 400),
        (MESSAGES, {"tools": ["shell"]}, 400),
        (MESSAGES, {"thinking": {"budget_tokens": "many"}}, 400),
        (CHAT, {"stream": True, "stream_options": "all"}, 400),
        ("/v1/messages/batches", {}, 404),
        ("/v1/embeddings", {}, 404),
    ],
)
def test_a_malformed_or_unknown_request_never_leaves(model, turn_with, path, fields, status):
    turn = turn_with()
    assert turn.ask(path, **fields).status_code == status
    assert (model.headers, turn.close()) == ([], Usage())
