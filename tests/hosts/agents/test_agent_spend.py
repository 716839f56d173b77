"""Metering, conversations, usage limits and outages, with the real programs."""

import shlex
import time
import uuid

import pytest

from loopx.model.budget import Allowance, Usage
from loopx.model.host import Conversation, HostStatus
from loopx.model.process import StopReason
from loopx.model.spec import Prices
from loopx.model.units import DOLLAR
from tests.support.model_server import Answer, Hang, HttpError, Shell, usage_limit

PRICES = Prices(input=2 * DOLLAR, output=10 * DOLLAR, cached_input=DOLLAR)


def test_a_resumed_conversation_is_charged_once(agent):
    first = agent.run(Answer("progress", "zebra", input_tokens=980), prices=PRICES)
    second = agent.run(
        Shell("touch edited", input_tokens=680),
        Answer(),
        conversation=first.conversation,
        prices=PRICES,
    )

    assert (first.usage.tokens, second.usage.tokens) == (1000, 800)
    assert 0 < second.usage.micros < first.usage.micros
    total = Usage(1800, first.usage.micros + second.usage.micros)
    assert second.conversation == Conversation(first.conversation.id, total)
    assert "zebra" in agent.model.requests[-1]
    assert (agent.workspace / "edited").exists()


def test_a_turn_whose_report_was_lost_is_not_charged_again(agent):
    conversation = agent.run(Answer()).conversation
    agent.run(Answer(), conversation=conversation)
    assert agent.run(Answer(), conversation=conversation).usage.tokens == 100


@pytest.mark.parametrize("unknown", [str(uuid.UUID(int=7)), "--last"])
def test_an_unknown_conversation_starts_afresh(agent, unknown):
    report = agent.run(Answer(), conversation=Conversation(unknown, Usage(5000, 5000)))

    assert report.result.status is HostStatus.DONE
    assert report.conversation.id != unknown
    assert report.usage.tokens == report.conversation.total.tokens == 100


def test_a_damaged_conversation_starts_afresh(agent):
    conversation = agent.run(Answer()).conversation
    (file,) = agent.agents.home.rglob(f"*{conversation.id}.jsonl")
    file.write_text("damaged\n")
    report = agent.run(Answer(), conversation=conversation)

    assert report.result.status is HostStatus.DONE
    assert report.usage.tokens == 100


def test_prices_meter_money_in_mid_turn(agent):
    prices = Prices(input=200 * DOLLAR, output=1000 * DOLLAR, cached_input=100 * DOLLAR)
    steps = Shell("true", cached_tokens=1000), Hang()
    report = agent.run(*steps, prices=prices, allowance=Allowance(micros=130_000))

    assert report.stopped
    assert Usage(1100, 80 * 200 + 20 * 1000 + 1000 * 100) in agent.usages


def test_under_a_money_cap_claude_is_metered_in_mid_turn_without_prices(claude):
    def cancel(usage):
        if usage.micros:
            claude.runner.stop(StopReason.CANCELLED)

    allowance = Allowance(micros=DOLLAR)
    report = claude.run(Shell("true"), Hang(), allowance=allowance, on_usage=cancel, timeout=20_000)

    assert report.stopped
    assert report.usage == claude.usages[-1]


def test_claudes_own_budget_stop_is_charged_with_its_overshoot(claude):
    report = claude.run(Shell("true"), Answer(), allowance=Allowance(micros=10))

    assert report.stopped
    assert claude.runner.stop_reason is StopReason.OVER_ALLOWANCE
    assert len(claude.model.requests) == 1
    assert report.usage.tokens == 100
    assert report.usage.micros > 10


def test_an_answer_that_passes_the_allowance_is_kept(agent):
    report = agent.run(Answer(output_tokens=500), allowance=Allowance(tokens=200))

    assert (report.result.status, report.usage.tokens) == (HostStatus.DONE, 580)
    assert agent.runner.stop_reason is None


@pytest.mark.parametrize(
    ("host", "micros"),
    [
        ({"model": "gpt-5"}, 300),
        ({"model": "gpt-5", "prices": Prices(DOLLAR, DOLLAR)}, 100),
        ({"args": ("--model=gpt-5",), "prices": Prices(DOLLAR, DOLLAR)}, 300),
        ({"args": ("--model=my-model",), "prices": Prices(DOLLAR, DOLLAR)}, 100),
    ],
)
def test_codex_is_priced_by_the_model_that_answered(codex, host, micros):
    report = codex.run(Answer(), allowance=Allowance(micros=DOLLAR), **host)
    assert report.usage == Usage(100, micros)  # The list prices of gpt-5 are $1.25 and $10.


def test_codexs_cache_writes_have_their_own_price(codex):
    prices = Prices(input=DOLLAR, output=DOLLAR, cache_write=3 * DOLLAR)
    report = codex.run(Answer(written_tokens=1000), model="my-model", prices=prices)
    assert report.usage == Usage(1100, 3100)


@pytest.mark.parametrize("host", [{"model": "my-model"}, {"args": ("--model=my-model",)}])
def test_codex_does_not_work_under_a_money_limit_with_a_model_of_no_known_price(codex, host):
    report = codex.run(Hang(), allowance=Allowance(micros=DOLLAR), **host)

    assert '"my-model"' in report.trouble.problem
    assert "host.prices" in report.trouble.fix
    assert len(codex.model.starts) == ("args" in host)


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Asia/Kolkata"])
def test_a_usage_limit_wakes_at_its_reset_in_any_time_zone(agent, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    agent.agents.subscribe()
    before = time.time()
    resets_at = int(before) + 3 * 3600
    report = agent.run(usage_limit(resets_at))

    assert report.result.status is HostStatus.LIMITED
    assert before - 1 <= resets_at - report.result.retry_after / 1000 <= time.time() + 1
    assert report.usage == Usage()


def test_a_usage_limit_with_exit_0_earns_no_credit(agent):
    agent.agents.subscribe()
    command = ("sh", "-c", f'{agent.kind} "$@"; exit 0', "sh")
    report = agent.run(Shell("true"), usage_limit(int(time.time()) + 60), command=command)

    assert (report.result.status, report.usage.tokens) == (HostStatus.LIMITED, 100)


def test_quoted_limit_text_is_an_ordinary_turn(agent):
    words = "You've hit your usage limit. API Error: 429 rate_limit"
    event = '{"type":"rate_limit_event","rate_limit_info":{"status":"rejected"}}'
    report = agent.run(Shell(shlex.join(["printf", r"%s\n", words, event])), Answer("done", words))

    assert report.result.status is HostStatus.DONE
    assert f"| {event}" in agent.log.decode()


@pytest.mark.parametrize("status", [429, 500, 529])
def test_an_outage_is_waited_out(agent, monkeypatch, status):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    result = agent.run(HttpError(status)).result
    assert (result.status, result.retry_after) == (HostStatus.LIMITED, None)


@pytest.mark.parametrize("has_a_key", [True, False])
def test_a_failed_login_is_trouble_with_a_fix(agent, monkeypatch, has_a_key):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    if not has_a_key:
        agent.agents.sign_in()
    report = agent.run(HttpError(401, "authentication_error"))

    assert "login" in report.trouble.fix
    assert (report.result, report.usage) == (None, Usage())
