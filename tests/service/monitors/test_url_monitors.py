"""What a URL's monitor makes of rate limits, server errors, sign-in pages and ETags."""

import itertools
import time
from email.utils import formatdate

import pytest

from loopx.model.units import DAY, HOUR
from tests.service.monitors.support import Site, respond


@pytest.fixture
def watch(worker, site):
    """Submit a goal whose one monitor polls the site. Returns a function that makes one poll."""

    def submit(**fields):
        worker.submit(monitors=[{"id": "page", "url": site.url, **fields}])
        worker.drain()
        return lambda: worker.poll_now("page")

    return submit


def why(worker):
    return worker.client.should_run("g")["reason"]


@pytest.mark.parametrize(
    ("statuses", "changes_at"),
    [
        ([200, 429, 429, 429, 429, 429, 429, 200], []),
        ([200, 500, 502, 503, 200, 500, 500, 200], []),
        ([503, 200], []),
        ([200, 503, 503, 503, 503, 503, 503, 200], [5, 7]),
        ([200, 404, 200], [1, 2]),
    ],
)
def test_a_429_is_no_change_and_a_server_error_is_one_once_it_lasts(
    watch, site, statuses, changes_at
):
    poll, outcomes, request_ids = watch(on_change="Look into it"), [], itertools.count()
    for status in statuses:
        site.say(status, "The same" if status < 429 else f"Request {next(request_ids)}")
        outcomes.append(poll())

    assert [at for at, outcome in enumerate(outcomes) if outcome == "changed"] == changes_at


def test_a_slow_monitor_believes_a_server_error_at_its_second_poll(watch, site):
    poll = watch(on_change="Look into it", every="1d")
    site.say(200)
    poll()
    site.say(500)
    assert [poll(), poll()] == ["quiet", "changed"]


@pytest.mark.parametrize(
    ("status", "asked", "wait"),
    [
        (429, lambda: 3600, HOUR),
        (403, lambda: 3600, HOUR),
        (503, lambda: formatdate(time.time() + 3600, usegmt=True), HOUR),
        (429, lambda: 10**30, DAY),
        (503, lambda: "soon", 60_000),
    ],
)
def test_the_next_poll_is_when_the_server_asks(watch, worker, site, status, asked, wait):
    site.say(status, **{"Retry-After": asked()})
    watch()()

    assert worker.alarm("page") - worker.ledger.store.now() == pytest.approx(wait, abs=30_000)
    assert f"HTTP {status}" in why(worker)


def test_an_etag_is_sent_back_and_a_304_is_no_change(watch, worker, site):
    version, sent = '"1"', []

    def answer(handler):
        sent.append(handler.headers["If-None-Match"])
        respond(handler, *((304,) if sent[-1] == version else (200, version)), ETag=version)

    site.answer, poll = answer, watch(on_change="Look into it")
    assert [poll(), poll(), poll()] == ["quiet"] * 3
    assert "HTTP 200" in why(worker)
    version = '"2"'
    assert [poll(), poll()] == ["changed", "quiet"]
    assert sent == [None, '"1"', '"1"', '"1"', '"2"']


def test_headers_come_from_the_workers_variables_and_stay_with_their_site(
    watch, worker, site, monkeypatch
):
    seen = []

    def answering(status, **headers):
        def answer(handler):
            seen.append(handler.headers["X-Key"])
            respond(handler, status, **headers)

        return answer

    poll = watch(headers={"X-Key": "CI_KEY"})
    assert poll() == "error"
    assert "the variable CI_KEY" in why(worker)

    monkeypatch.setenv("CI_KEY", "open-sesame")
    with Site() as other:
        site.answer, other.answer = answering(302, Location=other.url), answering(200)
        assert poll() == "changed"
    assert seen == ["open-sesame", None]


def behind_a_sign_in(handler):
    if handler.path == "/":
        respond(handler, 302, Location="/sign-in?ticket=private")
    else:
        respond(handler, 200, "Sign in")


def test_the_history_shows_where_a_redirect_led(watch, worker, site):
    site.answer = behind_a_sign_in
    watch()()

    (event,) = (each for each in worker.client.history("g") if each["kind"] == "monitor")
    assert event["summary"].startswith(f"HTTP 200 from {site.url}sign-in, after a redirect")


@pytest.mark.parametrize(
    ("kind", "outcomes"),
    [({}, ["quiet", "changed"]), ({"on_change": "Look into it"}, ["error", "quiet"])],
)
def test_a_page_without_the_expected_text_is_neither_success_nor_change(
    watch, worker, site, kind, outcomes
):
    site.answer, poll = behind_a_sign_in, watch(expect="grün", **kind)
    assert poll() == outcomes[0]
    assert "sign-in, after a redirect, without the expected text" in why(worker)

    site.say(200, "Alles grün")
    assert poll() == outcomes[1]


def test_why_gives_a_lasting_status(watch, worker, site):
    site.say(401)
    watch()()

    assert "HTTP 401" in why(worker)
