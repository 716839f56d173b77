import sys

import pytest

from loopx.model.units import DOLLAR
from tests.integrations.meter.conftest import KEY
from tests.support.inline import InlineWorker
from tests.support.model_server import PRICES, Hang, Say
from tests.support.waiting import wait_for

HOST = """
import json, os, sys, urllib.error, urllib.request
print("draft", file=open("draft.txt", "a"), flush=True)
print("host has", os.environ["ANTHROPIC_API_KEY"][:9], flush=True)
said = [{"role": "user", "content": "Hi" * 500}]
body = json.dumps({"model": sys.argv[1], "max_tokens": 1000, "messages": said}).encode()
url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", os.environ["ANTHROPIC_API_KEY"]
for _ in range(int(sys.argv[2])):
    urllib.request.urlopen(urllib.request.Request(url, body, {"x-api-key": key}))
json.dump({"usage": {"usd": 0.0001}}, open(os.environ["LOOPX_RESULT"], "w"))
"""


def goal(requests, usd, model="any", prices=PRICES, **fields):
    command = [sys.executable, "-c", HOST, model, str(requests)]
    host = {"command": command, "meter": True, "env": ["ANTHROPIC_API_KEY"]}
    return {
        "id": "g",
        "objective": "Ask",
        "host": host | ({"prices": prices} if prices else {}),
        "quota": {"usd": usd},
        "accept": 'test -z "$ANTHROPIC_API_KEY" && test -e draft.txt',
        **fields,
    }


@pytest.fixture
def worker(settings, model):
    model.otherwise = Say("Hi", input_tokens=None, output_tokens=1000)
    with InlineWorker(settings) as worker:
        yield worker


def spent(worker):
    return worker.ledger.read("g").goal.state.spent


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_goal_is_charged_the_bill_and_no_program_gets_the_key(worker, model, sandbox):
    worker.client.submit(goal(3, usd=1, sandbox=sandbox))
    worker.run_until(lambda: worker.client.goal("g")["status"] == "complete")
    assert (spent(worker).tokens, spent(worker).micros) == (model.bill.tokens, model.bill.micros)
    assert [headers["x-api-key"] for headers in model.headers] == [KEY] * 3
    assert "host has sk-loopx-" in str(worker.client.logs("g"))


@pytest.mark.parametrize(("usd", "least_share"), [(0.2, 0.9), (0.001, 0)])
def test_running_out_is_out_of_budget_until_the_limit_is_raised(worker, model, usd, least_share):
    worker.client.submit(goal(20, usd, sandbox=True, accept="test $(wc -l < draft.txt) = 2"))
    worker.drain()
    assert worker.results("g") == ["quota_spend_failed"]
    assert least_share * usd * DOLLAR <= model.bill.micros == spent(worker).micros <= usd * DOLLAR
    assert "--usd" in worker.client.should_run("g")["blockers"][0]["remedy"]

    worker.client.set_quota("g", usd=1)
    worker.run_until(lambda: worker.client.goal("g")["status"] == "complete")


def test_a_cap_too_small_for_one_request_is_not_tried_again(worker, model):
    worker.client.submit(goal(1, usd=1, quota={"turn_usd": 0.001}))
    worker.drain()
    assert (worker.results("g"), model.requests) == (["quota_spend_failed"], [])
    assert "--turn-usd" in worker.client.should_run("g")["blockers"][0]["remedy"]


def test_a_model_with_no_price_makes_the_goal_unhealthy_at_no_charge(worker, model):
    worker.client.submit(goal(1, usd=1, model="home-made", prices=None))
    worker.drain()
    assert "host.prices" in str(worker.client.should_run("g")["blockers"])
    assert (spent(worker).turns, model.requests) == (0, [])


def test_with_no_key_to_keep_the_goal_says_so_before_any_turn(worker, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    worker.client.submit(goal(1, usd=1))
    worker.drain()
    assert "subscription login has no key" in str(worker.client.should_run("g")["blockers"])
    assert worker.results("g") == []


def test_a_worker_killed_in_mid_request_loses_no_spend(model, fleet):
    model.script(Hang())
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEY, "LOOPX_LEASE_TTL": "6s"}
    first = fleet.start_worker(**env)
    fleet.client.submit(goal(1, usd=1, quota={"usd": 1, "turns": 1}))
    assert model.hanging.wait(60)
    first.kill()
    with InlineWorker(fleet.settings) as second:
        wait_for(lambda: second.drain() and spent(second).turns, 60)
        assert spent(second).micros > 1000 * PRICES["output"]
